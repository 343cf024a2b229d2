"""The task that answers the user."""

from ..turn import Transcript, run_turn
from .base import TaskContext


class RegularTask:
    kind = "regular"
    span_name = "session_task.turn"

    async def run(self, context: TaskContext) -> None:
        inbox, token = context.inbox, context.token
        inbox.admit_first()  # early steers wait for the first response, like any others
        await run_turn(context.steps, context.sampler, inbox, token)
        # The session closes the turn to steers in the same step as this last look.
        while inbox.pending and not token.requested:
            inbox.admit()
            await run_turn(context.steps, context.sampler, inbox, token)

    def abort(self, transcript: Transcript) -> None:
        """There is nothing to add to what the session does for every task."""
