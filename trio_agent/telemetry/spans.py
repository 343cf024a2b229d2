"""The spans of one turn, made from its events."""

import json
import time
from typing import Any

import attrs
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from .. import (
    Compacted,
    CompactionStarted,
    Event,
    ItemCompleted,
    ItemStarted,
    RawResponseCompleted,
    ReasoningDelta,
    StreamError,
    TextDelta,
    TokenCount,
    ToolCall,
    ToolOutput,
    TurnAborted,
    TurnComplete,
    TurnContext,
    TurnStarted,
    Usage,
    UserMessage,
)
from .instruments import Instruments

Attributes = dict[str, Any]


@attrs.frozen
class _Timed:
    span: Span
    labels: Attributes
    """The attributes with few values, which its metrics have too."""
    began: int

    @property
    def seconds(self) -> float:
        return (time.time_ns() - self.began) / 1e9


class TurnSpans:
    def __init__(
        self,
        turn: TurnContext,
        parent: Context,
        tracer: Tracer,
        instruments: Instruments,
        record_text: bool,
    ) -> None:
        self._tracer = tracer
        self._instruments = instruments
        self._record_text = record_text
        settings = turn.settings
        self._model = {
            "gen_ai.provider.name": (settings.provider or "openai").partition("@")[0],
            "gen_ai.request.model": settings.model or "",
        }
        self._thread = {"gen_ai.conversation.id": turn.thread_id}
        self.context = parent
        self._task = self._begin("invoke_agent", turn.agent, self._model)
        self._task.span.set_attributes(
            {
                "gen_ai.agent.name": turn.agent,
                "trio_agent.turn.id": turn.turn_id,
                "trio_agent.sandbox_mode": settings.sandbox_mode or "none",
                "trio_agent.approval_policy": str(settings.approval_policy),
                "trio_agent.reasoning_effort": settings.reasoning_effort or "default",
            }
        )
        self.context = set_span_in_context(self._task.span, parent)
        self._request: _Timed | None = None
        self._retry_at: int | None = None
        self._heard = False
        self._tools: dict[str, _Timed] = {}
        self._abort: _Timed | None = None
        self._inputs: list[str] = []

    def begin_request(self, began: int | None = None) -> _Timed:
        self._end_request("abandoned")
        name, self._heard = self._model["gen_ai.request.model"], False
        self._request = self._begin("chat", name, self._model, SpanKind.CLIENT, began)
        return self._request

    def begin_abort(self) -> None:
        self._abort = _Timed(self._tracer.start_span("abort", self.context), {}, time.time_ns())

    def take(self, event: Event) -> None:
        if self._retry_at is not None and time.time_ns() >= self._retry_at:
            self.begin_request(self._retry_at)  # no event tells of the backoff's end
        match event:
            case TextDelta() | ReasoningDelta():
                self._hear()
            case ItemStarted(item=ToolCall() as call):
                self._hear()
                self._begin_tool(call)
            case ItemCompleted(output=ToolOutput() as output):
                self._end_tool(output)
            case ItemCompleted(item=UserMessage(text=text)) if self._record_text:
                self._inputs.append(text)
            case TokenCount(last=usage) if self._request is not None:
                self._count(self._request, usage)
            case RawResponseCompleted(response_id=response_id) if self._request is not None:
                self._request.span.set_attribute("gen_ai.response.id", response_id)
                self._end_request(None)
            case StreamError():
                self._end_request(event.error.code)
                self._retry_at = time.time_ns() + int(event.delay * 1e9)
            case CompactionStarted():
                self.begin_request().span.set_attribute("trio_agent.compaction", event.trigger)
            case Compacted():
                self._end_request(None)
            case TurnComplete() | TurnAborted():
                self._end(event)
            case TurnStarted():
                self._task.span.set_attribute("trio_agent.turn.kind", event.kind)

    def _begin(
        self,
        operation: str,
        subject: str,
        labels: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
        began: int | None = None,
    ) -> _Timed:
        labels, began = {"gen_ai.operation.name": operation, **labels}, began or time.time_ns()
        span = self._tracer.start_span(
            f"{operation} {subject}", self.context, kind, labels | self._thread, start_time=began
        )
        return _Timed(span, labels, began)

    def _finish(self, timed: _Timed, failure: str | None) -> None:
        """Only the error's code is kept: its message may quote a prompt."""
        labels = timed.labels
        if failure not in (None, "interrupted"):
            labels = labels | {"error.type": failure}
            timed.span.set_status(StatusCode.ERROR)
        timed.span.set_attributes(labels | {"trio_agent.outcome": failure or "completed"})
        self._instruments.operation.record(timed.seconds, labels)
        timed.span.end()

    def _hear(self) -> None:
        if self._request is not None and not self._heard:
            self._heard = True
            self._instruments.first_chunk.record(self._request.seconds, self._request.labels)

    def _count(self, request: _Timed, usage: Usage) -> None:
        request.span.set_attributes(_usage(usage))
        for kind, tokens in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            self._instruments.tokens.record(tokens, request.labels | {"gen_ai.token.type": kind})

    def _end_request(self, failure: str | None) -> None:
        request, self._request, self._retry_at = self._request, None, None
        if request is not None:
            self._finish(request, failure)

    def _begin_tool(self, call: ToolCall) -> None:
        tool = self._tools[call.id] = self._begin("execute_tool", call.name, {})
        tool.span.set_attributes({"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id})
        if self._record_text:
            tool.span.set_attribute("gen_ai.tool.call.arguments", call.arguments)

    def _end_tool(self, output: ToolOutput) -> None:
        tool = self._tools.pop(output.call_id)
        if self._record_text:
            tool.span.set_attribute("gen_ai.tool.call.result", output.text)
        self._finish(tool, None if output.status == "completed" else output.status)

    def _end(self, ending: TurnComplete | TurnAborted) -> None:
        failure: str | None = "interrupted"
        if isinstance(ending, TurnComplete):
            failure = ending.error.code if ending.error else None
        self._end_request(failure)
        if self._abort is not None:
            self._instruments.abort.record(self._abort.seconds)
            self._abort.span.set_attribute("trio_agent.abort.reason", getattr(ending, "reason", ""))
            self._abort.span.end()
        span, outcome = self._task.span, {"trio_agent.outcome": failure or "completed"}
        span.set_attributes(_usage(ending.usage))
        span.set_attribute("trio_agent.proxy.allowed", ending.proxy_allowed)
        span.set_attribute("trio_agent.proxy.blocked", ending.proxy_blocked)
        if self._record_text:
            answers = [ending.last_message] if ending.last_message else []
            span.set_attribute("gen_ai.input.messages", _messages("user", self._inputs))
            span.set_attribute("gen_ai.output.messages", _messages("assistant", answers))
        self._instruments.turn.record(ending.duration, outcome)
        self._instruments.tool_calls.record(ending.tool_calls, outcome)
        self._finish(self._task, failure)


def _usage(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }


def _messages(role: str, texts: list[str]) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": t}]} for t in texts])
