"""A scripted model behind HTTP on the loopback interface."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress

import h11
import orjson
import trio

from nurseries import open_lone_nursery

from .chat_wire import as_chunks
from .replies import Dropped, Piece, Reply, fails
from .scripted import ScriptedModel
from .wire import Json, Wire

WRITE_BYTES = 16 * 2**10
"""Events with no wait between them share a write, up to about this size."""


class ScriptedServer:
    def __init__(self, model: ScriptedModel, base_url: str, *, websocket: bool = True) -> None:
        self.model = model
        self.base_url = base_url
        self.request_heads: list[dict[str, str]] = []
        """Each request's headers, with its path and query under ":path"."""
        self.frames: list[Json] = []
        """Each request that came over a WebSocket, as it came."""
        self.websocket = websocket
        """If false, an upgrade is refused with 426."""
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
                    head, body = request
                    if b"upgrade" not in dict(head.headers):
                        reply, pieces = self._respond(head.target.decode(), body)
                    elif refusal := self._upgrade_refusal(head):
                        reply, pieces = refusal, refusal.pieces(Wire(0, self.model.name))
                    else:
                        from .socket_wire import SocketPeer  # loads wsproto

                        await SocketPeer(self.model, stream, self.frames).serve(head)
                        break
                    if not await _send_until_hung_up(stream, http, reply, pieces):
                        break
                    http.start_next_cycle()
        finally:
            self.open_connections -= 1

    def _respond(self, path: str, body: bytes) -> tuple[Reply, Iterator[Piece]]:
        if not body:  # as from a client that asks for /models
            reply = fails(404, f"This server has nothing to get at {path}")
            return reply, reply.pieces(Wire(0, self.model.name))
        reply, pieces = self.model.respond(body)
        if reply.status == 200 and "/compact" in path:
            return reply, _unstreamed(pieces)
        if reply.status == 200 and "/chat/completions" in path:
            return reply, as_chunks(pieces)
        return reply, pieces

    def _upgrade_refusal(self, head: h11.Request) -> Reply | None:
        if not self.websocket:
            return fails(426, "This server has no WebSocket")
        if b"responses_websockets=" not in dict(head.headers).get(b"openai-beta", b""):
            return fails(400, "The openai-beta header does not name responses_websockets")
        return None

    async def _receive(
        self, stream: trio.abc.Stream, http: h11.Connection
    ) -> tuple[h11.Request, bytes] | None:
        request: h11.Request | None = None
        body = bytearray()
        while True:
            match http.next_event():
                case h11.NEED_DATA:
                    http.receive_data(bytes(await stream.receive_some()))
                case h11.Request() as event:
                    request = event
                    head = {name.decode(): value.decode() for name, value in request.headers}
                    self.request_heads.append(head | {":path": request.target.decode()})
                case h11.Data(data=data):
                    body += data
                case h11.EndOfMessage() if request is not None:
                    return request, bytes(body)
                case _:
                    return None


@asynccontextmanager
async def serve(
    model: ScriptedModel,
    *,
    port: int = 0,
    ssl_context: ssl.SSLContext | None = None,
    websocket: bool = True,
) -> AsyncIterator[ScriptedServer]:
    """Serve `model` at the server's `base_url`: Responses, by HTTP or WebSocket, and Chat."""
    [plain] = await trio.open_tcp_listeners(port, host="127.0.0.1")
    with plain.socket:
        listener: trio.abc.Listener[trio.abc.Stream] = plain
        if ssl_context is not None:
            listener = trio.SSLListener(plain, ssl_context, https_compatible=True)
        scheme = "https" if ssl_context else "http"
        base_url = f"{scheme}://127.0.0.1:{plain.socket.getsockname()[1]}/v1"
        server = ScriptedServer(model, base_url, websocket=websocket)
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
