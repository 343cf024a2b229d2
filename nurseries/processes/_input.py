"""The pipe or terminal that carries a tree's input."""

import os
import select
from contextlib import suppress

import trio

_END_OF_FILE = b"\x04"  # Ctrl-D


class Input:
    def __init__(self, fd: int | None) -> None:
        if fd is not None:
            os.set_blocking(fd, False)
        self._fd = fd
        self._why_closed = "was started with no input" if fd is None else "has had its input closed"
        self._turn = trio.StrictFIFOLock()
        self._mid_line = False

    async def send(self, data: bytes) -> None:
        async with self._turn:
            rest = memoryview(data)
            while self._fd is not None:
                rest = rest[self._write(self._fd, rest) :]
                if not rest:
                    return
                with suppress(trio.ClosedResourceError):
                    await trio.lowlevel.wait_writable(self._fd)
        raise trio.ClosedResourceError(f"The command {self._why_closed}.")

    def end(self) -> None:
        """Close, and let the command see the end. A terminal stays open for output."""
        if self._fd is not None and os.isatty(self._fd):
            with suppress(OSError):  # After part of a line, the first only delivers that part.
                os.write(self._fd, _END_OF_FILE * (2 if self._mid_line else 1))
        self.close()

    def close(self) -> None:
        if self._fd is not None:
            trio.lowlevel.notify_closing(self._fd)
            os.close(self._fd)
            self._fd = None

    def _write(self, fd: int, data: memoryview) -> int:
        try:
            if _hung_up(fd):  # A terminal that nobody holds would swallow the data.
                raise BrokenPipeError
            written = os.write(fd, data)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise trio.BrokenResourceError("The command no longer reads its input.") from error
        if written:
            self._mid_line = data[written - 1] not in b"\r\n"
        return written


def _hung_up(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLHUP)
    return any(events & select.POLLHUP for _, events in poll.poll(0))
