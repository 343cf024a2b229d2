"""What a session's coding tools share."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Final

import trio

from nurseries import open_lone_nursery
from nurseries.processes import Spawner

from ...protocol.events import Emit
from ...protocol.requests import PermissionsRequest
from ...protocol.settings import Constraints, Settings
from ...safety.permissions import MAX_PATH_CHARS, Permissions, default_shell, real_path
from ...safety.policy import Rules, RulesError, load_rules, save_rule
from ...safety.sandbox import Sandbox, open_sandbox
from ..base import ToolError
from ..workspace import Workspace
from .background import BackgroundTerminals
from .changes import Changes
from .terminal import Terminal

FULL_ACCESS: Final = "danger-full-access"


class Workbench:
    def __init__(
        self,
        workspace: Workspace,
        constraints: Constraints,
        rules: Rules,
        spawner: Spawner,
        sandbox: Sandbox,
        nursery: trio.Nursery,
        emit: Emit,
    ) -> None:
        self.workspace = workspace
        self.rules = rules
        self.background = BackgroundTerminals(emit)
        self.changes = Changes(workspace, spawner, nursery)
        self.readable_roots: Sequence[Path] = ()
        """Hidden folders that hold skills."""
        self.shell = default_shell()
        self.patching = trio.Lock()
        self.traffic = sandbox.traffic
        self.new_rules: trio.Event | None = None
        """Set once the rules that are being read have taken effect."""
        self._constraints = constraints
        self._sandbox = sandbox
        self._nursery = nursery
        self._grants: list[tuple[str | None, PermissionsRequest]] = []
        self._latest: tuple[object, Permissions] | None = None

    def permissions(self, settings: Settings, turn_id: str) -> Permissions:
        workspace, mode = self.workspace, settings.sandbox_mode or self.workspace.sandbox_mode
        grants = [grant for turn, grant in self._grants if turn in (None, turn_id)]
        own_roots = workspace.writable_roots if mode == "workspace-write" else ()
        writable: list[str | Path] = [*own_roots, *(x for grant in grants for x in grant.writable)]
        readable: list[str | Path] = [
            *self.readable_roots,
            *(path for grant in grants for path in grant.readable),
        ]
        network = self._network(any(grant.network for grant in grants), mode)
        asked = mode, workspace.path, _unmoved(writable), _unmoved(readable), network
        if self._latest is None or self._latest[0] != asked:  # making one resolves every path
            self._latest = asked, Permissions(*asked, temp_folders=workspace.temp_folders)
        return self._latest[1]

    def locate(self, path: str | Path) -> Path:
        """A path that the model gave, taken from the workspace. Links are not resolved."""
        if len(str(path)) > MAX_PATH_CHARS or "\0" in str(path):
            raise ToolError(f"A path has {MAX_PATH_CHARS:,} characters at most, and no NUL.")
        return self.workspace.path / path

    def grant(self, request: PermissionsRequest, turn_id: str, *, for_session: bool) -> None:
        lasting = [(turn, grant) for turn, grant in self._grants if turn in (None, turn_id)]
        self._grants = [*lasting, (None if for_session else turn_id, request)]

    def check_the_sandbox_can_be_lifted(self) -> None:
        allowed = self._constraints.sandbox_mode
        if allowed is not None and FULL_ACCESS not in allowed:
            raise ToolError("This session's constraints allow nothing outside the sandbox.")

    async def allow_from_now_on(self, prefix: Sequence[str]) -> None:
        """Raises `RulesError` if the rule holds only for this session."""
        self.rules = self.rules.allowing(prefix)
        if paths := self.workspace.rules:
            if find_spec("starlark") is None:  # the next session would refuse the file
                raise RulesError("To save rules, install trio-agent with its `rules` extra.")
            is_file = paths[0].suffix == ".rules" or paths[0].is_file()
            file = paths[0] if is_file else paths[0] / "default.rules"
            await trio.to_thread.run_sync(save_rule, file, prefix, abandon_on_cancel=True)

    def reload_rules(self, warn: Callable[[str], None]) -> None:
        async def reload(earlier: trio.Event | None, done: trio.Event) -> None:
            try:
                if earlier is not None:
                    await earlier.wait()
                self.rules = await _rules_of(self.workspace)
            except RulesError as error:
                warn(f"The rules stay as they were. {error}")
            finally:
                self.new_rules = None if self.new_rules is done else self.new_rules
                done.set()

        earlier, self.new_rules = self.new_rules, trio.Event()
        self._nursery.start_soon(reload, earlier, self.new_rules, name="rules")

    def start(self, terminal: Terminal, argv: list[str]) -> None:
        spawning = self._sandbox.spawn(
            argv,
            permissions=terminal.permissions,
            cwd=terminal.cwd,
            env=self.workspace.environment(),
            stdin="pty" if terminal.tty else "none",
        )
        self._nursery.start_soon(terminal.run, spawning, name="terminal")

    def _network(self, granted: bool, mode: str) -> bool | tuple[str, ...]:
        own = self.workspace.network if mode == "workspace-write" else False
        denied = tuple(f"!{host}" for host in self.rules.denied_hosts)
        if granted or own is True:
            return ("*", *denied) if denied else True
        allowed = (*(own or ()), *(self.rules.allowed_hosts if mode == "workspace-write" else ()))
        return (*allowed, *denied) if allowed else False


def _unmoved(paths: Sequence[str | Path]) -> list[Path]:
    """A command may have put a link in the place of a path since that was granted."""
    return [Path(path) for path in paths if real_path(path) == Path(path)]


async def _rules_of(workspace: Workspace) -> Rules:
    if not workspace.rules:
        return Rules()
    return await trio.to_thread.run_sync(load_rules, workspace.rules, abandon_on_cancel=True)


@asynccontextmanager
async def open_workbench(
    workspace: Workspace, constraints: Constraints, spawner: Spawner, emit: Emit
) -> AsyncIterator[Workbench]:
    """Raises `RulesError`. Leaving ends the background terminals."""
    rules = await _rules_of(workspace)
    async with open_sandbox(spawner) as sandbox, open_lone_nursery() as nursery:
        bench = Workbench(workspace, constraints, rules, spawner, sandbox, nursery, emit)
        yield bench
        bench.background.stop()
