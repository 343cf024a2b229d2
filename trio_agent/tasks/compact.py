"""The task that compacts the thread on request."""

from ..turn import Transcript
from .base import TaskContext


class CompactTask:
    kind = "compact"
    span_name = "session_task.compact"

    async def run(self, context: TaskContext) -> None:
        if not await context.compactor.compact("manual", mid_turn=False):
            context.transcript.warn("There is nothing to compact.")

    def abort(self, transcript: Transcript) -> None:
        """History is as it was."""
