"""A turn from its start to its one ending."""

import logging
from collections.abc import Callable
from functools import partial
from operator import sub
from typing import Any

import trio

from nurseries import Broadcast, Job, open_lone_nursery
from nurseries.slot import UNWIND, UNWIND_PASSES

from ..history import HOUSEKEEPING, TURN_ABORTED
from ..protocol.errors import AgentError, SessionClosed, TaskCrashed, explain
from ..protocol.events import (
    AbortReason,
    ErrorEvent,
    Event,
    RateLimitsUpdated,
    TerminalEvent,
    TurnAborted,
    TurnComplete,
    TurnStarted,
    WarningEvent,
    merge_deltas,
)
from ..tasks import SessionTask
from ..turn import Extension, Step, Transcript, TurnContext
from .assembly import TurnParts
from .output import OutputForm
from .result import TurnResult
from .services import Services, tell

logger = logging.getLogger("trio_agent")

ABORT_OVERRUN = UNWIND + 0.003
"""How far past the grace period an abort waits for the store. Timers round up, and the
promise is 10 ms."""
QUICK_WRITE_PASSES = 3
"""What a quick write takes. Waiting them out costs less than setting a timer."""


class LiveTurn:
    """Puts a task in the slot. Completion, failure and abort all end in `_finish`."""

    def __init__(
        self,
        task: SessionTask,
        context: TurnContext,
        services: Services,
        form: OutputForm | None = None,
    ) -> None:
        self.id = context.turn_id
        self.task = task
        self.settings = context.settings
        self.events = Broadcast[Event](limit=context.limits.unread_events, merge=merge_deltas)
        self.settled = False
        """The outcome is decided, and the turn takes no more input."""
        self.result: TurnResult | None = None
        self.stop_after_step = False
        self._form = form
        self._context = context
        self._services = services
        self._abort_reason: AbortReason | None = None
        self._started_at: float | None = None
        self._warnings: list[str] = []
        self._listeners = services.overriding("event_emitted")
        self._told_of_the_start = False
        self._traffic_before = (0, 0)
        self.job = services.slot.enqueue(self._run, self._finish, name=task.span_name)
        guard = self.job.fence.guard
        self._transcript = Transcript(self.id, guard(services.record), guard(self._emit))
        interrupt = partial(self.stop, "interrupted")
        self.parts = TurnParts(services, context, self._transcript, self.job.token, interrupt)

    def stop(self, reason: AbortReason) -> None:
        """Begin the abort. If the outcome is settled, this only hurries the ending."""
        if not self.settled:
            self.settled, self._abort_reason = True, reason
            self._services.writer.expect_a_hurry()
            if self._told_of_the_start:
                self._tell_of_the_stop()
        self.job.stop()

    async def wait(self) -> TurnResult:
        await self.job.wait()
        if self.result is None:
            raise SessionClosed("The session crashed before this turn could end.")
        return self.result

    async def _run(self, job: Job) -> None:
        self._begin()
        async with open_lone_nursery() as nursery:
            context = self.parts.for_the_task(nursery, self._before_a_step)
            try:
                await self.task.run(context)
            finally:
                self.settled = True
            if nursery.child_tasks:
                nursery.cancel_scope.cancel()

    def _begin(self) -> float:
        if self._started_at is None:
            self._started_at, services = trio.current_time(), self._services
            bench, services.toolbox.connectors = services.toolbox.bench, frozenset()
            self._traffic_before = services.toolbox.traffic
            started = TurnStarted(
                turn_id=self.id,
                kind=self.task.kind,
                model=self._context.settings.model or "",
                provider=self._context.settings.provider,
                cwd=str(bench.workspace.path) if bench else None,
            )
            services.record(started)
            self._emit(started)
            self._tell_extensions(lambda each: each.turn_started(self._context))
            self._told_of_the_start = True
            self._tell_listeners(started)
            if self._abort_reason is not None:
                self._tell_of_the_stop()
        return self._started_at

    def _tell_of_the_stop(self) -> None:
        told = self._services.overriding("turn_stopping")
        self._tell_extensions(lambda each: each.turn_stopping(self._context), told)

    def _tell_listeners(self, event: Event) -> None:
        for failure in tell(self._listeners, lambda each: each.event_emitted(self._context, event)):
            logger.warning("%s", failure)  # a warning would be one more event to fail on

    def _before_a_step(self, step: Step) -> None:
        if self.stop_after_step:
            self.stop("interrupted")
        elif not self.job.token.requested:
            self._tell_extensions(lambda each: each.step_started(step))

    def _tell_extensions(
        self, call: Callable[[Extension], None], only: list[Extension] | None = None
    ) -> None:
        for failure in tell(self._services.extensions if only is None else only, call):
            if self.result is None:
                self._transcript.warn(failure)
            else:  # no event of the turn may follow its ending
                self._emit(WarningEvent(message=failure))

    async def _finish(self, job: Job) -> None:
        with job.fence.lifted():
            ending = self._wind_up(job)
            self._tell_extensions(partial(_report_ending, self._context, ending))
        self._services.record(ending)
        if problem := await self._store(job):
            with job.fence.lifted():
                self._transcript.warn(
                    f"The store is failing, so this turn is not stored yet: {problem}. "
                    "Writing goes on in the background.",
                    "store_failing",
                )
        self.result = TurnResult(
            ending=ending,
            warnings=tuple(self._warnings),
            form=self._form,
            value=self._transcript.value,
        )
        self._emit(ending)
        self.events.close()
        self._services.writer.sync_soon()
        self._afterwards(self.result)
        del self.parts, self._transcript  # they point back here, and would wait for the collector

    async def _store(self, job: Job) -> str | None:
        """Wait until the records so far are written. If they are not in time, say why."""
        writer, limits = self._services.writer, self._context.limits
        ours = writer.hurry()  # mail may come meanwhile

        async def within_passes(count: int) -> bool:
            for _ in range(count):
                if writer.written >= ours:
                    break
                await trio.lowlevel.checkpoint()
            return writer.written >= ours

        if not await within_passes(QUICK_WRITE_PASSES):
            with job.token.move_on_after_stop(limits.grace + ABORT_OVERRUN) as waiting:
                waiting.deadline = min(waiting.deadline, trio.current_time() + limits.store_wait)
                await writer.flush()
            if waiting.cancelled_caught:  # on a busy loop, that can be before the writer's turn
                await within_passes(UNWIND_PASSES)
        return writer.problem_before(ours)

    def _afterwards(self, result: TurnResult) -> None:
        services = self._services
        if services.toolbox.bench is not None and self._transcript.tool_calls:
            services.toolbox.bench.changes.report_late(services.record)
        services.turn_ended(result)
        if services.slot.latest is self.job and not services.closing.is_set():
            self._tell_extensions(lambda each: each.thread_idle(services.submit))

    def _wind_up(self, job: Job) -> TerminalEvent:
        """Close what the task left open, in one synchronous step."""
        transcript, started_at = self._transcript, self._begin()
        if job.error is not None and not isinstance(job.error, Exception):
            self._abort_reason = "interrupted"  # by KeyboardInterrupt, which the slot passes on
        self.settled = True
        if job.stragglers:
            transcript.warn(
                "Code that would not stop is still running, cut off from the thread: "
                + ", ".join(job.stragglers),
                "straggler",
            )
        transcript.end_step()
        self.parts.inbox.admit(withheld=self.parts.hooks.has("UserPromptSubmit"))

        if self._abort_reason is not None:
            self._abort_task(job.error)
            if self.task.kind not in HOUSEKEEPING:
                transcript.add(TURN_ABORTED)
            return TurnAborted(
                reason=self._abort_reason,
                last_message=transcript.last_message,
                **self._figures(started_at),
            )
        error = None if job.error is None else self._as_turn_error(job.error)
        if error is not None:
            transcript.emit(ErrorEvent(submission_id=self.id, turn_id=self.id, error=error))
        return TurnComplete(
            error=error, last_message=transcript.answer, **self._figures(started_at)
        )

    def _figures(self, started_at: float) -> dict[str, Any]:
        transcript, first_output = self._transcript, self._transcript.first_output_at
        allowed, blocked = map(
            sub, self._services.toolbox.traffic, self._traffic_before, strict=True
        )
        return {
            "turn_id": self.id,
            "usage": transcript.usage,
            "tool_calls": transcript.tool_calls,
            "citations": tuple(transcript.citations),
            "duration": trio.current_time() - started_at,
            "first_output": None if first_output is None else first_output - started_at,
            "proxy_allowed": allowed,
            "proxy_blocked": blocked,
        }

    def _abort_task(self, run_error: BaseException | None) -> None:
        errors = [run_error] if isinstance(run_error, Exception) else []
        try:
            self.task.abort(self._transcript)
        except Exception as error:
            errors.append(error)
        self._transcript.end_step()
        for each in errors:
            self._transcript.warn(f"{self.task.span_name} failed as it stopped: {explain(each)}")

    def _as_turn_error(self, error: BaseException) -> AgentError:
        if isinstance(error, AgentError):
            return error
        crash = TaskCrashed(f"{self.task.span_name} failed with {explain(error)}")
        crash.__cause__ = error
        return crash

    def _emit(self, event: Event) -> None:
        if isinstance(event, WarningEvent):
            self._warnings.append(event.message)
            logger.warning("%s", event.message)
        elif isinstance(event, RateLimitsUpdated):
            self._services.rate_limits = event.limits
        self.events.publish(event)
        self._services.bus.publish(event)
        if self._listeners and self._told_of_the_start and event.turn_id is not None:
            self._tell_listeners(event)


def _report_ending(turn: TurnContext, ending: TerminalEvent, extension: Extension) -> None:
    if isinstance(ending, TurnAborted):
        extension.turn_aborted(turn, ending)
    else:
        extension.turn_stopped(turn, ending)
