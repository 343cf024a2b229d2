"""A byte stream to a server: TCP, and TLS over it."""

import os
from contextlib import suppress

import httpx
import trio

from .endpoint import Endpoint

PORTS = {"http": 80, "https": 443}
RECEIVE_BYTES = 64 * 2**10


class Tcp(trio.abc.Stream):
    """It waits before it reads, since a model's next event has hardly ever come yet.

    `trio.SocketStream` tries first, which adds a fifth to the cost of a lone delta.
    """

    def __init__(self, stream: trio.SocketStream) -> None:
        self.socket = stream.socket
        """It closes without waiting for anything."""
        self._stream = stream

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        """If the server has hung up, the next read tells, after whatever it answered first.

        An error here would make TLS refuse that read.
        """
        with suppress(trio.BrokenResourceError):
            await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while (descriptor := self.socket.fileno()) >= 0:
            await trio.lowlevel.wait_readable(descriptor)
            try:
                # It may have been closed since it became readable, and its number reused.
                return os.read(self.socket.fileno(), max_bytes or RECEIVE_BYTES)  # noqa: ASYNC232
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error
        raise trio.ClosedResourceError

    async def aclose(self) -> None:
        await self._stream.aclose()


def port_of(url: httpx.URL) -> int:
    return url.port or PORTS[url.scheme]


async def open_tcp(url: httpx.URL) -> Tcp:
    return Tcp(await trio.open_tcp_stream(url.raw_host.decode(), port_of(url)))


async def secured(stream: trio.abc.Stream, url: httpx.URL, endpoint: Endpoint) -> trio.abc.Stream:
    """With TLS, if the URL asks for it."""
    if url.scheme == "http":
        return stream
    context = await endpoint.tls()
    context.set_alpn_protocols(["http/1.1"])  # each time: a client of HTTP/2 may share it
    wrapped = trio.SSLStream(stream, context, server_hostname=url.raw_host, https_compatible=True)
    await wrapped.do_handshake()
    return wrapped
