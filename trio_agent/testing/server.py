"""A scripted model behind HTTP on the loopback interface."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress

import h11
import orjson
import trio

from nurseries import open_lone_nursery

from .replies import Dropped, Piece, Reply
from .scripted import ScriptedModel

WRITE_BYTES = 16 * 2**10
"""Events with no wait between them share a write, up to about this size."""


class ScriptedServer:
    def __init__(self, model: ScriptedModel, base_url: str) -> None:
        self.model = model
        self.base_url = base_url
        self.request_heads: list[dict[str, str]] = []
        """Each request's headers, with its path and query under ":path"."""
        self.connections = 0
        """How many were ever accepted."""
        self.open_connections = 0

    async def _serve(self, stream: trio.abc.Stream) -> None:
        self.connections += 1
        self.open_connections += 1
        try:
            with suppress(Dropped, trio.BrokenResourceError, h11.RemoteProtocolError):
                http = h11.Connection(h11.SERVER)
                while request := await self._receive(stream, http):
                    path, body = request
                    reply, pieces = self.model.respond(body)
                    if "/compact" in path and reply.status == 200:
                        pieces = _unstreamed(pieces)
                    if not await _send_until_hung_up(stream, http, reply, pieces):
                        break
                    http.start_next_cycle()
        finally:
            self.open_connections -= 1

    async def _receive(
        self, stream: trio.abc.Stream, http: h11.Connection
    ) -> tuple[str, bytes] | None:
        path, body = "", bytearray()
        while True:
            match http.next_event():
                case h11.NEED_DATA:
                    http.receive_data(bytes(await stream.receive_some()))
                case h11.Request() as request:
                    head = {name.decode(): value.decode() for name, value in request.headers}
                    path = request.target.decode()
                    self.request_heads.append(head | {":path": path})
                case h11.Data(data=data):
                    body += data
                case h11.EndOfMessage():
                    return path, bytes(body)
                case _:
                    return None


@asynccontextmanager
async def serve(
    model: ScriptedModel, *, port: int = 0, ssl_context: ssl.SSLContext | None = None
) -> AsyncIterator[ScriptedServer]:
    """Serve `model` to any client of the Responses API, at the server's `base_url`."""
    [plain] = await trio.open_tcp_listeners(port, host="127.0.0.1")
    with plain.socket:
        listener: trio.abc.Listener[trio.abc.Stream] = plain
        if ssl_context is not None:
            listener = trio.SSLListener(plain, ssl_context, https_compatible=True)
        scheme = "https" if ssl_context else "http"
        server = ScriptedServer(model, f"{scheme}://127.0.0.1:{plain.socket.getsockname()[1]}/v1")
        async with open_lone_nursery() as nursery:
            await nursery.start(trio.serve_listeners, server._serve, [listener])
            yield server
            nursery.cancel_scope.cancel()


def _unstreamed(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """The response as one JSON object, after the script's waits."""
    for piece in pieces:
        if not isinstance(piece, bytes):
            yield piece
        elif piece.startswith(b"event: response.completed") and piece.endswith(b"\n\n"):
            yield orjson.dumps(orjson.loads(piece.partition(b"data:")[2])["response"])


async def _send_until_hung_up(
    stream: trio.abc.Stream, http: h11.Connection, reply: Reply, pieces: Iterator[Piece]
) -> bool:
    """Return whether the connection can take another request."""

    async def watch() -> None:
        with suppress(trio.BrokenResourceError):
            while data := await stream.receive_some():
                http.receive_data(bytes(data))
        nursery.cancel_scope.cancel()

    def encode(event: h11.Event) -> bytes:
        return http.send(event) or b""

    kind = "text/event-stream" if reply.status == 200 else "application/json"
    headers = list({"content-type": kind, **reply.headers}.items())
    unsent = bytearray(encode(h11.Response(status_code=reply.status, headers=headers)))
    async with open_lone_nursery() as nursery:
        nursery.start_soon(watch)
        for piece in pieces:
            if isinstance(piece, bytes):
                unsent += encode(h11.Data(data=piece)) if piece else b""
            if not isinstance(piece, bytes) or len(unsent) >= WRITE_BYTES:
                await stream.send_all(unsent)
                unsent = bytearray()
            if not isinstance(piece, bytes):
                await piece()
        await stream.send_all(unsent + encode(h11.EndOfMessage()))
        nursery.cancel_scope.cancel()
    return http.our_state is h11.DONE
