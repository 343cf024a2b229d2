"""Runs the tool calls of one response, each from the moment that it arrives."""

from collections.abc import Awaitable, Callable, Container

import trio

from nurseries import StopToken

from ..history import valid_call
from ..protocol.errors import LimitReached
from ..protocol.events import Event
from ..protocol.items import ToolCall
from ..tools import ToolContext, ToolResult
from .desk import Desk
from .hooks import TurnHooks
from .step import Step
from .transcript import Transcript

WRITE_AHEAD_SECONDS = 0.25
"""How long a call waits to be stored first, so that a crash cannot hide that it ran."""


class Calls:
    """The calls of one step, over all of its attempts."""

    def __init__(
        self,
        step: Step,
        transcript: Transcript,
        token: StopToken,
        desk: Desk,
        hooks: TurnHooks,
        taken_ids: Container[str],
        flush: Callable[[], Awaitable[object]],
        nursery: trio.Nursery,
    ) -> None:
        self._nursery = nursery
        self._step = step
        self._transcript = transcript
        self._token = token
        self._desk = desk
        self._hooks = hooks
        self._taken_ids = taken_ids
        self._flush = flush
        self._seen: set[ToolCall] = set()
        self._done: list[trio.Event] = []
        self._done_up_to_exclusive = 0

    def start(self, call: ToolCall) -> None:
        if call.id and call in self._seen:
            return  # a retry replayed it, and it must not run twice
        turn = self._step.turn
        if len(self._done) >= turn.limits.calls_per_step:
            raise LimitReached(
                f"The model made over {len(self._done)} calls at once (Limits.calls_per_step)."
            )
        self._seen.add(call)
        recorded = valid_call(call, self._taken_ids)

        def emit_while_running(event: Event) -> None:
            if self._transcript.is_running(recorded.id):
                self._transcript.emit(event)

        context = ToolContext(
            call_id=recorded.id,
            turn_id=turn.turn_id,
            settings=turn.settings,
            token=self._token,
            emit=emit_while_running,
            ask=self._desk.ask,
            turn_data=turn.data,
            step_data=self._step.data,
            output_chars=turn.limits.tool_output_chars,
        )
        self._transcript.begin_call(recorded, context.written)

        if turn.settings.parallel_tool_calls is False or not self._step.router.is_parallel(call):
            self._done_up_to_exclusive = len(self._done) + 1
        earlier, done = self._done[: self._done_up_to_exclusive], trio.Event()
        self._done.append(done)
        name = f"tool {recorded.name}"
        self._nursery.start_soon(self._run, call, context, earlier, done, name=name)

    async def wait(self) -> None:
        for done in self._done:
            if not done.is_set():
                await done.wait()

    async def _run(
        self, call: ToolCall, context: ToolContext, earlier: list[trio.Event], done: trio.Event
    ) -> None:
        with self._token.move_on_at_stop():
            for other in earlier:
                await other.wait()
            with trio.move_on_after(WRITE_AHEAD_SECONDS):
                await self._flush()
        self._transcript.finish_call(context.call_id, await self._between_hooks(call, context))
        done.set()

    async def _between_hooks(self, call: ToolCall, context: ToolContext) -> ToolResult | None:
        cleared = await self._hooks.before_tool(call)
        if self._token.requested:
            return None
        if isinstance(cleared, ToolResult):
            return cleared
        if (result := await self._step.router.run(cleared, context)) is None:
            return None
        self._transcript.hold_result(context.call_id, result)
        return await self._hooks.after_tool(cleared, result)
