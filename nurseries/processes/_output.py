"""The pipe that carries a tree's output."""

import os
from contextlib import suppress

import trio

_CHUNK_SIZE = 1 << 16
_MAX_PIPE_SIZE = 1 << 20  # The most that an unprivileged writer can grow a pipe to.


class Output:
    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd: int | None = fd
        self._left_at_close = b""

    async def receive(self) -> bytes:
        await trio.lowlevel.checkpoint()
        while self._fd is not None:
            with suppress(BlockingIOError):
                return os.read(self._fd, _CHUNK_SIZE)
            with suppress(trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self._fd)
        return self.drain()

    def drain(self) -> bytes:
        if self._fd is None:
            left, self._left_at_close = self._left_at_close, b""
            return left
        try:
            return os.read(self._fd, _MAX_PIPE_SIZE)  # One read empties a pipe.
        except BlockingIOError:
            return b""

    def close(self) -> None:
        if self._fd is not None:
            self._left_at_close = self.drain()
            trio.lowlevel.notify_closing(self._fd)
            os.close(self._fd)
            self._fd = None
