"""The sockets under a session's own httpx transport.

httpcore's stock ones set a timer for each read, send a request's head apart from its body, and
take a scheduler pass to close. `Progress` has the timer for the whole response.
"""

import ssl
from contextlib import suppress
from typing import Any

import httpcore
import trio

HELD_BYTES = 64 * 2**10
_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


class Network(httpcore.AsyncNetworkBackend):
    def __init__(self) -> None:
        self.latest: _Line | None = None
        """The pool loses track of a connection that is cancelled while it is being set up."""

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,  # noqa: ASYNC109 - httpcore's signature
        *_: Any,
        **__: Any,
    ) -> httpcore.AsyncNetworkStream:
        with trio.move_on_after(timeout or float("inf")):
            try:
                self.latest = _Line(await trio.open_tcp_stream(host, port))
            except OSError as error:
                raise httpcore.ConnectError(error) from error
            return self.latest
        raise httpcore.ConnectTimeout


class _Line(httpcore.AsyncNetworkStream):
    def __init__(self, tcp: trio.SocketStream) -> None:
        self._socket = tcp.socket
        self._stream: trio.abc.Stream = tcp
        self._held = b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:  # noqa: ASYNC109
        self._held += buffer
        if len(self._held) >= HELD_BYTES:
            try:
                await self._send_what_is_held()
            except _GONE as error:
                raise httpcore.WriteError(error) from error

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:  # noqa: ASYNC109
        if self._held:
            with suppress(*_GONE):  # the server may have answered before it hung up
                await self._send_what_is_held()
        try:
            return bytes(await self._stream.receive_some(max_bytes))
        except _GONE as error:
            raise httpcore.ReadError(error) from error

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> httpcore.AsyncNetworkStream:
        self._stream = secured = trio.SSLStream(
            self._stream, ssl_context, server_hostname=server_hostname, https_compatible=True
        )
        with trio.move_on_after(timeout or float("inf")):
            try:
                await secured.do_handshake()
            except _GONE as error:
                raise httpcore.ConnectError(error) from error
            return self
        raise httpcore.ConnectTimeout

    async def aclose(self) -> None:  # noqa: ASYNC124 - no peer is waited for
        self._socket.close()

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # how the pool tells that the server has hung up
            return self._socket.fileno() < 0 or self._socket.is_readable()
        return None

    async def _send_what_is_held(self) -> None:
        held, self._held = self._held, b""
        await self._stream.send_all(held)
