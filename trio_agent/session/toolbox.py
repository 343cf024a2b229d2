"""Every tool that a session has, wherever it comes from."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from nurseries.processes import open_spawner

from ..mcp import McpHub, McpServer, open_mcp
from ..protocol.errors import InvalidInput
from ..protocol.events import Emit
from ..protocol.settings import Constraints
from ..tools import Tool, ToolRouter, Workspace

if TYPE_CHECKING:
    from ..tools.coding import Workbench


class Toolbox:
    def __init__(self, bench: "Workbench | None", built_in: list[Tool], hub: McpHub | None) -> None:
        self.bench = bench
        self.hub = hub
        self._built_in = built_in
        self.set_tools(())

    def set_tools(self, tools: Iterable[Tool]) -> None:
        own = [*self._built_in, *tools]
        self._router = ToolRouter(own)  # first, since it may refuse them
        self._own = own
        self._from_mcp: tuple[Tool, ...] = ()

    def router(self) -> ToolRouter:
        if self.hub is not None and self.hub.tools is not self._from_mcp:
            self._from_mcp, taken = self.hub.tools, {tool.spec.name for tool in self._own}
            others = (tool for tool in self._from_mcp if tool.spec.name not in taken)
            self._router = ToolRouter([*self._own, *others])
        return self._router

    async def prepare_for(self, text: str) -> None:
        if self.hub is not None:
            await self.hub.wait_for(text)

    def require_bench(self) -> "Workbench":
        if self.bench is None:
            raise InvalidInput("This session has no workspace. Open it with workspace=.")
        return self.bench


@asynccontextmanager
async def open_toolbox(
    workspace: Workspace | None,
    mcp_servers: Sequence[McpServer],
    constraints: Constraints,
    emit: Emit,
    warn: Callable[[str], None],
) -> AsyncIterator[Toolbox]:
    bench, built_in, hub = None, [], None
    async with AsyncExitStack() as stack:
        if workspace is not None or mcp_servers:
            spawner = await stack.enter_async_context(open_spawner())
        if workspace is not None:
            from ..tools.coding import coding_tools, open_workbench

            opening = open_workbench(workspace, constraints, spawner, emit)
            bench = await stack.enter_async_context(opening)
            built_in = coding_tools(bench)
        if mcp_servers:
            hub = await stack.enter_async_context(open_mcp(mcp_servers, spawner, warn))
        yield Toolbox(bench, built_in, hub)
