"""A thread's records as Codex's turns."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import attrs
import orjson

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
from ..rpc import Json, encode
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
    """Takes the records one by one. Compacted turns stay, and rolled-back ones go.

    Each turn is made ready as the next begins, so that this work too is done in the store's slices.
    """

    def __init__(self, thread_id: str, view: str, *, whole: bool) -> None:
        """With items in `view`, its memory follows the size of the whole thread.

        Turns that go `whole` into one reply are kept encoded.
        """
        self.id = thread_id
        self._view = view
        self._whole = whole
        self._ready: dict[str, Json | orjson.Fragment] = {}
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
            if self._turn is not None:
                self._make_ready(self._turn)
            self._ready.pop(record.turn_id, None)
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
                if self._view != "notLoaded":
                    self._take_item(turn, record)

    def as_json(self, live: Sequence[StoredTurn] = ()) -> list[Any]:
        """The store may lag behind the `live` turns."""
        newer = {turn.start.turn_id: turn for turn in live}
        ready = self._ready | {key: self._shown(turn, live=True) for key, turn in newer.items()}
        return [
            ready.get(turn_id) or self._shown(turn)
            for turn_id, turn in (self.turns | newer).items()
            if turn.start.kind not in items.HIDDEN_TURNS
        ]

    def _make_ready(self, turn: StoredTurn) -> None:
        shown = self._shown(turn)
        self._ready[turn.start.turn_id] = orjson.Fragment(encode(shown)) if self._whole else shown
        turn.items.clear()

    def _shown(self, turn: StoredTurn, *, live: bool = False) -> Json:
        """One that has no ending and is not live met a crash."""
        turn_id, ending = turn.start.turn_id, turn.ending
        if ending is None and not live:
            ending = TurnAborted(turn_id=turn_id, reason="interrupted")
        its_items = [
            call_completed(item, None) if ending and item.get("status") == "inProgress" else item
            for item in turn.items.values()
        ]
        return items.turn_of(turn_id, ending, _in_view(its_items, self._view), self._view)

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
