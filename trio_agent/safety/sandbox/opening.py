"""The entry point: choose how a command is confined."""

import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

import trio

from nurseries import open_lone_nursery
from nurseries.processes import Argument, ProcessTree, Spawner, Stdin, encode_command

from ..permissions import Permissions
from .bubblewrap import Bubblewrap
from .errors import unavailable
from .launch import Launch, Traffic
from .seatbelt import Seatbelt

_PLATFORMS: dict[str, type[Bubblewrap | Seatbelt]] = {"linux": Bubblewrap, "darwin": Seatbelt}


class Sandbox:
    """Starts confined commands, for any number of tasks at once. Made by `open_sandbox`."""

    def __init__(self, spawner: Spawner, nursery: trio.Nursery) -> None:
        self.traffic = Traffic()
        self._spawner = spawner
        confinement = _PLATFORMS.get(sys.platform)
        self._confinement = None if confinement is None else confinement(spawner, nursery)

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[Argument],
        *,
        permissions: Permissions,
        cwd: Argument | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Stdin = "none",
        separate_stderr: bool = False,
    ) -> AsyncIterator[ProcessTree]:
        """Like `Spawner.spawn`, within `permissions`. `cwd` defaults to their root.

        However the block ends, the tree is killed, and its connections and mount points are gone.

        Raises:
            SandboxUnavailable: The command was not run. The message says why, and what to do.
            OSError, ValueError: As for `Spawner.spawn`.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        arguments, folder, variables = encode_command(argv, cwd or permissions.root, env)
        launch = Launch(
            [os.fsdecode(argument) for argument in arguments],
            permissions,
            Path(os.fsdecode(folder)),
            {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()},
            stdin,
            separate_stderr,
            self.traffic,
        )
        async with self._start(launch) as tree:
            yield tree

    def _start(self, launch: Launch) -> AbstractAsyncContextManager[ProcessTree]:
        if launch.permissions.mode == "danger-full-access":
            return self._spawner.spawn(
                launch.argv,
                cwd=launch.cwd,
                env=launch.env,
                stdin=launch.stdin,
                separate_stderr=launch.separate_stderr,
            )
        if self._confinement is None:
            raise unavailable(f"there is none for {sys.platform}", "Use Linux or macOS")
        return self._confinement.spawn(launch)


@asynccontextmanager
async def open_sandbox(spawner: Spawner) -> AsyncIterator[Sandbox]:
    """Open a sandbox. It holds a task, descriptor or file only while a command needs one."""
    async with open_lone_nursery() as nursery:
        yield Sandbox(spawner, nursery)
        nursery.cancel_scope.cancel()
