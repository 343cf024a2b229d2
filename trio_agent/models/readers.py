"""Takers of an HTTP response's headers and bytes."""

from collections.abc import Mapping

from ..protocol.errors import ModelError
from .base import OnEvent, RateLimitsReported, ReasoningCounted
from .decoding import Decoder
from .headers import rate_limits
from .sse import SseDecoder

TURN_STATE = "x-codex-turn-state"
REASONING_INCLUDED = "x-reasoning-included"


class TurnState:
    """The first routing value of a turn, which is echoed to keep the turn on one backend."""

    def __init__(self) -> None:
        self._turn_id: str | None = None
        self.echo: dict[str, str] = {}

    def enter(self, turn_id: str) -> None:
        if turn_id != self._turn_id:
            self._turn_id, self.echo = turn_id, {}

    def take(self, headers: Mapping[str, str], on_event: OnEvent) -> None:
        """Keep the value, and pass on whatever else the headers tell."""
        if (state := headers.get(TURN_STATE)) and state.isascii() and state.isprintable():
            self.echo.setdefault(TURN_STATE, state.strip())
        if REASONING_INCLUDED in headers:
            on_event(ReasoningCounted())
        if limits := rate_limits(headers):
            on_event(RateLimitsReported(limits))


class SseReader:
    """Feeds an event stream to a decoder."""

    def __init__(self, decoder: Decoder, on_event: OnEvent, turn: TurnState | None = None) -> None:
        self._decoder = decoder
        self._on_event = on_event
        self._turn = turn or TurnState()
        self._sse = SseDecoder()

    @property
    def done(self) -> bool:
        return self._decoder.completed

    def start(self, headers: Mapping[str, str]) -> None:
        headers = dict(headers.items())  # each look-up in httpx's headers is a scan
        content_type = headers.get("content-type", "")
        if content_type.startswith(("text/html", "application/json")):
            raise ModelError(
                f"The server answered with {content_type} instead of an event stream. "
                "Check the base URL, which usually ends in /v1."
            )
        self._turn.take(headers, self._on_event)

    def feed(self, chunk: bytes) -> bool:
        progress = False
        for data in self._sse.feed(chunk):
            progress |= self._decoder.feed(data)
        return progress


class WholeReader:
    """Takes a response that comes as one JSON object."""

    done = False

    def __init__(self) -> None:
        self.body = bytearray()

    def start(self, headers: Mapping[str, str]) -> None:
        pass

    def feed(self, chunk: bytes) -> bool:
        self.body += chunk
        return True
