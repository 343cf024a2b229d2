"""After a worker's death, bring the store and the driver to the same account. No I/O.

Each has the start of what happened, and either may have more. The store gets the records that
it lacks, the driver gets the events that it lacks, and each open turn ends as interrupted.
"""

from collections.abc import Hashable, Iterable, Iterator

import attrs

from .. import (
    AgentMessage,
    Compacted,
    Event,
    ItemCompleted,
    ItemStarted,
    Notice,
    Record,
    RequestOpened,
    RequestResolved,
    RolledBack,
    ShellCommand,
    TextDelta,
    ToolCall,
    ToolOutput,
    TurnAborted,
    TurnDiff,
    TurnStarted,
    Usage,
    UserMessage,
    WarningEvent,
)
from ..history import HOUSEKEEPING, TURN_ABORTED, History, closing_records
from ..protocol.citations import split_citations
from ..protocol.events import TerminalEvent
from ..protocol.items import VisibleItem
from ..protocol.records import StepEnded, TokensUsed
from .ledger import Ledger, SeenTurn


class Tail:
    """Takes a thread's records, and keeps the turns after one, and the last turn of all."""

    def __init__(self, after_turn: str | None) -> None:
        self.turns: dict[str, list[Record]] = {}
        self.last: list[Record] = []
        self._after_turn = after_turn
        self._keeping = after_turn is None

    def take(self, record: Record) -> None:
        if isinstance(record, TurnStarted):
            self.last = []
            if self._keeping:
                self.turns[record.turn_id] = self.last
            self._keeping |= record.turn_id == self._after_turn
        self.last.append(record)


@attrs.define
class Mended:
    records: list[Record] = attrs.Factory(list)
    events: list[Event] = attrs.Factory(list)
    found: dict[int, str] = attrs.Factory(dict)


def mend(
    ledger: Ledger, stored: Tail, *, model: str, withhold: bool, warning: WarningEvent
) -> Mended:
    """`withhold` keeps rescued input from the model. Each turn that this ends gets `warning`."""
    ledger = attrs.evolve(ledger, inputs=dict(ledger.inputs))
    mended = Mended(found=_strike_stored_inputs(ledger, stored))
    if not stored.turns:
        mended.records += _closing(stored.last, SeenTurn(), [])
    turns = {
        turn_id: _merged(stored.turns.get(turn_id, []), ledger.turns.get(turn_id, SeenTurn()))
        for turn_id in stored.turns | ledger.turns
    }
    for turn_id, kind in ledger.queued.items():
        turns.setdefault(turn_id, [TurnStarted(turn_id=turn_id, kind=kind, model=model)])
    rescued = _place_inputs(ledger, turns, model, withhold)
    for turn_id, records in turns.items():
        seen = ledger.turns.get(turn_id, SeenTurn())
        records += _closing(records, seen, rescued.get(turn_id, []))
        mended.records += records[len(stored.turns.get(turn_id, [])) :]
        if not _has_ended(seen.events):
            *events, ending = _missed_events(turn_id, records, seen)
            said = attrs.evolve(warning, turn_id=turn_id, submission_id=turn_id)
            mended.events += [*events, said, ending]
    return mended


def _strike_stored_inputs(ledger: Ledger, stored: Tail) -> dict[int, str]:
    found = {}
    for turn_id, records in stored.turns.items():
        events = ledger.turns.get(turn_id, SeenTurn()).events
        seen = {each.item.id for each in events if isinstance(each, ItemStarted)}
        for record in records:
            if isinstance(record, UserMessage) and record.id not in seen:
                call = ledger.call_that_sent(record, accepted_only=False)
                if call is not None and not ledger.inputs.pop(call).accepted:
                    found[call] = record.id
    return found


def _place_inputs(
    ledger: Ledger, turns: dict[str, list[Record]], model: str, withhold: bool
) -> dict[str, list[UserMessage]]:
    """Each accepted input goes to its own turn, or else the last open one, or else a new one."""
    placed: dict[str, list[UserMessage]] = {}
    open_turns = [turn_id for turn_id, records in turns.items() if not _has_ended(records)]
    for each in ledger.inputs.values():
        if not each.accepted:
            continue
        if not open_turns:
            open_turns.append(turn_id := each.message.id)
            turns[turn_id] = [TurnStarted(turn_id=turn_id, model=model)]
        own = each.steers or each.message.id
        message = attrs.evolve(each.message, withheld=withhold)
        placed.setdefault(own if own in open_turns else open_turns[-1], []).append(message)
    return placed


def _has_ended(values: Iterable[Record | Event]) -> bool:
    return any(isinstance(each, TerminalEvent) for each in values)


