"""The task that answers the user."""

from typing import TYPE_CHECKING

from ..protocol.errors import DiffUnavailable
from ..protocol.events import TurnDiff
from ..turn import Transcript, run_turn
from .base import TaskContext

if TYPE_CHECKING:
    from ..tools.coding import Workbench


class RegularTask:
    kind = "regular"
    span_name = "session_task.turn"

    def __init__(self, bench: "Workbench | None" = None) -> None:
        self._bench = bench

    async def run(self, context: TaskContext) -> None:
        inbox, token, turn = context.inbox, context.token, context.turn
        if self._bench is not None:
            permissions = self._bench.permissions(turn.settings, turn.turn_id)
            self._bench.changes.begin_turn(context.nursery, permissions, token)
        inbox.admit_first()  # early steers wait for the first response, like any others
        while True:
            await run_turn(context.steps, context.sampler, inbox, token)
            await self._report_changes(context)
            # The session closes the turn to steers in the same step as this last look.
            if token.requested or not inbox.pending:
                return
            inbox.admit()

    def abort(self, transcript: Transcript) -> None:
        """There is nothing to add to what the session does for every task."""

    async def _report_changes(self, context: TaskContext) -> None:
        if self._bench is None or not self._bench.changes.unreported or context.token.requested:
            return
        self._bench.changes.unreported = False
        with context.token.move_on_at_stop():
            try:
                if diff := await self._bench.changes.diff():
                    context.transcript.emit(TurnDiff(turn_id=context.turn.turn_id, diff=diff))
            except DiffUnavailable as error:
                context.transcript.warn(f"This turn has no diff. {error}")
