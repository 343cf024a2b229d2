"""The task that answers the user."""

from typing import TYPE_CHECKING

from ..protocol.errors import DiffUnavailable, ModelError
from ..turn import Transcript, run_turn
from .base import TaskContext

if TYPE_CHECKING:
    from ..tools.coding import Workbench


class RegularTask:
    kind = "regular"
    span_name = "session_task.turn"

    def __init__(self, bench: Workbench | None = None) -> None:
        self._bench = bench

    async def run(self, context: TaskContext) -> None:
        turn, token, intake = context.turn, context.token, context.intake
        if self._bench is not None:
            permissions = self._bench.permissions(turn.settings, turn.turn_id)
            self._bench.changes.begin_turn(turn.turn_id, context.nursery, permissions, token)
        try:
            await context.compactor.before_the_turn()
        except ModelError:
            await intake.admit_first()  # noqa: ASYNC120 - or its hooks would never pass the input
            raise
        accepted = await intake.admit_first()
        while not token.requested:
            if accepted:
                await run_turn(
                    context.steps, context.sampler, intake, context.compactor, context.hooks, token
                )
                await self._report(context)
            # The session closes the turn to steers in the same step as this last look.
            if not context.inbox.pending:
                return
            if accepted := await intake.admit():
                await context.compactor.before_a_follow_up()

    def abort(self, transcript: Transcript) -> None:
        """There is nothing to add to what the session does for every task."""

    async def _report(self, context: TaskContext) -> None:
        transcript = context.transcript
        if self._bench is not None and transcript.tool_calls and not context.token.requested:
            with context.token.move_on_at_stop():
                try:
                    await self._bench.changes.report(transcript.announce)
                except DiffUnavailable as error:
                    transcript.warn(f"This turn has no diff. {error}")
        if not context.inbox.pending:
            texts, answer = context.intake.texts, transcript.answer
            await context.hooks.run(
                "AfterAgent", input_messages=texts, last_assistant_message=answer
            )
