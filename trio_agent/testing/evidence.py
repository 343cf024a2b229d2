"""What can be seen of a session from outside, gathered as it happens."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

import attrs
import trio

from nurseries import Subscription

from .. import AgentEvent, Event, Item, ItemCompleted, TurnResult, WarningEvent
from ..protocol.events import TerminalEvent


@attrs.frozen
class Stop:
    """A request to stop some turns. It counts unless its submission was refused."""

    at: float
    turn_ids: frozenset[str]
    submission_id: str | None = None


@attrs.define
class Evidence:
    grace: float
    events: list[Event] = attrs.Factory(list)
    turns: dict[str, list[Event]] = attrs.Factory(lambda: defaultdict(list))
    """Each turn's events. A turn that was handed out is here even if it has none."""
    ended_at: dict[str, float] = attrs.Factory(dict)
    stops: list[Stop] = attrs.Factory(list)
    submitted_inputs: list[str] = attrs.Factory(list)
    """The ids of `UserInput` submissions, in order."""
    submitted_mail: list[str] = attrs.Factory(list)
    mail: set[str] = attrs.Factory(set)
    """The ids of the mail that the stored thread has, delivered or not."""
    accepted_texts: Counter[str] = attrs.Factory(Counter)
    returned_calls: set[str] = attrs.Factory(set)
    """The calls whose tool returned a result in time."""
    prompt_problems: list[str] = attrs.Factory(list)
    at_work: dict[object, tuple[str, str]] = attrs.Factory(dict)
    """The turn and the name of each stream, call and task that is running now."""
    outlived: list[tuple[str, str]] = attrs.Factory(list)
    """What was in `at_work` at its turn's terminal event."""
    unstored_turns: list[str] = attrs.Factory(list)
    history: tuple[Item, ...] = ()
    all_items: tuple[Item, ...] = ()
    """With those that a compaction or a rollback has left to the store."""
    stored_history: tuple[Item, ...] = ()
    next_turn: TurnResult | None = None
    sub_agents: dict[str, Evidence] = attrs.Factory(dict)
    """That of each sub-agent, by its thread's id."""
    source: Subscription[Event] | None = None

    def catch_up(self) -> None:
        """Take in the events so far, without a checkpoint."""
        with suppress(trio.WouldBlock, trio.EndOfChannel):
            while self.source is not None:
                self._add(self.source.receive_nowait())

    def stop_now(self, turn_ids: Iterable[str] | None = None) -> Stop:
        """A stop for these turns, or for every one that exists."""
        self.catch_up()
        chosen = [*self.turns, *self.submitted_inputs] if turn_ids is None else turn_ids
        return Stop(trio.current_time(), frozenset(chosen).difference(self.ended_at))

    def stop_everyone(self) -> None:
        self.catch_up()
        for each in (self, *self.sub_agents.values()):
            each.stops.append(each.stop_now())

    def about(self, turn_id: str) -> Evidence:
        self.catch_up()
        return next((each for each in self.sub_agents.values() if turn_id in each.turns), self)

    def is_closed(self, turn_id: str, call_id: str) -> bool:
        self.catch_up()
        events = self.turns[turn_id]
        return any(isinstance(each, ItemCompleted) and each.item.id == call_id for each in events)

    def warnings(self, turn_id: str | None, code: str) -> list[str]:
        """With no turn, the session's own."""
        events = self.events if turn_id is None else self.turns[turn_id]
        return [
            event.message
            for event in events
            if isinstance(event, WarningEvent) and (event.turn_id, event.code) == (turn_id, code)
        ]

    def _add(self, event: Event) -> None:
        self.events.append(event)
        if isinstance(event, AgentEvent):
            new = Evidence(self.grace, at_work=self.at_work)
            self.sub_agents.setdefault(event.thread_id, new)._add(event.event)
        if event.turn_id is not None:
            self.turns[event.turn_id].append(event)
        if isinstance(event, TerminalEvent):
            self.ended_at.setdefault(event.turn_id, trio.current_time())
            self.outlived += (each for each in self.at_work.values() if each[0] == event.turn_id)
