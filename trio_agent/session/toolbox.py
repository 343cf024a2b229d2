"""A session's surroundings: its tools, its project and its hooks."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from nurseries.processes import Spawner, open_spawner

from ..context import ContextOptions, ProjectContext, Snapshot, offered
from ..hooks import Hook, HookRunner, hooks_from
from ..mcp import McpHub, McpServer, open_mcp
from ..protocol.errors import InvalidInput
from ..protocol.events import Emit
from ..protocol.settings import Constraints, Settings
from ..tools import Tool, ToolRouter, Workspace
from ..turn import TurnContext
from ..turn.budget_tools import get_context_remaining, new_context

if TYPE_CHECKING:
    from ..tools.coding import Workbench

_HOOKS_OF_SUB_AGENTS = ("PreToolUse", "PermissionRequest", "PostToolUse")


@attrs.frozen(kw_only=True)
class Equipment:
    tools: tuple[Tool, ...]
    workspace: Workspace | None
    context: ContextOptions | None
    mcp_servers: tuple[McpServer, ...]
    hooks: tuple[Hook, ...]


class Toolbox:
    """A sub-agent's shares the root's MCP servers, and has the root's tools as they are now."""

    def __init__(self, root: "Toolbox | None") -> None:
        self.spawner: Spawner | None = None
        self.bench: Workbench | None = None
        self.hub: McpHub | None = None
        self.hooks: HookRunner | None = None
        self.project: ProjectContext | None = None
        self.built_in: list[Tool] = []
        self.session_start: str | None = None
        self.connectors: frozenset[str] = frozenset()
        self._root = root or self
        self._given: tuple[Tool, ...] = ()
        self._cached: tuple[object, ToolRouter] | None = None

    def set_tools(self, tools: Iterable[Tool]) -> None:
        given = tuple(tools)
        ToolRouter([*self.built_in, *given])  # which may refuse them
        self._given = given

    def router(self, settings: Settings) -> ToolRouter:
        others = self.hub.tools if self.hub else ()
        key = self._root._given, others, self.connectors, settings.compaction
        if self._cached is None or self._cached[0] != key:
            if settings.compaction == "token_budget":
                others += (get_context_remaining, new_context)
            own = [*self.built_in, *self._root._given]
            taken = {tool.spec.name for tool in own}
            shown = (
                tool
                for tool in others
                if tool.spec.name not in taken and offered(tool.spec.name, self.connectors)
            )
            self._cached = key, ToolRouter([*own, *shown])
        return self._cached[1]

    async def read_context(self, turn: TurnContext) -> Snapshot | None:
        if self.project is None or self.bench is None:
            return None
        permissions = self.bench.permissions(turn.settings, turn.turn_id)
        snapshot = await trio.to_thread.run_sync(
            self.project.read, permissions, turn.settings, abandon_on_cancel=True
        )
        self.bench.readable_roots = snapshot.readable_roots
        return snapshot

    async def prepare_for(self, text: str, connectors: frozenset[str]) -> None:
        self.connectors |= connectors
        if self.hub is not None:
            await self.hub.wait_for(text)

    def require_bench(self) -> "Workbench":
        if self.bench is None:
            raise InvalidInput("This session has no workspace. Open it with workspace=.")
        return self.bench


@asynccontextmanager
async def open_toolbox(
    equipment: Equipment,
    constraints: Constraints,
    emit: Emit,
    warn: Callable[[str], None],
    agent_tools: list[Tool],
    root: Toolbox | None,
) -> AsyncIterator[Toolbox]:
    toolbox, workspace = Toolbox(root), equipment.workspace
    servers, hooks = _with_plugins(equipment, warn if root is None else lambda _: None)
    if root is not None:
        servers, hooks = [], [hook for hook in hooks if hook.event in _HOOKS_OF_SUB_AGENTS]
        toolbox.hub = root.hub
    async with AsyncExitStack() as stack:
        if workspace is not None or servers or hooks:
            spawner = toolbox.spawner = (root and root.spawner) or await stack.enter_async_context(
                open_spawner()
            )
        if workspace is not None:
            from ..tools.coding import coding_tools, open_workbench

            opening = open_workbench(workspace, constraints, spawner, emit)
            toolbox.bench = await stack.enter_async_context(opening)
            toolbox.built_in = coding_tools(toolbox.bench)
            if root is not None:  # they edit the same files
                toolbox.bench.patching = root.require_bench().patching
            if equipment.context is not None:
                toolbox.project = ProjectContext(workspace.path, equipment.context)
        toolbox.built_in += agent_tools
        toolbox.set_tools(equipment.tools)
        if hooks:
            place = workspace or Workspace(Path())
            toolbox.hooks = HookRunner(hooks, spawner, place.path, place.environment)
        if servers:
            toolbox.hub = await stack.enter_async_context(open_mcp(servers, spawner, warn, emit))
        yield toolbox


def _with_plugins(
    equipment: Equipment, warn: Callable[[str], None]
) -> tuple[list[McpServer], list[Hook]]:
    """A server of the user's own takes the place of a plugin's with that name."""
    servers, hooks = list(equipment.mcp_servers), list(equipment.hooks)
    for plugin in equipment.context.plugins if equipment.context else ():
        taken = {server.name for server in servers}
        servers += [server for server in plugin.mcp_servers if server.name not in taken]
        variables = dict.fromkeys(("PLUGIN_ROOT", "CLAUDE_PLUGIN_ROOT"), str(plugin.root))
        for source, table in plugin.hook_tables:
            hooks += hooks_from(table, str(source), variables, warn=warn)
    return servers, hooks
