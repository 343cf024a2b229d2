"""The Chat Completions API."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Any, Unpack

import orjson

from ..protocol.errors import BadRequest, StreamFailed
from .base import Connection, OnEvent, Prompt
from .chat_events import ChatDecoder
from .chat_request import ChatEncoder
from .origins import MissingSummary
from .readers import SseReader
from .served import ServedModel, ServerOptions

if TYPE_CHECKING:
    from .http import HttpLink


class Chat(ServedModel):
    """A model behind `POST <base_url>/chat/completions`. It takes the options of `Responses`.

    Earlier reasoning goes back in `reasoning_field`: by default the field in which the server
    sends it, and with `""` not at all. `extra_body` is added to each request, where a value of
    `None` removes a field.
    """

    def __init__(
        self,
        name: str,
        *,
        reasoning_field: str | None = None,
        extra_body: Mapping[str, Any] | None = None,
        **options: Unpack[ServerOptions],
    ) -> None:
        super().__init__(name, "/chat/completions", **options)
        self._reasoning_field = reasoning_field
        self._extra_body = dict(extra_body or {})
        if "messages" in self._extra_body:
            raise ValueError("extra_body cannot replace the messages.")
        try:
            orjson.dumps(self._extra_body, default=dict)
        except TypeError as error:
            raise ValueError(f"extra_body cannot be sent as JSON: {error}") from error

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        async with aclosing(self._new_link()) as link:
            yield _ChatConnection(link, ChatEncoder(self._reasoning_field, self._extra_body))


class _ChatConnection:
    def __init__(self, link: HttpLink, encoder: ChatEncoder) -> None:
        self._link = link
        self._encoder = encoder
        self._missing_summary = MissingSummary()

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        if prompt.compaction_trigger:
            raise BadRequest("Chat Completions has no remote compaction.")
        body, decoder = await self._encoder.encode(prompt), ChatDecoder(on_event)
        if self._encoder.lacks_a_summary:
            self._missing_summary.warn(prompt.turn_id, prompt.settings.model, on_event)
        try:
            await self._link.post(body, {}, SseReader(decoder, on_event))
        except StreamFailed:
            if not decoder.finished:  # after that, only the usage is lost
                raise
        finally:
            self._encoder.learn(decoder.reasoning_field)
        decoder.end()
