"""A session's surroundings: its tools, its project and its hooks."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from nurseries import QuickCalls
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

Warn = Callable[[str], None]

_HOOKS_OF_SUB_AGENTS = ("PreToolUse", "PermissionRequest", "PostToolUse")


@attrs.frozen(kw_only=True)
class Equipment:
    tools: tuple[Tool, ...]
    workspace: Workspace | None
    context: ContextOptions | None
    mcp_servers: tuple[McpServer, ...]
    hooks: tuple[Hook, ...]
    spawner: Spawner | None


class Toolbox:
    """A sub-agent's shares the root's MCP servers, and has the root's tools as they are now."""

    def __init__(
        self, equipment: Equipment, spawner: Spawner, warn: Warn, root: Toolbox | None
    ) -> None:
        self.spawner = spawner
        self.bench: Workbench | None = None
        self.hub: McpHub | None = root.hub if root else None
        self._equipment = equipment
        self._warn = warn
        self._reads = QuickCalls()
        self._own_hooks: HookRunner | None = None
        self._hooks_of_sub_agents: HookRunner | None = None
        self.project: ProjectContext | None = None
        self.built_in: list[Tool] = []
        self.session_start: str | None = None
        self.connectors: frozenset[str] = frozenset()
        self._root = root or self
        self._given: tuple[Tool, ...] = ()
        self._cached: tuple[object, ToolRouter] | None = None

    @property
    def hooks(self) -> HookRunner | None:
        return self._own_hooks if self._root is self else self._root._hooks_of_sub_agents

    @property
    def traffic(self) -> tuple[int, int]:
        """The connections that the sandbox's proxy has made, and refused."""
        return (self.bench.traffic.allowed, self.bench.traffic.blocked) if self.bench else (0, 0)

    def refresh(self, hooks: Sequence[Hook] | None, servers: Sequence[McpServer] | None) -> None:
        """If this raises `InvalidInput`, nothing has changed."""
        if servers and self.hub is None:
            raise InvalidInput("Only a session opened with a workspace or MCP servers takes more.")
        try:
            runners = None if hooks is None else self._runners_for(hooks)
            if servers is not None and self.hub is not None:
                self.hub.refresh(_with_plugins_servers(servers, self._equipment))
        except (AttributeError, TypeError, ValueError) as error:
            raise InvalidInput(f"The config was not refreshed: {error}") from error
        if runners is not None:
            self._own_hooks, self._hooks_of_sub_agents = runners

    def reconnect(self) -> None:
        if self.hub is None or not self.hub.has_servers:
            raise InvalidInput("This session has no MCP servers.")
        self.hub.refresh()

    def reload_rules(self) -> None:
        if self.bench is not None:
            self.bench.reload_rules(self._warn)

    def set_hooks(self, hooks: Sequence[Hook]) -> None:
        self._own_hooks, self._hooks_of_sub_agents = self._runners_for(hooks)

    def _runners_for(self, given: Sequence[Hook]) -> tuple[HookRunner | None, HookRunner | None]:
        hooks = [*given, *_plugins_hooks(self._equipment, self._warn)]
        if not hooks:
            return None, None
        place = self._equipment.workspace or Workspace(Path())
        runner = partial(HookRunner, spawner=self.spawner, cwd=place.path, env=place.environment)
        return runner(hooks), runner(hook for hook in hooks if hook.event in _HOOKS_OF_SUB_AGENTS)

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
        snapshot = await self._reads.run(partial(self.project.read, permissions, turn.settings))
        self.bench.readable_roots = snapshot.readable_roots
        return snapshot

    async def prepare_for(self, text: str, connectors: frozenset[str]) -> None:
        self.connectors |= connectors
        if self.hub is not None and self.hub.has_servers:
            await self.hub.wait_for(text)

    def require_bench(self) -> Workbench:
        if self.bench is None:
            raise InvalidInput("This session has no workspace. Open it with workspace=.")
        return self.bench


@asynccontextmanager
async def open_toolbox(
    equipment: Equipment,
    constraints: Constraints,
    emit: Emit,
    warn: Warn,
    agent_tools: list[Tool],
    root: Toolbox | None,
) -> AsyncIterator[Toolbox]:
    workspace = equipment.workspace
    async with AsyncExitStack() as stack:
        shared = root.spawner if root else equipment.spawner
        spawner = shared or await stack.enter_async_context(open_spawner())
        toolbox = Toolbox(equipment, spawner, warn, root)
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
        if root is None:
            toolbox.set_hooks(equipment.hooks)
            if (servers := _with_plugins_servers(equipment.mcp_servers, equipment)) or workspace:
                hub = open_mcp(servers, spawner, warn, emit)
                toolbox.hub = await stack.enter_async_context(hub)
        yield toolbox


def _with_plugins_servers(own: Sequence[McpServer], equipment: Equipment) -> list[McpServer]:
    """A server of the user's own takes the place of a plugin's with that name."""
    servers = list(own)
    for plugin in equipment.context.plugins if equipment.context else ():
        taken = {server.name for server in servers}
        servers += [server for server in plugin.mcp_servers if server.name not in taken]
    return servers


def _plugins_hooks(equipment: Equipment, warn: Warn) -> Iterator[Hook]:
    for plugin in equipment.context.plugins if equipment.context else ():
        for source, table in plugin.hook_tables:
            yield from hooks_from(table, str(source), plugin.hook_variables(), warn=warn)
