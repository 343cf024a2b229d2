"""The entry point: a spawner, and the checks on what it is asked to run."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import get_args

import trio

from ._helper.wire import MAX_EXTRA_FDS, Command
from ._pool import KeeperPool
from ._streams import Stdin, Streams
from ._tree import ProcessTree, open_tree

Argument = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class Spawner:
    """Starts process trees, for any number of tasks at once. Made by `open_spawner`."""

    def __init__(self, keepers: KeeperPool) -> None:
        self._keepers = keepers

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[Argument],
        *,
        cwd: Argument | None = None,
        env: Mapping[str, str] | None = None,
        stdin: Stdin = "none",
        separate_stderr: bool = False,
        extra_fds: Sequence[int] = (),
        wrapper: bool = False,
    ) -> AsyncIterator[ProcessTree]:
        """Run a command for the length of the block.

        `cwd` and `env` default to the host's current ones, and the program is looked up in the
        PATH of `env`. However the block ends, what is left of the tree is killed and waited for,
        under a bounded shield. The same goes for cancellation while the command is starting.

        `stdin` is /dev/null, a pipe, or a controlling terminal that carries the output too.
        `extra_fds` become descriptors 3, 4 and so on, and stay the caller's to close. A `wrapper`
        runs the real command in a session of its own and passes on its status, so it gets neither
        the SIGTERM of `terminate` nor control of the terminal.

        Raises:
            OSError: The command cannot start. `filename` is the program or folder at fault.
            ValueError: No operating system could run it: a NUL byte, say.
        """
        if stdin not in get_args(Stdin):
            raise ValueError(f"stdin is one of {get_args(Stdin)}, not {stdin!r}.")
        if len(extra_fds) > MAX_EXTRA_FDS:
            raise ValueError(f"A command can be given {MAX_EXTRA_FDS} extra descriptors at most.")
        command: Command = (*encode_command(argv, cwd, env), wrapper)
        keeper = await self._keepers.acquire()
        with ExitStack() as cleanup:
            cleanup.callback(self._keepers.release, keeper)
            streams = Streams(cleanup, stdin, separate_stderr)
            async with open_tree(keeper, command, streams, extra_fds) as tree:
                yield tree


@asynccontextmanager
async def open_spawner() -> AsyncIterator[Spawner]:
    """Open a spawner. It holds no process or descriptor until it is first used.

    However the block ends, the spawner's processes are killed and reaped, under a bounded shield.
    """
    await trio.lowlevel.checkpoint()
    keepers = KeeperPool()
    try:
        yield Spawner(keepers)
    finally:
        await keepers.aclose()


def encode_command(
    argv: Sequence[Argument], cwd: Argument | None, env: Mapping[str, str] | None
) -> tuple[list[bytes], bytes, dict[bytes, bytes]]:
    """Check a command, and return its arguments, absolute folder and environment."""
    if isinstance(argv, str | bytes):
        raise TypeError("argv is a list of arguments. For a shell line, use ['sh', '-c', line].")
    arguments = [os.fsencode(argument) for argument in argv]
    folder = bytes(Path(os.fsdecode(cwd or ".")).absolute())
    if env is None:
        variables = dict(os.environb)
    else:
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}

    if not arguments or not arguments[0]:
        raise ValueError("argv must start with the program to run.")
    if b"\0" in b"".join((*arguments, folder, *variables, *variables.values())):
        raise ValueError("A command's arguments, folder and environment cannot hold a NUL byte.")
    if b"=" in b"".join(variables):
        raise ValueError("The name of an environment variable cannot hold '='.")
    return arguments, folder, variables
