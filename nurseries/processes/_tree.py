"""The host's view of one command: what its keeper has reported, and the way to signal it."""

import logging
import marshal
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import trio

from ._helper.kernel import signal_pidfd
from ._helper.wire import Command, Kind
from ._link import Link
from ._streams import Streams

CLEANUP_LIMIT = 2.0  # Seconds to wait for processes that have been sent SIGKILL.

_PIDFD_SIGNAL_PROCESS_GROUP = 4  # Linux 6.9
_logger = logging.getLogger("nurseries.processes")


class ProcessTree:
    """A command and all of its descendants. Made by `Spawner.spawn`.

    Any number of tasks may wait on it; one at a time may receive its output.
    """

    pid: int
    """The leader: the process that the command was started as."""

    def __init__(self, keeper: Link, streams: Streams) -> None:
        self.pid = 0
        self._keeper = keeper
        self._streams = streams
        self._pidfds: list[int] = []  # The leader's, where the platform has them.
        self._failure: tuple[Kind, int] | None = None
        self._status: int | None = None
        self._empty = False
        self._report_read: trio.Event | None = None

    async def receive_output(self) -> bytes:
        """Return some of stdout, with stderr unless that is separate, or b"" at the end.

        Cancellation loses no bytes.
        """
        return await self._streams.output.receive()

    def drain_output(self) -> bytes:
        """Return what the pipe holds now, without waiting. Works after the block has exited."""
        return self._streams.output.drain()

    async def receive_stderr(self) -> bytes:
        """Like `receive_output`, for a separate stderr. Otherwise always b""."""
        return await self._streams.errors.receive()

    def drain_stderr(self) -> bytes:
        """Like `drain_output`, for a separate stderr."""
        return self._streams.errors.drain()

    async def send_input(self, data: bytes) -> None:
        """Send all of `data`; tasks take turns. If cancelled, a first part may have been sent.

        Raises:
            trio.ClosedResourceError: There is no input, or it was closed, or the block has exited.
            trio.BrokenResourceError: The command has closed its end, or is dead.
        """
        await self._streams.input.send(data)

    def close_input(self) -> None:
        """End the input; on a terminal, by typing Ctrl-D. Safe to repeat."""
        self._streams.input.end()

    async def wait(self) -> int:
        """Return the leader's exit status, negative for a signal. Cancelling harms nothing."""
        await self._wait_until(lambda: self._status is not None)
        return -signal.SIGKILL if self._status is None else self._status

    async def wait_empty(self) -> None:
        """Wait until every process is dead and reaped. Cancelling harms nothing."""
        await self._wait_until(lambda: self._empty)

    def terminate(self) -> None:
        """Send SIGTERM to every process, and wake those that are stopped."""
        with suppress(BlockingIOError):  # The keeper has a backlog of these already.
            self._order(Kind.TERMINATE)

    def kill(self) -> None:
        """Send SIGKILL to every process, until none is left."""
        try:
            self._order(Kind.KILL)
        except BlockingIOError:
            self._keeper.hang_up(socket.SHUT_WR)  # It means the same, and needs no room.

    def _order(self, kind: Kind) -> None:
        if self._empty:
            return  # By now the keeper may have another tree.
        try:
            self._keeper.send_nowait(kind)
        except ConnectionError:
            self._kill_without_keeper()

    async def _wait_until(self, done: Callable[[], bool]) -> None:
        """One waiter reads the keeper's next report, then all of them look again."""
        await trio.lowlevel.checkpoint()
        while not (done() or self._empty):
            if self._report_read is not None:
                await self._report_read.wait()
                continue
            self._report_read = report_read = trio.Event()
            try:
                self._record(*await self._keeper.receive())
            finally:
                self._report_read = None
                report_read.set()

    def _record(self, kind: Kind, value: int, fds: list[int]) -> None:
        match kind:
            case Kind.STARTED:
                self.pid, self._pidfds = value, fds
            case Kind.BAD_FOLDER | Kind.BAD_PROGRAM:
                self._failure = kind, value
            case Kind.EXITED:
                self._status = value
            case Kind.EMPTY:
                self._empty = True
            case Kind.END:
                self._abandon()

    def _abandon(self) -> None:
        self._kill_without_keeper()
        self._keeper.close()
        self._empty = True

    def _kill_without_keeper(self) -> None:
        """Kill what the host can safely name. It matters only if the helper is dead as well."""
        for pidfd in self._pidfds:
            for flags in (_PIDFD_SIGNAL_PROCESS_GROUP, 0):
                with suppress(OSError):
                    signal_pidfd(pidfd, signal.SIGKILL, flags)

    async def _confirm_start(self, command: Command) -> None:
        await self._wait_until(lambda: self.pid != 0)
        if self.pid:
            return
        argv, folder, *_ = command
        if self._failure is None:
            raise ChildProcessError(
                f"The process that watches {os.fsdecode(argv[0])!r} was killed as it started it."
            )
        kind, errno = self._failure
        culprit = folder if kind is Kind.BAD_FOLDER else argv[0]
        raise OSError(errno, os.strerror(errno), os.fsdecode(culprit))

    def _close(self) -> None:
        if not self._empty:
            _logger.warning("The tree of process %d is still alive after SIGKILL.", self.pid)
            self._abandon()
        while self._pidfds:
            os.close(self._pidfds.pop())


@asynccontextmanager
async def open_tree(
    keeper: Link, command: Command, streams: Streams, extra_fds: Sequence[int]
) -> AsyncIterator[ProcessTree]:
    """Run `command` under `keeper`, which is afterwards either idle or closed."""
    with streams.handing_over() as standard_fds:
        await _send_command(keeper, command, [*standard_fds, *extra_fds])
    tree = ProcessTree(keeper, streams)
    try:
        await tree._confirm_start(command)
        yield tree
    finally:
        try:
            if not tree._empty:
                tree.kill()
                # Shielded so that no process outlives the block, however the block ends.
                with trio.move_on_after(CLEANUP_LIMIT, shield=True):
                    await tree.wait_empty()
        finally:
            tree._close()


async def _send_command(keeper: Link, command: Command, fds: Sequence[int]) -> None:
    data = marshal.dumps(command)
    try:
        keeper.send_nowait(Kind.START, len(data), fds)
        await keeper.send_bytes(data)
    except BaseException:
        keeper.close()  # It has part of a command at most, and starts nothing.
        raise
