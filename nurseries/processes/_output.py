"""The pipe or terminal that carries a tree's output."""

import errno
import os
from contextlib import suppress

import trio

_CHUNK_SIZE = 1 << 16
_MAX_PIPE_SIZE = 1 << 20  # The most that an unprivileged writer can grow a pipe to.


class Output:
    def __init__(self, fd: int | None) -> None:
        if fd is not None:
            os.set_blocking(fd, False)
        self._fd = fd
        self._left_at_close = b""

    async def receive(self) -> bytes:
        await trio.lowlevel.checkpoint()
        while self._fd is not None:
            with suppress(BlockingIOError):
                return _read(self._fd)
            with suppress(trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self._fd)
        return self.drain()

    def drain(self) -> bytes:
        if self._fd is None:
            left, self._left_at_close = self._left_at_close, b""
            return left
        held = bytearray()
        with suppress(BlockingIOError):
            while len(held) < _MAX_PIPE_SIZE and (chunk := _read(self._fd)):
                held += chunk
        return bytes(held)

    def close(self) -> None:
        if self._fd is not None:
            self._left_at_close = self.drain()
            trio.lowlevel.notify_closing(self._fd)
            os.close(self._fd)
            self._fd = None


def _read(fd: int) -> bytes:
    try:
        return os.read(fd, _CHUNK_SIZE)
    except OSError as error:
        if error.errno == errno.EIO:  # How a terminal says that nobody holds it any more.
            return b""
        raise
