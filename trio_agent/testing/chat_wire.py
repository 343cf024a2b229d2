"""A scripted response, rewritten as the chunks of Chat Completions."""

from collections.abc import Iterator

import orjson

from ..models.sse import SseDecoder
from .replies import Piece
from .wire import Json

_CALLS = ("function_call", "custom_tool_call")


def as_chunks(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Whatever is no event of the Responses API goes out as the script gave it."""
    events, writer = SseDecoder(), _Writer()
    for piece in pieces:
        if not (isinstance(piece, bytes) and piece.startswith(b"event: response.")):
            yield piece
        elif whole := events.feed(piece):
            yield from writer.rewrite(orjson.loads(whole[0]))


class _Writer:
    def __init__(self) -> None:
        self._head: Json = {}
        self._calls = 0

    def rewrite(self, event: Json) -> Iterator[bytes]:
        match event["type"].removeprefix("response."):
            case "created":
                self._head = {key: event["response"][key] for key in ("id", "model")}
                yield self._delta(role="assistant")
            case "output_text.delta":
                yield self._delta(content=event["delta"])
            case "reasoning_summary_text.delta":
                yield self._delta(reasoning_content=event["delta"])
            case "output_item.added" if (item := event["item"])["type"] in _CALLS:
                self._calls += 1
                function = {"name": item["name"], "arguments": ""}
                yield self._call(id=item["call_id"], type="function", function=function)
            case "function_call_arguments.delta" | "custom_tool_call_input.delta":
                yield self._call(function={"arguments": event["delta"]})
            case "completed":
                yield self._delta("tool_calls" if self._calls else "stop")
                yield self._chunk(choices=[], usage=_usage(event["response"]["usage"]))
                yield b"data: [DONE]\n\n"

    def _call(self, **fragment: object) -> bytes:
        return self._delta(tool_calls=[{"index": self._calls - 1, **fragment}])

    def _delta(self, finish_reason: str | None = None, **delta: object) -> bytes:
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, **fields: object) -> bytes:
        chunk = {**self._head, "object": "chat.completion.chunk", "created": 0, **fields}
        return b"data: %b\n\n" % orjson.dumps(chunk)


def _usage(usage: Json) -> Json:
    return {
        name.replace("input", "prompt").replace("output", "completion"): value
        for name, value in usage.items()
    }