def _merged(stored: list[Record], seen: SeenTurn) -> list[Record]:
    records = list(stored)
    if _has_ended(stored):
        return records
    known = set(map(_identity, stored))
    for record in _records_of(seen):
        if _identity(record) not in known:
            if isinstance(record, AgentMessage | ToolCall) and isinstance(records[-1], ToolOutput):
                records += [] if _fold(records).unanswered_calls else [StepEnded()]
            records.append(record)
    return records


def _records_of(seen: SeenTurn) -> Iterator[Record]:
    unfinished: dict[str, VisibleItem] = {}
    kind = ""
    for event in seen.events:
        match event:
            case TurnStarted(kind=kind):
                yield event
            case RolledBack():
                yield event
            case ItemStarted(item=ToolCall() as call):
                yield call
            case ItemStarted(item=item):
                unfinished[item.id] = item
            case ItemCompleted(item=item, output=output):
                unfinished.pop(item.id, None)
                yield output or item
            case TurnAborted() if kind not in HOUSEKEEPING:
                yield from (TURN_ABORTED, event)
            case _ if isinstance(event, TerminalEvent):
                yield event
    for item in unfinished.values():
        match item:
            case AgentMessage():
                yield attrs.evolve(item, text=seen.text_of(item.id), partial=True)
            case ShellCommand():
                yield attrs.evolve(item, output=seen.text_of(item.id))
            case _:
                yield item


def _fold(turn: list[Record]) -> History:
    history = History(output_chars=1000)
    for record in turn:
        if not isinstance(record, Compacted):  # which refers to earlier turns
            history.apply(record)
    return history


def _closing(turn: list[Record], seen: SeenTurn, rescued: list[UserMessage]) -> list[Record]:
    if not (closing := closing_records(_fold(turn))):
        return []
    *rest, ending = closing
    assert isinstance(ending, TurnAborted)
    texts = [each.text for each in turn if isinstance(each, AgentMessage) and each.text]
    return [
        *(_with_output_so_far(each, seen) for each in rest if isinstance(each, ToolOutput)),
        *rescued,
        *(each for each in rest if not isinstance(each, ToolOutput)),
        attrs.evolve(
            ending,
            last_message=split_citations(texts[-1])[0] if texts else None,
            usage=sum((each.usage for each in turn if isinstance(each, TokensUsed)), Usage()),
            tool_calls=sum(isinstance(each, ToolCall) for each in turn),
        ),
    ]


def _with_output_so_far(output: ToolOutput, seen: SeenTurn) -> ToolOutput:
    text = seen.text_of(output.call_id)
    return attrs.evolve(output, text=f"{output.text} Output so far:\n{text}") if text else output


def _missed_events(turn_id: str, records: list[Record], seen: SeenTurn) -> list[Event]:
    requests = [each.request_id for each in seen.events if isinstance(each, RequestOpened)]
    resolved = [RequestResolved(turn_id=turn_id, request_id=id, answer=None) for id in requests]
    known = set(map(_identity, seen.events))
    events = (*resolved, *_events_of(turn_id, records, seen))
    return [event for event in events if _identity(event) not in known]


def _events_of(turn_id: str, records: list[Record], seen: SeenTurn) -> Iterator[Event]:
    calls = {each.id: each for each in records if isinstance(each, ToolCall)}
    completed = {each.item.id for each in seen.events if isinstance(each, ItemCompleted)}
    for record in records:
        if isinstance(record, ToolCall):
            yield ItemStarted(turn_id=turn_id, item=record)
        elif isinstance(record, ToolOutput):
            yield ItemCompleted(turn_id=turn_id, item=calls[record.call_id], output=record)
        elif isinstance(record, AgentMessage) and record.id not in completed:
            text, shown = split_citations(record.text)[0], seen.text_of(record.id)
            yield ItemStarted(turn_id=turn_id, item=attrs.evolve(record, text="", partial=False))
            if text.startswith(shown) and text != shown:
                yield TextDelta(turn_id=turn_id, item_id=record.id, text=text[len(shown) :])
            yield ItemCompleted(turn_id=turn_id, item=attrs.evolve(record, text=text))
        elif isinstance(record, VisibleItem):
            yield ItemStarted(turn_id=turn_id, item=record)
            yield ItemCompleted(turn_id=turn_id, item=record)
        elif isinstance(record, TurnStarted | Compacted | RolledBack | TurnDiff | TerminalEvent):
            yield record
            if isinstance(record, TerminalEvent):
                return


def _identity(value: Record | Event) -> Hashable:
    """What tells it from the other records, or events, of its turn."""
    match value:
        case ItemStarted(item=item) | ItemCompleted(item=item):
            return value.type, item.id
        case RequestResolved(request_id=name) | ToolOutput(call_id=name) | Notice(kind=name):
            return value.type, name
    return value.type, getattr(value, "id", None)
