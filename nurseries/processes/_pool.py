"""Lend out keepers: idle ones first, then new ones from the helper."""

import socket
import sys
from contextlib import suppress

import trio

from ._helper.wire import Kind
from ._helper_process import HelperProcess
from ._link import Link

_MAX_IDLE_KEEPERS = 8
_NEW_KEEPER_ATTEMPTS = 3


class KeeperPool:
    def __init__(self) -> None:
        self._helper: HelperProcess | None = None
        self._helper_lock = trio.Lock()
        self._idle: list[Link] = []
        self._closed = False

    async def acquire(self) -> Link:
        """Return a keeper that has just answered. If cancelled, do not wait for one to start."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while self._idle:
            if await _claim(keeper := self._idle.pop()):
                return keeper
        for _ in range(_NEW_KEEPER_ATTEMPTS):
            if await _claim(keeper := await self._new_keeper()):
                return keeper
        raise ChildProcessError(
            f"Cannot start a process to watch the command. Check that {sys.executable} runs, "
            "and that the limit on processes has not been reached."
        )

    def release(self, keeper: Link) -> None:
        if keeper.closed or self._closed or len(self._idle) >= _MAX_IDLE_KEEPERS:
            keeper.close()
        else:
            self._idle.append(keeper)

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()
        if self._helper:
            await self._helper.aclose()

    async def _new_keeper(self) -> Link:
        async with self._helper_lock:
            if self._closed:
                raise trio.ClosedResourceError("The spawner is closed.")
            self._helper = helper = self._helper or HelperProcess()
            ours, theirs = socket.socketpair()
            keeper = Link(ours)
            try:
                with theirs:
                    await helper.link.send(Kind.START, fds=[theirs.fileno()])
            except ConnectionError:  # The claim will fail, and the next attempt starts a helper.
                helper.kill()
                self._helper = None
            except BaseException:
                keeper.close()
                raise
            return keeper


async def _claim(keeper: Link) -> bool:
    """Return whether `keeper` is alive; close it if not, or if cancelled.

    Asking first means that a command is only ever sent once, and never waits in a queue where
    cancellation could not reach it.
    """
    ready = False
    try:
        with suppress(ConnectionError):
            keeper.send_nowait(Kind.CLAIM)
        ready = (await keeper.receive())[0] is Kind.READY
    finally:
        if not ready:
            keeper.close()
    return ready
