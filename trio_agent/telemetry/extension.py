"""Joins each turn's spans to the trace of whatever caused it."""

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from .. import Event, Extension, Step, TurnAborted, TurnComplete, TurnContext
from ..protocol.ops import RealtimeConversationAudio, Submission, TraceContext
from .instruments import Instruments
from .spans import TurnSpans

REMEMBERED = 20_000
"""The submissions and threads whose trace a later turn can still join."""


class Telemetry(Extension):
    """Pass one in `extensions=`, to any number of sessions. The providers default to the global
    ones, which export nothing until your program sets them up.

    With `record_text`, spans hold the input, the answer, and each tool's arguments and result.
    """

    for_sub_agents = True

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        record_text: bool = False,
    ) -> None:
        self._tracer = trace.get_tracer("trio_agent", tracer_provider=tracer_provider)
        self._instruments = Instruments(metrics.get_meter("trio_agent", "", meter_provider))
        self._record_text = record_text
        self._causes: dict[str, Context] = {}
        self._turns: dict[str, TurnSpans] = {}

    def submitted(self, thread_id: str, submission: Submission) -> None:
        if isinstance(submission.op, RealtimeConversationAudio):
            return  # fifty a second
        span = self._tracer.start_span(
            f"submit {type(submission.op).__name__}",
            _extracted(submission.trace),  # or else the submitting task's current span
            trace.SpanKind.PRODUCER,
            {"gen_ai.conversation.id": thread_id, "trio_agent.submission.id": submission.id},
        )
        span.end()
        self._remember(submission.id, span)

    def turn_started(self, turn: TurnContext) -> None:
        cause = self._causes.pop(turn.turn_id, None) or self._causes.get(
            turn.parent_thread_id or ""
        )
        spans = TurnSpans(
            turn, cause or Context(), self._tracer, self._instruments, self._record_text
        )
        self._turns[turn.turn_id] = spans
        self._remember(turn.thread_id, trace.get_current_span(spans.context))

    def step_started(self, step: Step) -> None:
        self._turns[step.turn.turn_id].begin_request()

    def turn_stopping(self, turn: TurnContext) -> None:
        self._turns[turn.turn_id].begin_abort()

    def event_emitted(self, turn: TurnContext, event: Event) -> None:
        self._turns[turn.turn_id].take(event)
        if isinstance(event, TurnComplete | TurnAborted):
            del self._turns[turn.turn_id]

    def _remember(self, key: str, span: trace.Span) -> None:
        self._causes.pop(key, None)
        ids_alone = trace.NonRecordingSpan(span.get_span_context())
        self._causes[key] = trace.set_span_in_context(ids_alone, Context())
        if len(self._causes) > REMEMBERED:
            del self._causes[next(iter(self._causes))]


def _extracted(given: TraceContext | None) -> Context | None:
    if given is None:
        return None
    headers = {"traceparent": given.traceparent, "tracestate": given.tracestate or ""}
    return TraceContextTextMapPropagator().extract(headers)
