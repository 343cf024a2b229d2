"""The Responses API over one WebSocket, which carries only what the server does not have yet."""

from collections.abc import Mapping
from contextlib import suppress

import attrs
import trio

from ..protocol.errors import AgentError, ModelError, StreamFailed
from ..protocol.items import AgentMessage, Item, Reasoning
from .base import Completed, ItemDone, ModelEvent, OnEvent, Prompt
from .decoding import Decoded, Json
from .encoding import given
from .endpoint import Endpoint
from .http import Progress
from .readers import REASONING_INCLUDED, TurnState
from .responses_events import ResponseDecoder, headers_in
from .responses_request import RequestEncoder, item_to_wire
from .snapshot import Cursor
from .socket import Socket

BETA = {"openai-beta": "responses_websockets=2026-02-06"}
_NEEDS_A_NEW_SOCKET = ("previous_response_not_found", "websocket_connection_limit_reached")
_CAN_COME_FIRST = ("error", "response.failed", "response.metadata")


@attrs.frozen
class _Held:
    """What the server remembers on this socket: the last request, and its response."""

    response_id: str
    options: bytes
    input: Cursor
    output: list[Item]

    def place_of_the_new(self, prompt: Prompt, options: bytes) -> int | None:
        """None unless the prompt goes on from exactly this."""
        if options != self.options or not self.input.is_in(prompt.items):
            return None
        end = self.input.count + len(self.output)
        recorded = prompt.items[self.input.count : end]
        same = [*map(item_to_wire, recorded)] == [*map(item_to_wire, self.output)]
        return end if same else None


class ResponsesSocket:
    """A response that is left unfinished takes its socket with it, and so its late frames."""

    def __init__(
        self, endpoint: Endpoint, nursery: trio.Nursery, encoder: RequestEncoder, turn: TurnState
    ) -> None:
        self._endpoint = endpoint
        self._nursery = nursery
        self._encoder = encoder
        self._turn = turn
        self._socket = Socket(endpoint)
        self._greeting: Mapping[str, str] = {}
        self._held: _Held | None = None
        self._idle = trio.CancelScope()
        self._in_use = trio.Lock()

    def close(self) -> None:
        self._socket.close()

    async def prewarm(self, prompt: Prompt) -> None:
        if self._in_use.locked() or self._socket.is_open:  # a turn came first
            await trio.lowlevel.checkpoint()
            return
        # A turn may be waiting for this, and meets any failure by itself.
        with suppress(ModelError), trio.move_on_after(self._endpoint.connect_timeout):
            async with self._in_use:
                await self._exchange(prompt, _Frames(lambda _: None, TurnState()), generate=False)

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        async with self._in_use:
            reused, frames = self._socket.is_open, _Frames(on_event, self._turn)
            try:
                await self._exchange(prompt, frames, generate=True)
                return
            except StreamFailed:
                if not (reused and frames.found_the_socket_stale):
                    raise
            # Sockets expire, which is not worth a backoff.
            await self._exchange(prompt, _Frames(on_event, self._turn), generate=True)

    async def _exchange(self, prompt: Prompt, frames: _Frames, *, generate: bool) -> None:
        if not self._socket.is_open:
            await self._reconnect()
            frames.begun = True  # nothing on a new socket can be left over
        if generate:
            frames.take_headers(self._greeting)
            self._greeting = {k: v for k, v in self._greeting.items() if k == REASONING_INCLUDED}
        options = self._encoder.options(prompt)
        request = await self._request(prompt, options, generate)
        self._idle.cancel()
        try:
            with self._endpoint.redacting():
                await self._send_and_read(request, frames)
        finally:
            if not frames.completed:
                self.close()
        held = _Held(frames.response_id, options, Cursor(prompt.items), frames.output)
        self._held = held if frames.response_id else None
        self._idle = trio.CancelScope()
        self._nursery.start_soon(_discard, self._socket, self._idle, name="idle websocket")

    async def _reconnect(self) -> None:
        self.close()
        self._socket, self._held = Socket(self._endpoint), None
        await self._socket.open(self._nursery, BETA | self._turn.echo)
        self._greeting = self._socket.headers

    async def _request(self, prompt: Prompt, options: bytes, generate: bool) -> bytes:
        fields: Json = {"type": "response.create", **given(client_metadata=self._turn.echo)}
        if not generate:
            fields["generate"] = False
        if self._held and (place := self._held.place_of_the_new(prompt, options)) is not None:
            fields["previous_response_id"] = self._held.response_id
            return self._encoder.increment(options, fields, prompt.items[place:])
        return await self._encoder.whole(options, fields, prompt)

    async def _send_and_read(self, request: bytes, frames: _Frames) -> None:
        socket, progress = self._socket, Progress(self._endpoint)
        with progress.scope:
            try:
                progress.heard(0, advancing=False)
                await socket.send(request)
                while not frames.completed:
                    data = await socket.receive()
                    progress.heard(len(data), advancing=frames.feed(data))
            except StreamFailed:
                frames.found_the_socket_stale |= not (socket.is_open or frames.begun)
                raise
            return
        raise progress.failure()


class _Frames(ResponseDecoder):
    """Adds what only a socket has: headers as an event, and frames from before the request."""

    def __init__(self, on_event: OnEvent, turn: TurnState) -> None:
        super().__init__(self._note)
        self._listener = on_event
        self._turn = turn
        self._passed_any_on = False
        self.begun = False
        self.found_the_socket_stale = False
        self.response_id = ""
        self.output: list[Item] = []

    def take_headers(self, headers: Mapping[str, str]) -> None:
        self._turn.take(headers, self._listener)

    def _decode(self, event: Json) -> Decoded | None:
        kind = event.get("type")
        self.begun |= kind == "response.created"
        if not (self.begun or kind in _CAN_COME_FIRST):
            return None
        if kind == "response.metadata":
            self.take_headers(headers_in(event))
            return []
        error = event.get("error") if kind == "error" else None
        if isinstance(error, dict) and error.get("code") in _NEEDS_A_NEW_SOCKET:
            self.found_the_socket_stale = not self._passed_any_on
            return [StreamFailed(f"The server asks for a new connection: {error['code']}.")]
        return super()._decode(event)

    def _note(self, event: ModelEvent) -> None:
        self._passed_any_on = True
        if isinstance(event, ItemDone) and _is_sent_back(event.item):
            self.output.append(event.item)
        elif isinstance(event, Completed):
            self.response_id = event.response_id
        self._listener(event)


def _is_sent_back(item: Item) -> bool:
    """History leaves the others out of prompts, and they do no harm on the server."""
    if isinstance(item, Reasoning):
        return bool(item.encrypted_content or item.content)
    return not isinstance(item, AgentMessage) or bool(item.text)


async def _discard(socket: Socket, scope: trio.CancelScope) -> None:
    """Between responses. Unread frames would pile up, and keep pings from being answered."""
    with scope, suppress(AgentError):
        while True:
            await socket.receive()
