"""What a driver has seen of a thread, for as long as the store may lack it."""

import attrs

from .. import (
    ErrorEvent,
    Event,
    ItemCompleted,
    ItemStarted,
    ReasoningDelta,
    TextDelta,
    ToolOutputDelta,
    TurnAborted,
    TurnComplete,
    TurnStarted,
    UserMessage,
    WarningEvent,
)


@attrs.define
class Input:
    message: UserMessage
    """Its id is made up, until the worker names it. A steer's stays so."""
    steers: str | None = None
    accepted: bool = False


@attrs.define
class SeenTurn:
    events: list[Event] = attrs.Factory(list)
    """Without the deltas."""
    streamed: dict[str, list[str]] = attrs.Factory(dict)
    unstored: bool = False

    def text_of(self, item_id: str) -> str:
        return "".join(self.streamed.get(item_id, ()))


@attrs.define
class Ledger:
    last_stored_turn: str | None = None
    turns: dict[str, SeenTurn] = attrs.Factory(dict)
    """Those after it."""
    queued: dict[str, str] = attrs.Factory(dict)
    """The kind of each turn that was accepted and has not started."""
    inputs: dict[int, Input] = attrs.Factory(dict)
    """Those that were sent and have not shown up in a turn, by the id of their call."""

    def see(self, event: Event) -> None:
        if isinstance(event, TurnStarted):
            self.turns[event.turn_id] = SeenTurn()
            self.queued.pop(event.turn_id, None)
        if (turn := self.turns.get(event.turn_id or "")) is None:
            if isinstance(event, ErrorEvent):  # a submission was refused
                self._strike(self._call_with_id(event.submission_id))
        elif isinstance(event, TextDelta | ToolOutputDelta):
            turn.streamed.setdefault(event.item_id, []).append(event.text)
        elif not isinstance(event, ReasoningDelta):
            self._note(turn, event)

    def call_that_sent(self, message: UserMessage, *, accepted_only: bool) -> int | None:
        """Inputs are taken up in order, so among equal texts it is the oldest."""
        if message.from_hook:
            return None
        if (call := self._call_with_id(message.id)) is not None:
            return call
        for call, each in self.inputs.items():
            if each.message.text == message.text and (
                each.steers if each.accepted else not accepted_only
            ):
                return call
        return None

    def _note(self, turn: SeenTurn, event: Event) -> None:
        turn.events.append(event)
        match event:
            case ItemStarted(item=UserMessage() as message):
                self._strike(self.call_that_sent(message, accepted_only=True))
            case ItemCompleted(item=item):
                turn.streamed.pop(item.id, None)
            case WarningEvent(code="store_failing"):
                turn.unstored = True
            case TurnComplete() | TurnAborted() if not turn.unstored:
                self.last_stored_turn = event.turn_id
                for turn_id in list(self.turns):  # a store writes in order
                    if self.turns.pop(turn_id) is turn:
                        break

    def _call_with_id(self, message_id: str | None) -> int | None:
        calls = (call for call, each in self.inputs.items() if each.message.id == message_id)
        return next(calls, None)

    def _strike(self, call: int | None) -> None:
        if call is not None:
            del self.inputs[call]
