"""The events of a Responses stream as model events, whatever carried them."""

import json
from typing import Any

import orjson

from ..protocol.errors import ResponseIncomplete, StreamFailed, explain
from ..protocol.items import AgentMessage, Compaction, Reasoning, ToolCall
from ..protocol.text import shorten, well_formed
from ..protocol.usage import Usage
from .base import (
    Completed,
    ItemAdded,
    ItemDone,
    ModelEvent,
    OnEvent,
    ReasoningChunk,
    TextChunk,
    UsageReported,
)
from .failures import classify

Json = dict[str, Any]

_KEEP_ALIVES = ("keepalive", "ping")
_BY_STATUS = {"incomplete": "response.incomplete", "failed": "response.failed"}
_MAX_COUNT = 2**40  # so that any sum of counts still fits the 64 bits that JSON libraries take


class ResponseDecoder:
    """Decodes one response. Unknown events and item types are passed over."""

    def __init__(self, on_event: OnEvent) -> None:
        self._on_event = on_event
        self._any_item_done = False
        self.completed = False

    def feed(self, data: bytes) -> bool:
        """Take one event's JSON, and return whether it showed progress.

        Raises a `ModelError` if the event is a failure or cannot be read.
        """
        if self.completed or data == b"[DONE]":
            return False
        try:
            event = _parse(data)
            kind = event.get("type")
            if kind == "response.completed":  # some gateways end a failed response with it
                kind = _BY_STATUS.get((event.get("response") or {}).get("status", ""), kind)
            decoded = self._decode(kind, event)
        except (
            AttributeError,
            LookupError,
            OverflowError,
            RecursionError,
            TypeError,
            ValueError,
        ) as error:
            excerpt = shorten(data.decode(errors="replace"), 200)
            raise StreamFailed(
                f"The server sent an event that cannot be read ({explain(error)}): {excerpt}"
            ) from error
        for model_event in decoded:
            if isinstance(model_event, Exception):
                raise model_event
            self._on_event(model_event)
        return kind not in _KEEP_ALIVES

    def _decode(self, kind: object, event: Json) -> list[ModelEvent | Exception]:
        match kind:
            case "response.output_text.delta" | "response.refusal.delta":
                return [TextChunk(str(event.get("item_id")), well_formed(event["delta"]))]
            case "response.reasoning_summary_text.delta":
                text, index = well_formed(event["delta"]), _count(event, "summary_index")
                return [ReasoningChunk(str(event.get("item_id")), text, "summary", index)]
            case "response.reasoning_text.delta":
                text, index = well_formed(event["delta"]), _count(event, "content_index")
                return [ReasoningChunk(str(event.get("item_id")), text, "content", index)]
            case "response.output_item.added":
                item = _item(event["item"])
                return [ItemAdded(item)] if isinstance(item, AgentMessage | Reasoning) else []
            case "response.output_item.done":
                self._any_item_done = True
                return _done([event["item"]])
            case "response.completed":
                response = event.get("response") or {}
                # Some gateways stream no items, and send them all here.
                items = [] if self._any_item_done else _done(response.get("output") or ())
                end = Completed(str(response.get("id", "")), response.get("end_turn") is not False)
                self.completed = True
                return [*items, *_usage(response), end]
            case "response.incomplete":
                response = event.get("response") or {}
                reason = (response.get("incomplete_details") or {}).get("reason", "no reason given")
                error = ResponseIncomplete(f"The server cut the answer short: {reason}.")
                return [*_usage(response), error]
            case "response.failed":
                response = event.get("response") or {}
                return [*_usage(response), classify(response.get("error"))]
            case "error":
                return [classify(event.get("error") or event)]
            case None if "error" in event:
                return [classify(event["error"])]
        return []


def _parse(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:  # orjson refuses lone surrogates, which a model can write
        return json.loads(data.decode(errors="replace"))


def _done(items: Any) -> list[ModelEvent | Exception]:
    return [ItemDone(item) for item in map(_item, items) if item is not None]


def _item(item: Json) -> AgentMessage | Reasoning | ToolCall | Compaction | None:
    match item.get("type"):
        case "message":
            phase = item.get("phase")
            return AgentMessage(
                id=str(item.get("id")),
                text="".join(_texts(item.get("content"))),
                phase=phase if phase in ("commentary", "final_answer") else None,
            )
        case "reasoning":
            return Reasoning(
                id=str(item.get("id")),
                summary=_texts(item.get("summary")),
                content=_texts(item.get("content")),
                encrypted_content=item.get("encrypted_content") or None,
            )
        case "compaction":
            return Compaction(encrypted_content=item["encrypted_content"])
        case "function_call" | "custom_tool_call" as kind:
            freeform = kind == "custom_tool_call"
            arguments = item.get("input" if freeform else "arguments") or ""
            return ToolCall(
                id=str(item.get("call_id") or ""),
                name=str(item.get("name") or ""),
                arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
                freeform=freeform,
            )
    return None


def _texts(parts: Any) -> tuple[str, ...]:
    if isinstance(parts, str):
        return (parts,)
    return tuple(part.get("text") or part.get("refusal") or "" for part in parts or ())


def _usage(response: Json) -> list[ModelEvent]:
    if not (usage := response.get("usage")):
        return []
    counts = Usage(
        input_tokens=_count(usage, "input_tokens"),
        cached_input_tokens=_count(usage.get("input_tokens_details"), "cached_tokens"),
        output_tokens=_count(usage, "output_tokens"),
        reasoning_output_tokens=_count(usage.get("output_tokens_details"), "reasoning_tokens"),
    )
    return [UsageReported(counts)]


def _count(fields: Json | None, name: str) -> int:
    return max(0, min(int((fields or {}).get(name) or 0), _MAX_COUNT))
