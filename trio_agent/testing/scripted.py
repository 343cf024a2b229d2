"""A model that follows a script. Only the socket is missing: the real client code runs."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext

import orjson
import trio

from ..models import Connection, ModelEvent, Prompt, RetryPolicy
from ..models.base import OnEvent
from ..models.failures import classify_http
from ..models.readers import SseReader
from ..models.responses_events import ResponseDecoder
from ..models.responses_request import RequestEncoder
from ..protocol.errors import StreamFailed
from .replies import Dropped, Piece, Reply, Wait, drop, fails, says
from .strict import request_problems
from .wire import Json, Wire

Scripted = Reply | str | Callable[[Json], Reply | str]
"""A reply, the text of one, or a function from the request's body to either."""

IDLE_SECONDS = 300
PROBE = "Reply with the word OK."
"""The instructions of the turn that the promise checker adds. It is no part of the script."""
_PROBE_REPLY = says("OK")


class ScriptedModel:
    """Answers each request with the next reply, and with `then` once they are used up.

    Like a strict server, it answers 400 to a request with invalid history. It uses no socket
    and no thread, so it suits trio's virtual clock. `serve` puts it behind real HTTP.
    """

    def __init__(
        self,
        *replies: Scripted,
        then: Scripted | None = None,
        name: str = "scripted",
        retry: RetryPolicy | None = None,
    ) -> None:
        self.name = name
        self.retry = retry or RetryPolicy(jitter=0)
        self.replies = deque(replies)
        """What is left of the script. A test may change it at any time."""
        self.then = then
        self.requests: list[Json] = []
        """The body of each request so far."""
        self.refusals: list[str] = []
        """What was wrong with each request that it refused."""
        self._responses = 0
        self._break: Wait | None = None

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        return nullcontext(_InProcess(self))

    def respond(self, body: bytes) -> tuple[Reply, Iterator[Piece]]:
        request = orjson.loads(body)
        self.requests.append(request)
        self._responses += 1
        reply = self._choose(request)
        wire = Wire(self._responses, request.get("model", self.name))
        pieces = reply.pieces(wire)
        return reply, pieces if reply is _PROBE_REPLY else self._until_broken(pieces)

    def cut_stream(self) -> None:
        """Drop the connection in the middle of the next event, of this response or the next."""
        self._break = drop

    def stall_stream(self) -> None:
        """Like `cut_stream`, but the connection stays open."""
        self._break = trio.sleep_forever

    def _until_broken(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            if self._break is not None and isinstance(piece, bytes):
                wait, self._break = self._break, None
                yield piece[: len(piece) // 2]
                yield wait
            yield piece

    def _choose(self, request: Json) -> Reply:
        if problems := " ".join(request_problems(request)):
            self.refusals.append(problems)
            return fails(400, problems)
        system = request["messages"][0].get("content") if "messages" in request else None
        if request.get("instructions", system) == PROBE:
            return _PROBE_REPLY
        scripted = self.replies.popleft() if self.replies else self.then
        if scripted is None:
            return fails(400, f"The script has no reply left for request {self._responses}")
        reply = scripted(request) if callable(scripted) else scripted
        return says(reply) if isinstance(reply, str) else reply


class _InProcess:
    def __init__(self, model: ScriptedModel) -> None:
        self._model = model
        self._encoder = RequestEncoder()

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        await self._send(await self._encoder.encode(prompt), on_event)

    async def compact(self, prompt: Prompt, on_event: OnEvent) -> None:
        await self._send(await self._encoder.encode(prompt, for_compact_endpoint=True), on_event)

    async def _send(self, body: bytes, on_event: OnEvent) -> None:
        await trio.lowlevel.checkpoint()
        reply, pieces = self._model.respond(body)
        refusal, events = bytearray(), 0

        def count(event: ModelEvent) -> None:
            nonlocal events
            events += 1
            on_event(event)

        reader = SseReader(ResponseDecoder(count), count)
        if reply.status == 200:
            reader.start(reply.headers)
        for piece in pieces:
            if not isinstance(piece, bytes):
                await _wait(piece)
            elif reply.status != 200:
                refusal += piece
            else:
                reader.feed(piece)
            if events:  # bytes that the turn does not notice would only repeat a sweep's steps
                events = 0
                await trio.lowlevel.checkpoint()
        if reply.status != 200:
            raise classify_http(reply.status, reply.headers, bytes(refusal))


async def _wait(wait: Wait) -> None:
    try:
        with trio.move_on_after(IDLE_SECONDS) as idle:
            await wait()
    except Dropped:
        raise StreamFailed("The scripted model dropped the connection.") from None
    if idle.cancelled_caught:
        raise StreamFailed(f"The scripted model was silent for {IDLE_SECONDS} s.")
