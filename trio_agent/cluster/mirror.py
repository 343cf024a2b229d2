"""A remote session, as its driver knows it. No I/O."""

import logging
from collections import defaultdict
from typing import Any

import attrs

from nurseries import Broadcast

from .. import (
    AgentEvent,
    AgentStatusChanged,
    ErrorEvent,
    Event,
    Item,
    Limits,
    RealtimeClosed,
    RealtimeConversationStart,
    RefreshConfig,
    ShutdownComplete,
    WarningEvent,
)
from ..protocol.errors import explain
from ..protocol.events import TerminalEvent, merge_deltas
from .errors import WorkerLost
from .ledger import Ledger
from .mending import Tail, mend
from .turns import TurnMirror

logger = logging.getLogger("trio_agent")


class SessionMirror:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.bus = Broadcast[Event](limit=limits.unread_events, merge=merge_deltas)
        self.history: list[Item] = []
        self.state: dict[str, Any] = {}
        """The session's other attributes, by name."""
        self.ledger = Ledger()
        self.closing = False
        self.failure: Exception | None = None
        self._turns: dict[str, TurnMirror] = {}
        self._changes: dict[str | None, dict[str, Any]] = {}
        """By the submission that made them, which may yet be refused."""
        self._conversations: list[str] = []
        self._open_agents: dict[tuple[str, str], Ledger] = defaultdict(Ledger)

    @property
    def changed_arguments(self) -> dict[str, Any]:
        """Those of `open_session` that the next worker must have in place of the first."""
        changed = {name: value for each in self._changes.values() for name, value in each.items()}
        return changed | {"settings": self.state["settings"]}

    def note_call(self, method: str, arguments: tuple[object, ...], value: Any) -> None:
        """Of one that has succeeded, keep what a move must carry on or end."""
        match method, *arguments:
            case "set_tools", tools:
                self._changes[None] = {"tools": tools}
            case "submit", RefreshConfig() as op:
                given = attrs.asdict(op, recurse=False, filter=lambda _, each: each is not None)
                self._changes[value] = given
            case "submit", RealtimeConversationStart():
                self._conversations.append(value)

    def expect_turn(self, turn_id: str, kind: str, *, has_output: bool) -> TurnMirror:
        self.ledger.queued[turn_id] = kind
        turn = TurnMirror(turn_id, has_output=has_output, unread_events=self.limits.unread_events)
        self._turns[turn_id] = turn
        return turn

    def publish(self, event: Event, packed_result: bytes | None = None) -> None:
        self.ledger.see(event)
        if (turn := self._turns.get(event.turn_id or "")) is not None:
            turn.take(event, packed_result)
        match event:
            case WarningEvent():
                logger.warning("%s", event.message)
            case AgentEvent():
                self._open_agents[event.agent, event.thread_id].see(event.event)
            case AgentStatusChanged(status="closed"):
                self._open_agents.pop((event.agent, event.thread_id), None)
            case AgentStatusChanged():
                self._open_agents.setdefault((event.agent, event.thread_id), Ledger())
            case ErrorEvent(submission_id=str(over)) | RealtimeClosed(submission_id=str(over)):
                self._changes.pop(over, None)
                self._conversations = [each for each in self._conversations if each != over]
            case _ if isinstance(event, TerminalEvent):
                self._turns.pop(event.turn_id, None)
        self.bus.publish(event)
        if isinstance(event, ShutdownComplete):
            self.closing = True
            self.bus.close()

    def end_what_cannot_move(self) -> None:
        """Publish the endings that a dead worker's conversation and sub-agents owe."""
        for each in self._conversations:
            error = WorkerLost("The worker died during this conversation.")
            self.publish(RealtimeClosed(submission_id=each, reason="failed", error=error))
        died = WarningEvent(message="The worker died during this turn.")
        for (agent, thread_id), ledger in reversed(list(self._open_agents.items())):
            for event in self._endings(ledger, died):
                self.publish(AgentEvent(agent=agent, thread_id=thread_id, event=event))
            self.publish(AgentStatusChanged(agent=agent, thread_id=thread_id, status="closed"))

    def lose(self, cause: Exception) -> None:
        """No worker will have the session again, and its turns still get their endings."""
        message = f"The session is lost, and its end may not be stored: {explain(cause)}"
        endings = self._endings(self.ledger, WarningEvent(message=message, code="store_failing"))
        self.state["active_turn"] = None
        self.end_what_cannot_move()
        for event in (*endings, ShutdownComplete()):
            self.publish(event)

    def _endings(self, ledger: Ledger, warning: WarningEvent) -> list[Event]:
        model = self.state["settings"].model
        return mend(ledger, Tail(None), model=model, withhold=False, warning=warning).events
