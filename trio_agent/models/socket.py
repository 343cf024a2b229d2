"""A WebSocket client that leaves nothing behind, wherever it is cancelled.

This module loads trio-websocket and httpx, so import it on first use.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import trio
import trio_websocket
from wsproto.events import TextMessage
from wsproto.utilities import LocalProtocolError

from nurseries import open_lone_nursery

from ..protocol.errors import (
    AgentError,
    BadRequest,
    LimitReached,
    ModelError,
    StreamFailed,
    explain,
)
from .endpoint import Endpoint
from .failures import SocketUnavailable, classify_http
from .route import RECEIVE_BYTES, Tcp
from .sse import MAX_EVENT_BYTES
from .tunnel import MAX_HANDSHAKE_BYTES, open_route

__all__ = ["Socket", "SocketUnavailable", "open_socket"]

UNREAD_MESSAGES = 64
"""With more than these waiting, the socket is not read, and pings go unanswered."""
FRAGMENT_CHARS = 128 * 2**10

_ONLY_FOR_POST = ("accept", "accept-encoding", "content-type", "host")
_MESSAGE_TOO_BIG = 1009
_NO_UPGRADE = "The server gave no proper answer to the upgrade"


@asynccontextmanager
async def open_socket(
    endpoint: Endpoint, headers: Mapping[str, str] | None = None
) -> AsyncIterator[Socket]:
    """A `Socket` for the length of a block."""
    async with open_lone_nursery() as nursery:
        socket = Socket(endpoint)
        await socket.open(nursery, headers or {})
        try:
            yield socket
        finally:
            socket.close()


class Socket:
    """One connection. Its failures are `ModelError`s, without the endpoint's secrets."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.headers: dict[str, str] = {}
        """Those of the server's answer to the upgrade."""
        self._endpoint = endpoint
        self._life = trio.CancelScope()
        self._sending = trio.Lock()
        self._line: _Line | None = None
        self._peer: trio_websocket.WebSocketConnection | None = None

    @property
    def is_open(self) -> bool:
        return self._peer is not None and not (self._life.cancel_called or self._peer.closed)

    async def open(self, nursery: trio.Nursery, headers: Mapping[str, str]) -> None:
        """Connect, and leave a task in `nursery` that reads until the socket closes.

        Raises `SocketUnavailable` if there is no WebSocket to be had at this address.
        """
        endpoint = self._endpoint
        try:
            with endpoint.redacting(), trio.move_on_after(endpoint.connect_timeout):
                await nursery.start(self._hold, headers, name="websocket")
                return
            raise endpoint.no_connection()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """At once: a closing handshake would wait for the server."""
        self._life.cancel()
        if self._line is not None:
            self._line.close()

    async def send(self, message: bytes | str) -> None:
        """Send a text message. If that is cancelled, the socket closes: half may have gone."""
        text = message if isinstance(message, str) else message.decode()
        async with self._sending:
            try:
                with self._using() as peer, trio.move_on_after(self._endpoint.idle_timeout):
                    # `send_message` masks all of it in one step, at 10 ms a megabyte.
                    for start in range(0, len(text) or 1, FRAGMENT_CHARS):
                        end = start + FRAGMENT_CHARS
                        last = end >= len(text)
                        await peer._send(TextMessage(text[start:end], message_finished=last))
                    return
                raise self._endpoint.silent()
            except BaseException:
                self.close()
                raise

    async def receive(self) -> bytes:
        """The next message, however long that takes. Cancelling it loses none."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if (message := self._waiting_message()) is None:
            with self._using() as peer:
                message = await peer.get_message()
        return message if isinstance(message, bytes) else message.encode()

    def _waiting_message(self) -> bytes | str | None:
        """`get_message` would take a pass of the scheduler for each."""
        try:
            return self._peer._recv_channel.receive_nowait() if self._peer else None
        except trio.WouldBlock, trio.EndOfChannel, trio.ClosedResourceError:
            return None

    @contextmanager
    def _using(self) -> Iterator[trio_websocket.WebSocketConnection]:
        assert self._peer is not None, "The socket was never opened."
        try:
            yield self._peer
        except trio_websocket.ConnectionClosed, LocalProtocolError:
            self.close()
            with self._endpoint.redacting():
                raise self._why_closed(self._peer.closed) from None

    def _why_closed(self, why: trio_websocket.CloseReason | None) -> AgentError:
        if why and why.code == _MESSAGE_TOO_BIG and str(MAX_EVENT_BYTES) in (why.reason or ""):
            return LimitReached(f"The server sent an event of over {MAX_EVENT_BYTES >> 20} MiB.")
        detail = f": {why.reason or why.name} ({why.code})" if why else ""
        return StreamFailed(f"The WebSocket to {self._endpoint.shown_url} closed{detail}.")

    async def _hold(  # noqa: ASYNC114 - only `open` starts it
        self, headers: Mapping[str, str], task_status: trio.TaskStatus[None]
    ) -> None:
        try:
            async with open_route(self._endpoint) as (stream, tcp):
                self._line = _Line(stream, tcp)
                with self._life:
                    async with open_lone_nursery() as reader:
                        await self._upgrade(reader, self._line, headers)
                        task_status.started()
        except Exception as error:
            if self._peer is not None:
                return  # whoever uses the socket next finds it closed
            if isinstance(error, ModelError):
                raise
            raise self._why_refused(error) from error
        finally:
            self._life.cancel()

    async def _upgrade(self, reader: trio.Nursery, line: _Line, headers: Mapping[str, str]) -> None:
        endpoint = self._endpoint
        sent = {**endpoint.headers, **{name.lower(): value for name, value in headers.items()}}
        stream: Any = line  # it takes any stream, and is annotated for two kinds
        self._peer = await trio_websocket.wrap_client_stream(
            reader,
            stream,
            sent["host"],
            endpoint.url.raw_path.decode(),
            extra_headers=[
                (name.encode(), value.encode())
                for name, value in sent.items()
                if name not in _ONLY_FOR_POST
            ],
            message_queue_size=UNREAD_MESSAGES,
            max_message_size=MAX_EVENT_BYTES,
            receive_buffer_size=RECEIVE_BYTES,
        )
        queue: Any = _Queue(self._peer._send_channel)
        self._peer._send_channel = queue
        self.headers = _as_text(self._peer.handshake_headers)

    def _why_refused(self, error: Exception) -> ModelError:
        if not isinstance(error, trio_websocket.ConnectionRejected):
            return self._endpoint.cannot_connect(error)
        refusal = classify_http(error.status_code, _as_text(error.headers), error.body or b"")
        return SocketUnavailable(explain(refusal)) if isinstance(refusal, BadRequest) else refusal


class _Queue:
    """Takes what trio-websocket has read, and lets other tasks run only when it is full."""

    def __init__(self, channel: trio.MemorySendChannel[bytes | str]) -> None:
        self._channel = channel
        self.aclose = channel.aclose

    async def send(self, message: bytes | str) -> None:
        try:
            self._channel.send_nowait(message)
        except trio.WouldBlock:
            await self._channel.send(message)


class _Line(trio.abc.Stream):
    """Left to itself, trio-websocket waits for ever if the stream ends during the upgrade."""

    def __init__(self, stream: trio.abc.Stream, tcp: Tcp) -> None:
        self._stream = stream
        self._tcp = tcp
        self._head = b""
        self._upgraded = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if self._upgraded:
            return bytes(await self._stream.receive_some(max_bytes))
        try:
            data = bytes(await self._stream.receive_some(max_bytes))
        except trio.BrokenResourceError:
            data = b""
        if not data or len(self._head) > MAX_HANDSHAKE_BYTES:
            raise ConnectionError(_NO_UPGRADE)
        self._head += data
        self._upgraded = self._head.startswith(b"HTTP/1.1 101") and b"\r\n\r\n" in self._head
        return data

    async def aclose(self) -> None:
        self.close()
        if not self._upgraded:
            raise ConnectionError(_NO_UPGRADE)
        await trio.lowlevel.checkpoint()

    def close(self) -> None:
        self._tcp.socket.close()


def _as_text(headers: tuple[tuple[bytes, bytes], ...]) -> dict[str, str]:
    return {name.decode().lower(): value.decode("latin-1") for name, value in headers}
