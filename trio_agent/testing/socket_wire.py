"""The server's side of Responses over WebSocket."""

from collections.abc import Iterator
from contextlib import suppress

import h11
import orjson
import trio
from wsproto import ConnectionType, WSConnection, events

from nurseries import open_lone_nursery

from ..models.sse import SseDecoder
from .replies import Piece, Reply, fails
from .scripted import ScriptedModel
from .strict import request_problems
from .wire import Json, Wire

_ENVELOPE = ("type", "previous_response_id", "generate", "client_metadata")
_WRITE_BYTES = 16 * 2**10


class SocketPeer:
    """One socket. Like the real server, it remembers only its own last response."""

    def __init__(self, model: ScriptedModel, stream: trio.abc.Stream, frames: list[Json]) -> None:
        self._model = model
        self._stream = stream
        self._frames = frames
        self._protocol = WSConnection(ConnectionType.SERVER)
        self._writing = trio.Lock()
        self._last_id: str | None = None
        self._thread: list[Json] = []

    async def serve(self, upgrade: h11.Request) -> None:
        self._protocol.initiate_upgrade_connection(list(upgrade.headers), upgrade.target)
        await self._write(self._protocol.send(events.AcceptConnection()))
        requests, received = trio.open_memory_channel[Json](1)
        async with open_lone_nursery() as nursery:
            nursery.start_soon(self._listen, requests, nursery.cancel_scope)
            async for frame in received:
                await self._send(*self._answer(frame))

    async def _listen(self, requests: trio.MemorySendChannel[Json], life: trio.CancelScope) -> None:
        parts: list[str] = []
        with suppress(trio.BrokenResourceError):
            while data := await self._stream.receive_some():
                self._protocol.receive_data(bytes(data))
                for event in self._protocol.events():
                    if isinstance(event, events.TextMessage):
                        parts.append(event.data)
                        if event.message_finished:
                            await requests.send(orjson.loads("".join(parts)))
                            parts.clear()
                    elif isinstance(event, events.Ping):
                        await self._write(self._protocol.send(event.response()))
                    elif isinstance(event, events.CloseConnection | events.BytesMessage):
                        life.cancel()
        life.cancel()

    def _answer(self, frame: Json) -> tuple[Reply, Iterator[Piece]]:
        self._frames.append(frame)
        previous, last, self._last_id = frame.get("previous_response_id"), self._last_id, None
        if frame.get("type") != "response.create":
            return self._refuse("A frame's type must be response.create.")
        if previous not in (None, last):
            return self._refuse(f"{previous} is unknown.", "previous_response_not_found")
        self._thread = [*(self._thread if previous else ()), *frame.get("input", ())]
        request = {key: frame[key] for key in frame if key not in _ENVELOPE}
        request["input"] = self._thread
        if frame.get("generate") is not False:
            return self._model.respond(orjson.dumps(request))
        if self._thread and (problems := request_problems(request)):
            return self._refuse(" ".join(problems))
        return Reply(), Reply().pieces(Wire(-len(self._frames), self._model.name))

    def _refuse(self, problem: str, code: str | None = None) -> tuple[Reply, Iterator[Piece]]:
        self._model.refusals.append(problem)
        reply = fails(400, problem, code=code)
        return reply, reply.pieces(Wire(0, self._model.name))

    async def _send(self, reply: Reply, pieces: Iterator[Piece]) -> None:
        sse, unsent = SseDecoder(), bytearray()
        if reply.headers and reply.status == 200:
            metadata = {"type": "response.metadata", "headers": dict(reply.headers)}
            unsent += self._frame(orjson.dumps(metadata))
        for piece in pieces:
            if isinstance(piece, bytes):
                messages = sse.feed(piece) if reply.status == 200 else [_error(reply, piece)]
                unsent += b"".join(map(self._frame, messages))
            if not isinstance(piece, bytes) or len(unsent) >= _WRITE_BYTES:
                await self._write(bytes(unsent))
                unsent.clear()
            if not isinstance(piece, bytes):
                await piece()
        await self._write(bytes(unsent))

    def _frame(self, data: bytes) -> bytes:
        if data.startswith(b'{"type":"response.completed"'):
            response = orjson.loads(data)["response"]
            self._last_id, self._thread = response["id"], [*self._thread, *response["output"]]
        return self._protocol.send(events.TextMessage(data.decode(errors="replace")))

    async def _write(self, data: bytes) -> None:
        async with self._writing:
            await self._stream.send_all(data)


def _error(reply: Reply, body: bytes) -> bytes:
    head = {"type": "error", "status": reply.status, "headers": dict(reply.headers)}
    return orjson.dumps(head | orjson.loads(body))
