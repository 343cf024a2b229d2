"""The server's sockets. They are bare asyncio protocols, the cheapest that Python has."""

import asyncio
import gc
import re
import time
from collections.abc import Iterator

import orjson
from wsproto import ConnectionType, WSConnection, events

from ..child import Link
from ..cues import RETRY_SECONDS, Cue
from ..trail import TICK_SECONDS, Trail
from .script import Dialect, Refusal, as_message, empty_response, find_cue, respond

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
_REFUSAL_HEAD = (
    b"HTTP/1.1 %d Refused\r\ncontent-type: application/json\r\nretry-after-ms: %d\r\n"
    b"content-length: %d\r\n\r\n"
)


async def serve_cues(link: Link) -> None:
    """Send the base URL, then serve until the link closes."""
    gc.freeze()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(_Connection, "127.0.0.1", 0, backlog=4096)
    link.send(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
    await link.receive()


class _Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._head = b""
        self._received = bytearray()
        """Over a WebSocket it gathers all the requests that continue each other."""
        self._socket: WSConnection | None = None
        self._message: list[str] = []
        self._paced: _PacedResponse | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def connection_lost(self, exc: Exception | None) -> None:
        if self._paced is not None:
            self._paced.abandon()

    def data_received(self, data: bytes) -> None:
        if self._socket is None:
            self._take_http(data)
        else:
            self._take_frames(self._socket, data)

    def _take_http(self, data: bytes) -> None:
        self._received += data
        if not self._head:
            if (end := self._received.find(b"\r\n\r\n")) < 0:
                return
            self._head = bytes(self._received[: end + 4])
            del self._received[: end + 4]
        length = _LENGTH.search(self._head)
        if length and len(self._received) < int(length[1]):
            return
        head, self._head = self._head, b""
        if head.startswith(b"POST"):
            self._answer("chat" if b"/chat/" in head[:40] else "responses", len(self._received))
        elif b"sec-websocket-key" in head.lower():
            self._socket = WSConnection(ConnectionType.SERVER)
            self._socket.receive_data(head)
            self._transport.write(self._socket.send(events.AcceptConnection()))
        else:
            self._refuse(Refusal(404, "There are only models here."))
        self._received = bytearray()

    def _take_frames(self, socket: WSConnection, data: bytes) -> None:
        socket.receive_data(data)
        for event in socket.events():
            if isinstance(event, events.TextMessage):
                self._message.append(event.data)
                if event.message_finished:
                    self._take_message("".join(self._message).encode())
                    self._message.clear()
            elif isinstance(event, events.Ping | events.CloseConnection):
                self._transport.write(socket.send(event.response()))

    def _take_message(self, message: bytes) -> None:
        if b'"previous_response_id"' not in message:
            self._received.clear()
        self._received += message
        if b'"generate":false' in message:
            self._transport.writelines(empty_response())
        else:
            self._answer("websocket", len(message))

    def _answer(self, dialect: Dialect, request_bytes: int) -> None:
        cue, place = find_cue(self._received)
        try:
            writes = respond(self._received, cue, place, dialect)
        except Refusal as refusal:
            self._refuse(refusal)
            return
        if cue.trail and cue.steps:
            Trail(cue.trail).note_request(request_bytes)
        self._transport.write((b"" if self._socket else _STREAM_HEAD) + next(writes))
        if cue.action in ("stall", "stream"):
            if self._paced is not None:
                self._paced.cancel()
            self._paced = _PacedResponse(self._transport, writes, cue)

    def _refuse(self, refusal: Refusal) -> None:
        error = {"type": "error", "status": refusal.status, "error": {"message": refusal.message}}
        body = orjson.dumps(error)
        if self._socket is None:
            head = _REFUSAL_HEAD % (refusal.status, RETRY_SECONDS * 1000, len(body))
            self._transport.write(head + body)
        else:
            self._transport.write(as_message(b"data: " + body))


class _PacedResponse:
    """The rest of a response, on a fixed schedule. It ticks for as long as its client listens."""

    def __init__(self, transport: asyncio.Transport, writes: Iterator[bytes], cue: Cue) -> None:
        self._transport = transport
        self._writes = writes
        self._every = cue.every or TICK_SECONDS
        self._trail = Trail(cue.trail) if cue.trail else None
        self._due = time.monotonic()
        self._pause()

    def cancel(self) -> None:
        self._timer.cancel()

    def abandon(self) -> None:
        self.cancel()
        if self._trail is not None:
            self._trail.note_end()

    def _pause(self) -> None:
        self._due += self._every
        self._timer = asyncio.get_running_loop().call_at(self._due, self._write, time.monotonic())

    def _write(self, paused_at: float) -> None:
        if self._transport.is_closing():
            return
        if (write := next(self._writes, None)) is None:
            self._trail = None
            return
        self._transport.write(write)
        if self._trail is not None:
            # A server that was held up may not yet know of a hang-up. After a pause, it does.
            self._trail.tick(paused_at)
        self._pause()
