"""A model that follows a script. Only the socket is missing: the real client code runs."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext

import orjson
import trio

from ..models import Connection, Prompt, RetryPolicy
from ..models.base import OnEvent
from ..models.failures import classify_http
from ..models.responses import SseReader
from ..models.responses_request import RequestEncoder
from ..protocol.errors import StreamFailed
from .replies import Dropped, Piece, Reply, fails, says
from .strict import request_problems
from .wire import Json, Wire

Scripted = Reply | str | Callable[[Json], Reply | str]
"""A reply, the text of one, or a function from the request's body to either."""

IDLE_SECONDS = 300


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

    def connect(self) -> AbstractAsyncContextManager[Connection]:
        return nullcontext(_InProcess(self))

    def respond(self, body: bytes) -> tuple[Reply, Iterator[Piece]]:
        request = orjson.loads(body)
        self.requests.append(request)
        self._responses += 1
        reply = self._choose(request)
        return reply, reply.pieces(Wire(self._responses, request.get("model", self.name)))

    def _choose(self, request: Json) -> Reply:
        if problems := " ".join(request_problems(request)):
            self.refusals.append(problems)
            return fails(400, problems)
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
        body = await self._encoder.encode(prompt)
        await trio.lowlevel.checkpoint()
        reply, pieces = self._model.respond(body)
        if reply.status != 200:
            refusal = bytearray()
            await _play(pieces, refusal.extend)
            raise classify_http(reply.status, reply.headers, bytes(refusal))
        reader = SseReader(on_event, {})
        reader.start(reply.headers)
        await _play(pieces, reader.feed)


async def _play(pieces: Iterator[Piece], take: Callable[[bytes], object]) -> None:
    try:
        for piece in pieces:
            if isinstance(piece, bytes):
                await trio.lowlevel.checkpoint()
                take(piece)
                continue
            with trio.move_on_after(IDLE_SECONDS) as idle:
                await piece()
            if idle.cancelled_caught:
                raise StreamFailed(f"The scripted model was silent for {IDLE_SECONDS} s.")
    except Dropped:
        raise StreamFailed("The scripted model dropped the connection.") from None
