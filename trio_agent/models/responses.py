"""The Responses API, over server-sent events or a WebSocket."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Unpack

from nurseries import open_lone_nursery

from ..protocol.errors import ModelError, RateLimited, StreamFailed
from .base import Connection, OnEvent, Prompt, Warned
from .failures import SocketUnavailable
from .readers import SseReader, TurnState, WholeReader
from .responses_events import ResponseDecoder
from .responses_request import RequestEncoder
from .served import ServedModel, ServerOptions

if TYPE_CHECKING:
    from .http import HttpLink
    from .responses_socket import ResponsesSocket

_TO_HTTP = "The session goes on over HTTP in place of a WebSocket."
_REMOTE_COMPACTION = {"x-codex-beta-features": "remote_compaction_v2"}


class Responses(ServedModel):
    """A model behind `<base_url>/responses`. `ServedModel` has the options that all models share.

    With `websocket`, a session keeps one socket, and sends only what is new on it.
    `chat_response_format` also sends an output schema in the field of Chat Completions, which
    is the only one that llama.cpp obeys.
    """

    def __init__(
        self,
        name: str,
        *,
        websocket: bool = False,
        chat_response_format: bool = False,
        **options: Unpack[ServerOptions],
    ) -> None:
        super().__init__(name, "/responses", **options)
        self.compaction = "remote_v1" if self._is_openai else "local"
        self._chat_response_format = chat_response_format
        self._socket_type: type[ResponsesSocket] | None = None
        if websocket:
            if options.get("client") is not None:
                raise ValueError("A WebSocket cannot go through an httpx client: give only one.")
            from . import responses_socket  # here, so that no turn waits for trio-websocket

            self._socket_type = responses_socket.ResponsesSocket

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        encoder, turn = RequestEncoder(chat_response_format=self._chat_response_format), TurnState()
        async with aclosing(self._new_link()) as link:
            if self._socket_type is None:
                yield _OverHttp(link, encoder, turn)
                return
            async with open_lone_nursery() as nursery:
                socket = self._socket_type(self._endpoint, nursery, encoder.sibling(), turn)
                yield _OverWebSocket(link, encoder, turn, socket)
                nursery.cancel_scope.cancel()


class _OverHttp:
    def __init__(self, link: HttpLink, encoder: RequestEncoder, turn: TurnState) -> None:
        self._link = link
        self._encoder = encoder
        self._turn = turn

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        self._turn.enter(prompt.turn_id)
        try:
            await self._send(prompt, on_event)
            return
        except ModelError as error:
            model, plain_models = prompt.settings.model, self._encoder.plain_models
            if "Encrypted content is not supported" not in error.message or model in plain_models:
                raise
            plain_models.add(model)  # only a refusal tells which models cannot reason
        await self._send(prompt, on_event)

    async def compact(self, prompt: Prompt, on_event: OnEvent) -> None:
        body, reader = await self._encoder.encode(prompt, for_compact_endpoint=True), WholeReader()
        await self._link.post(body, {"accept": "application/json"}, reader, "/compact")
        ResponseDecoder(on_event).feed(
            b'{"type":"response.completed","response":%b}' % bytes(reader.body)
        )

    async def _send(self, prompt: Prompt, on_event: OnEvent) -> None:
        headers = self._turn.echo | (_REMOTE_COMPACTION if prompt.compaction_trigger else {})
        reader = SseReader(ResponseDecoder(on_event), on_event, self._turn)
        await self._link.post(await self._encoder.encode(prompt), headers, reader)


class _OverWebSocket(_OverHttp):
    """HTTP remains for remote compaction, and for when the socket is given up."""

    def __init__(
        self, link: HttpLink, encoder: RequestEncoder, turn: TurnState, socket: ResponsesSocket
    ) -> None:
        super().__init__(link, encoder, turn)
        self._socket = socket
        self._given_up = False

    async def prewarm(self, prompt: Prompt) -> None:
        if not self._given_up:
            await self._socket.prewarm(prompt)

    def fall_back(self, prompt: Prompt, error: StreamFailed) -> str | None:
        if self._given_up or prompt.compaction_trigger or isinstance(error, RateLimited):
            return None  # it is not the socket's fault
        self._given_up = True
        self._socket.close()
        return _TO_HTTP

    async def _send(self, prompt: Prompt, on_event: OnEvent) -> None:
        if not (self._given_up or prompt.compaction_trigger):
            try:
                await self._socket.stream(prompt, on_event)
                return
            except SocketUnavailable as error:
                self._given_up = True
                on_event(Warned(f"{error} {_TO_HTTP}"))
        await super()._send(prompt, on_event)
