"""A thread's records as Codex's turns."""

from collections.abc import Sequence
from contextlib import suppress

import attrs

from ... import (
    AgentMessage,
    Compacted,
    Record,
    RolledBack,
    ToolCall,
    ToolOutput,
    TurnAborted,
    TurnComplete,
    TurnStarted,
    Usage,
    UserMessage,
)
from ...protocol.citations import split_citations
from ...protocol.records import TokensUsed
from ...tools.arguments import patch_in
from ..rpc import Json
from . import items
from .calls import call_completed, call_started
from .changes import as_written, change_item


@attrs.define
class StoredTurn:
    start: TurnStarted
    items: dict[str, Json] = attrs.Factory(dict)
    ending: TurnComplete | TurnAborted | None = None
    compactions: int = 0


class StoredThread:
    """Takes the records one by one. Compacted turns stay, and rolled-back ones go."""

    def __init__(self, thread_id: str, *, with_items: bool) -> None:
        """With items, its memory follows the size of the whole thread."""
        self.id = thread_id
        self._with_items = with_items
        self.turns: dict[str, StoredTurn] = {}
        self.preview = ""
        self.last_usage: tuple[str, Usage] | None = None
        """With its turn's id."""
        self._turn: StoredTurn | None = None

    @property
    def latest(self) -> TurnStarted | None:
        return self._turn.start if self._turn else None

    def take(self, record: Record) -> None:
        if isinstance(record, TurnStarted):
            self._turn = self.turns[record.turn_id] = StoredTurn(record)
        if (turn := self._turn) is None:
            return
        match record:
            case TurnComplete() | TurnAborted():
                turn.ending = record
            case TokensUsed() if record.of_thread:
                self.last_usage = turn.start.turn_id, record.usage
            case RolledBack():
                for dropped in record.dropped:
                    self.turns.pop(dropped, None)
            case _:
                if isinstance(record, UserMessage):
                    self.preview = self.preview or record.text
                if self._with_items:
                    self._take_item(turn, record)

    def as_json(self, live: Sequence[StoredTurn] = (), view: str = "full") -> list[Json]:
        """The store may lag behind the `live` turns. Any other with no ending met a crash."""
        shown, newer = [], {turn.start.turn_id: turn for turn in live}
        for turn in (self.turns | newer).values():
            if turn.start.kind in items.HIDDEN_TURNS:
                continue
            turn_id, ending = turn.start.turn_id, turn.ending
            if ending is None and turn_id not in newer:
                ending = TurnAborted(turn_id=turn_id, reason="interrupted")
            its_items = [
                call_completed(item, None)
                if ending and item.get("status") == "inProgress"
                else item
                for item in turn.items.values()
            ]
            shown.append(items.turn_of(turn_id, ending, _in_view(its_items, view), view))
        return shown

    def _take_item(self, turn: StoredTurn, record: Record) -> None:
        turn_id, cwd = turn.start.turn_id, turn.start.cwd or "/"
        match record:
            case ToolCall():
                self._add(turn, _stored_call(record, cwd, self.id))
            case ToolOutput() if record.call_id in turn.items:
                self._add(turn, call_completed(turn.items[record.call_id], record))
            case Compacted():
                turn.compactions += 1
                self._add(turn, items.compaction(turn_id, turn.compactions))
            case TurnStarted(kind="review"):
                self._add(turn, items.review_entered(turn_id, ""))
            case AgentMessage():
                if turn.start.kind == "review":
                    self._add(turn, items.review_exited(turn_id, record.text))
                shown = {"text": split_citations(record.text)[0]}
                self._add(turn, items.item_of(record, cwd) | shown)
            case _ if isinstance(record, items.Message):
                self._add(turn, items.item_of(record, cwd))

    def _add(self, turn: StoredTurn, item: Json | None) -> None:
        if item is not None:
            turn.items[item["id"]] = item


def _stored_call(call: ToolCall, cwd: str, thread_id: str) -> Json | None:
    if (patch := patch_in(call, cwd)) is None:
        return call_started(call, cwd, thread_id)
    from ...patches import PatchError

    with suppress(PatchError):
        return change_item(call.id, as_written(*patch))
    return None


def _in_view(its_items: list[Json], view: str) -> list[Json]:
    if view == "summary":
        questions = [item for item in its_items if item["type"] == "userMessage"]
        answers = [item for item in its_items if item["type"] == "agentMessage"]
        return questions[:1] + answers[-1:]
    return its_items if view == "full" else []
