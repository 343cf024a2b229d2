"""Which of the servers' tools the model is shown."""

from collections.abc import Sequence
from typing import Annotated

import trio

from ..tools import Tool, ToolError, tool
from . import limits
from .binding import Binding
from .resources import Resources
from .search import rank, weighted_words
from .tool import McpTool

_MOST_FOUND_AT_ONCE = 20
_INDEXED_PER_SLICE = 25


class Catalog:
    def __init__(self) -> None:
        self._all: dict[str, Tool] = {}
        self._found: list[str] = []
        self._servers = ""
        self.advertised: tuple[Tool, ...] = ()

    def update(self, bindings: Sequence[Binding]) -> None:
        tools: list[Tool] = [
            McpTool(binding, listed) for binding in bindings for listed in binding.listing.tools
        ]
        self._all = {each.spec.name: each for each in (*tools, *Resources(bindings).tools())}
        self._servers = ", ".join(each.server.name for each in bindings if each.listing.tools)
        self._advertise()

    def _advertise(self) -> None:
        if len(self._all) <= limits.ADVERTISED_TOOLS:
            self.advertised = tuple(self._all.values())
            return
        search = tool(
            self.tool_search,
            description=f"Find tools of the MCP servers {self._servers}, which are not listed "
            "until they are found. You can call the tools found from your next step on.",
        )
        self.advertised = (search, *(self._all[name] for name in self._found if name in self._all))

    async def tool_search(
        self,
        query: Annotated[str, "Words for what the tool does, or its name."],
        limit: Annotated[int, f"The most tools to find, up to {_MOST_FOUND_AT_ONCE}."] = 8,
    ) -> str:
        if not 1 <= limit <= _MOST_FOUND_AT_ONCE:
            raise ToolError(f"limit must be between 1 and {_MOST_FOUND_AT_ONCE}.")
        tools, index = self._all, []
        for number, (name, each) in enumerate(tools.items()):
            if number % _INDEXED_PER_SLICE == 0:
                await trio.lowlevel.checkpoint()
            index.append((name, weighted_words(each.spec)))
        names = rank(query, index)[:limit]
        if not names:
            return "No tool matches. Try other words."
        self._remember(names)
        lines = (f"{name}: {_summary(tools[name].spec.description)}" for name in names)
        return "You can now call:\n" + "\n".join(lines)

    def _remember(self, names: list[str]) -> None:
        if new := [name for name in names if name not in self._found]:
            excess = max(0, len(self._found) + len(new) - limits.ADVERTISED_TOOLS)
            oldest = [name for name in self._found if name not in names][:excess]
            self._found = [name for name in self._found if name not in oldest] + new
            self._advertise()


def _summary(description: str) -> str:
    return description.strip().partition("\n")[0][:200]
