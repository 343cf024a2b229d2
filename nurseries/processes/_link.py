"""The host's end of a socket to the helper or to a keeper."""

import socket
from collections.abc import Sequence
from contextlib import suppress

import trio

from ._helper import wire
from ._helper.wire import Kind


class Link:
    """Also a lifeline: when it closes, even by the host's death, the other side kills its trees."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._socket = end

    @property
    def closed(self) -> bool:
        return self._socket.fileno() == -1

    def send_nowait(self, kind: Kind, value: int = 0, fds: Sequence[int] = ()) -> None:
        wire.send(self._socket, kind, value, fds)

    async def send(self, kind: Kind, value: int = 0, fds: Sequence[int] = ()) -> None:
        """Send a message. If cancelled, it was not sent."""
        await trio.lowlevel.wait_writable(self._socket)
        self.send_nowait(kind, value, fds)

    async def send_bytes(self, data: bytes) -> None:
        """Send `data`. If cancelled, its end was not sent."""
        rest = memoryview(data)
        while True:
            with suppress(BlockingIOError):
                rest = rest[self._socket.send(rest) :]
            if not rest:
                return
            await trio.lowlevel.wait_writable(self._socket)

    def receive_nowait(self) -> tuple[Kind, int, list[int]]:
        return wire.receive(self._socket)

    async def receive(self) -> tuple[Kind, int, list[int]]:
        """Return the next message, or END if either side has closed. Cancellation loses none."""
        with suppress(trio.ClosedResourceError):
            while not self.closed:
                with suppress(BlockingIOError):
                    return self.receive_nowait()
                await trio.lowlevel.wait_readable(self._socket)
        return Kind.END, 0, []

    def hang_up(self, how: int = socket.SHUT_RDWR) -> None:
        """Unlike closing, this works even if a fork of the host holds a copy of the socket."""
        with suppress(OSError):
            self._socket.shutdown(how)

    def close(self) -> None:
        if not self.closed:
            self.hang_up()
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()
