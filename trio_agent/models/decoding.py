"""What the decoders of both wire formats share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import orjson

from ..protocol.bulk import MAX_TOKENS, TooBulky, check_bulk
from ..protocol.errors import LimitReached, ModelError, ResponseIncomplete, StreamFailed, explain
from ..protocol.exact_json import load_json
from ..protocol.text import shorten
from ..protocol.usage import Usage
from .base import ModelEvent, OnEvent, UsageReported

Json = dict[str, Any]
Decoded = list[ModelEvent | ModelError]

_MAX_COUNT = 2**40  # so that any sum of counts still fits the 64 bits that JSON libraries take
MISSHAPEN = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)


class Decoder(ABC):
    """Turns the events of one response into model events."""

    def __init__(self, on_event: OnEvent) -> None:
        self._on_event = on_event
        self.completed = False

    def feed(self, data: bytes) -> bool:
        """Take one event's JSON, and return whether it showed progress.

        Raises a `ModelError` if the event is a failure or cannot be read.
        """
        if self.completed:
            return False
        try:
            decoded = self._at_done() if data == b"[DONE]" else self._decode(parse_event(data))
        except MISSHAPEN as error:
            raise StreamFailed(unreadable(data, error)) from error
        if decoded:
            self._pass_on(decoded)
        return decoded is not None

    def _pass_on(self, decoded: Sequence[ModelEvent | ModelError]) -> None:
        for event in decoded:
            if isinstance(event, ModelError):
                raise event
            self._on_event(event)

    @abstractmethod
    def _decode(self, event: Json) -> Decoded | None:
        """None for a keep-alive."""

    def _at_done(self) -> Decoded | None:
        return None


def usage_of(usage: Json | None, read: str, written: str) -> Decoded:
    """The formats differ only in their names for the tokens read and written."""
    if not usage:
        return []
    counts = Usage(
        input_tokens=count(usage, read),
        cached_input_tokens=count(usage.get(f"{read}_details"), "cached_tokens"),
        output_tokens=count(usage, written),
        reasoning_output_tokens=count(usage.get(f"{written}_details"), "reasoning_tokens"),
    )
    return [UsageReported(counts)]


def count(fields: Json | None, name: str) -> int:
    return max(0, min(int((fields or {}).get(name) or 0), _MAX_COUNT))


def as_json_text(arguments: object) -> str:
    """Some servers send a call's arguments as an object."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def cut_short(reason: object) -> ResponseIncomplete:
    return ResponseIncomplete(f"The server cut the answer short: {reason}.")


def unreadable(data: bytes, error: Exception) -> str:
    excerpt = shorten(data.decode(errors="replace"), 200)
    return f"The server sent an event that cannot be read ({explain(error)}): {excerpt}"


def parse_event(data: bytes) -> Any:
    try:
        if len(data) > MAX_TOKENS:  # a smaller one is quick to parse, whatever it holds
            check_bulk(data)
        return orjson.loads(data)
    except TooBulky as error:
        raise LimitReached(f"The server sent an event that {error}.") from error
    except orjson.JSONDecodeError:  # orjson refuses lone surrogates, which a model can write
        return load_json(data.decode(errors="replace"))
