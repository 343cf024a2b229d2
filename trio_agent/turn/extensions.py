"""Callbacks at the edges of each turn."""

from collections.abc import Callable

from ..protocol.events import Event, TurnAborted, TurnComplete
from ..protocol.ops import Op, Submission
from .step import Step, TurnContext


class Extension:
    """Override what you need. The methods are synchronous, so none can delay an ending.

    What one raises becomes a warning.
    """

    for_sub_agents = False
    """Whether it is called for the turns of sub-agents too."""

    def submitted(self, thread_id: str, submission: Submission) -> None:
        """In the task that submits it, before it is handled."""

    def turn_started(self, turn: TurnContext) -> None:
        pass

    def step_started(self, step: Step) -> None:
        """Before each request of a regular turn."""

    def event_emitted(self, turn: TurnContext, event: Event) -> None:
        """For each event of a turn, deltas too. What this one raises is only logged."""

    def turn_stopping(self, turn: TurnContext) -> None:
        """An abort has begun."""

    def turn_stopped(self, turn: TurnContext, ending: TurnComplete) -> None:
        """Before the terminal event, also that of a failed turn."""

    def turn_aborted(self, turn: TurnContext, ending: TurnAborted) -> None:
        pass

    def thread_idle(self, submit: Callable[[Op], str]) -> None:
        """After a turn that no other waits behind. `submit` can start the next."""
