"""The ways to have a model boil a thread down. None of them touches history."""

import math
from collections.abc import Awaitable, Callable

import attrs

from nurseries import StopToken

from ..history import SUMMARY, cut_to, estimate, without_images
from ..models import (
    Completed,
    Connection,
    ItemDone,
    ModelEvent,
    Prompt,
    RemoteCompactor,
    RetryPolicy,
    TextChunk,
    UsageReported,
    Warned,
)
from ..models.routing import Route
from ..protocol.abilities import offers
from ..protocol.errors import BadRequest, ContextWindowExceeded, ModelError, StreamFailed
from ..protocol.items import AgentMessage, Compaction, Item, Notice, Reasoning
from ..protocol.settings import CompactionStrategy
from ..protocol.text import CHARS_PER_TOKEN
from .backoff import Backoff
from .transcript import Transcript

OVERFLOW_ATTEMPTS = 8
SUMMARY_TOKENS = 20_000
"""At most, and at most a quarter of the limit. A small model can go on until its window is full."""

_REQUEST = Notice(
    kind="summary_request",
    text=(
        "This conversation is about to be replaced by a summary, and you will go on from that "
        "alone. Write it now, briefly: what the user wants, what is done and what was found, "
        "which requests are answered, and what is left to do. Keep exact names, paths and numbers."
    ),
)
_PREAMBLE = (
    "The earlier conversation was replaced by this summary, and only the user's messages are "
    "left above. Go on with what is still to do, and do not answer a request twice."
)

Summary = tuple[Notice | Compaction, ...]


@attrs.frozen
class Summariser:
    _connection: Connection
    _retry: RetryPolicy
    _transcript: Transcript
    _token: StopToken
    _token_limit: int | None

    def route(self, prompt: Prompt) -> Route:
        return Route(self._connection, prompt)

    async def summarise(self, prompt: Prompt, strategy: CompactionStrategy, budget: int) -> Summary:
        """`budget` is how many tokens of `prompt` the model is thought to take."""
        if strategy != "local":
            remote = self._by_endpoint if strategy == "remote_v1" else self._by_trigger
            try:
                return await self._fitted(remote, prompt, budget)
            except BadRequest as error:
                self._transcript.warn(f"{error} The model is asked for a summary instead.")
        try:
            return await self._fitted(self._by_asking, prompt, budget)
        except BadRequest:  # one such item would fail every compaction, and so every turn
            plain = tuple(
                without_images(item) for item in prompt.items if not isinstance(item, Reasoning)
            )
            if plain == tuple(prompt.items):
                raise
        return await self._fitted(self._by_asking, attrs.evolve(prompt, items=plain), budget)

    async def _fitted(
        self, send: Callable[[Prompt], Awaitable[Summary]], prompt: Prompt, budget: int
    ) -> Summary:
        backoff, overflows = Backoff(self._retry, self._transcript, self._token), 0
        while True:
            items = cut_to(prompt.items, budget)
            try:
                return await send(attrs.evolve(prompt, items=items))
            except StreamFailed as error:
                await backoff.wait_after(error, self.route(prompt))
            except ContextWindowExceeded:
                if (overflows := overflows + 1) == OVERFLOW_ATTEMPTS:
                    raise
                budget = min(budget, sum(map(estimate, items))) // 2

    async def _by_asking(self, prompt: Prompt) -> Summary:
        most = min(SUMMARY_TOKENS, (self._token_limit or 4 * SUMMARY_TOKENS) // 4)
        answer = _Answer(self._transcript, most * CHARS_PER_TOKEN)
        request = attrs.evolve(prompt, items=(*prompt.items, _REQUEST), tools=())
        try:
            await self._connection.stream(request, answer.on_event)
            messages = (item.text for item in answer.items() if isinstance(item, AgentMessage))
            text = "\n".join(messages).strip()
        except _Enough:
            self._transcript.warn(f"The summary was cut at about {most:,} tokens.")
            text = answer.streamed
        if not text:
            raise ModelError("The model gave an empty summary, so the thread is left as it was.")
        return (Notice(kind=SUMMARY, text=f"<summary>\n{_PREAMBLE}\n\n{text}\n</summary>"),)

    async def _by_trigger(self, prompt: Prompt) -> Summary:
        answer = _Answer(self._transcript)
        await self._connection.stream(
            attrs.evolve(prompt, compaction_trigger=True), answer.on_event
        )
        return _the_compaction(answer.items())

    async def _by_endpoint(self, prompt: Prompt) -> Summary:
        if not offers(self._connection, RemoteCompactor):
            raise BadRequest("This model has no endpoint for compaction.")
        answer = _Answer(self._transcript)
        await self._connection.compact(prompt, answer.on_event)
        return _the_compaction(answer.items())


class _Enough(Exception):
    """Ends the stream of a summary."""


class _Answer:
    def __init__(self, transcript: Transcript, most_chars: float = math.inf) -> None:
        self._transcript = transcript
        self._most_chars = most_chars
        self._items: list[Item] = []
        self.streamed = ""
        self._completed = False

    def on_event(self, event: ModelEvent) -> None:
        match event:
            case TextChunk():
                self.streamed += event.text
                if len(self.streamed) > self._most_chars:
                    raise _Enough
            case ItemDone(item):
                self._items.append(item)
            case UsageReported(usage):
                self._transcript.add_usage(usage, of_thread=False)
            case Warned(message):
                self._transcript.warn(message)
            case Completed():
                self._completed = True

    def items(self) -> list[Item]:
        if not self._completed:
            raise StreamFailed("The stream ended before the response was complete.")
        return self._items or [AgentMessage(id="", text=self.streamed)]


def _the_compaction(items: list[Item]) -> Summary:
    compactions = tuple(item for item in items if isinstance(item, Compaction))
    if len(compactions) != 1:
        raise BadRequest(f"The server sent {len(compactions)} compaction items in place of one.")
    return compactions
