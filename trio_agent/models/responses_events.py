"""The events of a Responses stream as model events, whatever carried them."""

from typing import Any

from ..protocol.errors import ModelError
from ..protocol.items import AgentMessage, Compaction, Reasoning, ToolCall
from ..protocol.text import well_formed
from .base import Completed, ItemAdded, ItemDone, OnEvent, ReasoningChunk, TextChunk
from .decoding import Decoded, Decoder, Json, as_json_text, count, cut_short, usage_of
from .failures import classify
from .headers import retry_after

_BY_STATUS = {
    "incomplete": "response.incomplete",
    "failed": "response.failed",
    "cancelled": "response.failed",
}


class ResponseDecoder(Decoder):
    """Unknown events and item types are passed over."""

    def __init__(self, on_event: OnEvent) -> None:
        super().__init__(on_event)
        self._any_item_done = False

    def _decode(self, event: Json) -> Decoded | None:
        kind = event.get("type")
        if kind == "response.completed":  # some gateways end a failed response with it
            kind = _BY_STATUS.get((event.get("response") or {}).get("status", ""), kind)
        match kind:
            case "response.output_text.delta" | "response.refusal.delta":
                return [TextChunk(str(event.get("item_id")), well_formed(event["delta"]))]
            case "response.reasoning_summary_text.delta":
                text, index = well_formed(event["delta"]), count(event, "summary_index")
                return [ReasoningChunk(str(event.get("item_id")), text, "summary", index)]
            case "response.reasoning_text.delta":
                text, index = well_formed(event["delta"]), count(event, "content_index")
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
                return [*_usage(response), cut_short(reason)]
            case "response.failed":
                response = event.get("response") or {}
                return [*_usage(response), classify(response.get("error"))]
            case "error":
                return [_failure(event)]
            case "keepalive" | "ping":
                return None
            case None if "error" in event:
                return [classify(event["error"])]
        return []


def headers_in(event: Json) -> dict[str, str]:
    return {name.lower(): str(value) for name, value in (event.get("headers") or {}).items()}


def _failure(event: Json) -> ModelError:
    """Over a WebSocket, the event has the status and headers that HTTP would have had."""
    status = event.get("status") if isinstance(event.get("status"), int) else None
    error = event.get("error") or event
    headers = headers_in(event) | (headers_in(error) if isinstance(error, dict) else {})
    return classify(error, status=status, advice=retry_after(headers))


def _done(items: Any) -> Decoded:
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
                arguments=as_json_text(arguments),
                freeform=freeform,
            )
    return None


def _texts(parts: Any) -> tuple[str, ...]:
    if isinstance(parts, str):
        return (parts,)
    return tuple(part.get("text") or part.get("refusal") or "" for part in parts or ())


def _usage(response: Json) -> Decoded:
    return usage_of(response.get("usage"), "input_tokens", "output_tokens")
