"""What a server offers."""

from collections.abc import Callable
from typing import Any

import attrs

from ..protocol.text import shorten, well_formed
from ..protocol.tool_spec import ToolSpec
from . import limits
from .errors import UnusableTool
from .names import qualified_name
from .schemas import Json, repair
from .server import McpServer


@attrs.frozen
class ListedTool:
    name: str
    """The server's own name for it."""
    spec: ToolSpec
    destructive: bool


@attrs.frozen
class Listing:
    tools: tuple[ListedTool, ...] = ()
    has_resources: bool = False
    left_out: tuple[str, ...] = ()
    """For each tool that cannot be used, its name and the reason."""


class ListingReader:
    """Collects a server's tools, so that one bad definition costs only that tool."""

    def __init__(self, server: McpServer, fault_in: Callable[[Json], str | None]) -> None:
        self._server = server
        self._fault_in = fault_in
        self._tools: dict[str, ListedTool] = {}
        self._left_out: dict[str, None] = {}

    def add(self, definition: Any) -> ListedTool | None:
        name = definition.get("name") if isinstance(definition, dict) else None
        if not self._server.allows(str(name)):
            return None
        try:
            listed = self._read(name, definition)
        except UnusableTool as error:
            self._left_out[f"{shorten(repr(name), 100)}, because {error}"] = None
            return None
        self._tools[listed.spec.name] = listed
        return listed

    def _read(self, name: object, definition: Json) -> ListedTool:
        if not (name and isinstance(name, str) and name == well_formed(name)):
            raise UnusableTool("it has no valid name")
        qualified = qualified_name(self._server.name, name)
        if qualified in self._tools:
            raise UnusableTool("another tool has its name")
        if len(self._tools) >= limits.TOOLS_PER_SERVER:
            raise UnusableTool(f"the server has over {limits.TOOLS_PER_SERVER:,} tools")
        description = str(definition.get("description") or definition.get("title") or "")
        spec = ToolSpec(
            name=qualified,
            description=shorten(description, limits.DESCRIPTION_CHARS),
            parameters=repair(definition.get("inputSchema")),
        )
        if fault := self._fault_in(dict(spec.parameters)):
            raise UnusableTool(shorten(fault, 200))
        return ListedTool(name, spec, _is_destructive(definition.get("annotations")))

    def listing(self, *, has_resources: bool) -> Listing:
        tools = tuple(listed for _, listed in sorted(self._tools.items()))
        return Listing(tools, has_resources, tuple(self._left_out))


def _is_destructive(hints: object) -> bool:
    if not isinstance(hints, dict):
        return False
    read_only = hints.get("readOnlyHint")
    # By the specification, a tool that writes is destructive unless it says otherwise.
    return read_only is not True and bool(hints.get("destructiveHint", read_only is False))
