"""What a session needs from a task, and what it hands to one."""

from typing import Protocol

import attrs
import trio

from nurseries import StopToken

from ..turn import Inbox, Sampler, Steps, Transcript, TurnContext
from ..turn.compaction import Compactor
from ..turn.hooks import TurnHooks
from ..turn.intake import Intake


@attrs.frozen(kw_only=True)
class TaskContext:
    turn: TurnContext
    token: StopToken
    nursery: trio.Nursery
    """For the task's children. They are cancelled when `run` returns."""
    transcript: Transcript
    inbox: Inbox
    steps: Steps
    sampler: Sampler
    intake: Intake
    compactor: Compactor
    hooks: TurnHooks


class SessionTask(Protocol):
    """The work of one turn. The session starts the turn and ends it, whatever the task does."""

    @property
    def kind(self) -> str:
        """Only a task of the kind "regular" can be steered."""

    @property
    def span_name(self) -> str:
        """Names the task in warnings."""

    async def run(self, context: TaskContext) -> None:
        """Return soon after `context.token` is set. An error becomes the turn's error."""

    def abort(self, transcript: Transcript) -> None:
        """Have the last word in an aborted turn, even one that was stopped before `run`.

        It is synchronous so that it cannot delay the ending.
        """
