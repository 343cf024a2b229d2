"""What each event of one response does to the turn."""

from collections.abc import Callable
from typing import assert_never

from ..history import History
from ..models import (
    Completed,
    ItemAdded,
    ItemDone,
    ModelEvent,
    RateLimitsReported,
    ReasoningChunk,
    ReasoningCounted,
    TextChunk,
    UsageReported,
    Warned,
)
from ..protocol.events import RateLimitsUpdated, RawResponseCompleted, ReasoningDelta, TokenCount
from ..protocol.items import AgentMessage, Compaction, Reasoning, ToolCall
from ..protocol.text import well_formed
from .transcript import Draft, Streamed, Transcript

_A_MESSAGE = AgentMessage(id="", text="")
_SOME_REASONING = Reasoning(id="")


class Response:
    def __init__(
        self, transcript: Transcript, history: History, start_call: Callable[[ToolCall], None]
    ) -> None:
        self._transcript = transcript
        self._history = history
        self._start_call = start_call
        self._drafts: dict[tuple[type, str], Draft] = {}
        self._earlier_messages = transcript.messages
        self.completed = False
        self.needs_follow_up = False
        self.reasoning_counted = False

    def on_event(self, event: ModelEvent) -> None:
        if isinstance(event, TextChunk):  # by far the most common
            self._transcript.stream_text(self._draft(_A_MESSAGE, event.item_id), event.text)
            return
        transcript = self._transcript
        turn_id = transcript.turn_id
        match event:
            case ReasoningChunk():
                draft = self._draft(_SOME_REASONING, event.item_id)
                delta = ReasoningDelta(
                    turn_id=turn_id,
                    item_id=draft.item.id,
                    text=well_formed(event.text),
                    part=event.part,
                    index=event.index,
                )
                transcript.stream_reasoning(draft, delta)
            case ItemAdded(item):
                if (key := (type(item), item.id)) not in self._drafts:
                    self._drafts[key] = transcript.begin(item)
            case ItemDone(item):
                if not isinstance(item, Compaction):  # which nobody asked for
                    self._on_item_done(item)
            case RateLimitsReported(limits):
                transcript.emit(RateLimitsUpdated(turn_id=turn_id, limits=limits))
            case UsageReported(usage):
                transcript.add_usage(usage)
                transcript.emit(TokenCount(turn_id=turn_id, last=usage, total=self._history.usage))
            case ReasoningCounted():
                self.reasoning_counted = True
            case Warned(message):
                transcript.warn(message)
            case Completed(response_id, end_turn):
                for draft in self._drafts.values():
                    transcript.finish(draft)
                self.completed = True
                self.needs_follow_up |= not end_turn
                if not self.needs_follow_up and transcript.messages == self._earlier_messages:
                    transcript.warn("The model's last response has no text.")
                transcript.emit(RawResponseCompleted(turn_id=turn_id, response_id=response_id))
            case _:
                assert_never(event)

    def _on_item_done(self, item: Streamed | ToolCall) -> None:
        if isinstance(item, ToolCall):
            self.needs_follow_up = True
            self._start_call(item)
            return
        self._transcript.finish(self._drafts.pop(self._key_of(item, item.id)), item)

    def _draft(self, like: Streamed, item_id: str) -> Draft:
        return self._drafts.get((type(like), item_id)) or self._drafts[self._key_of(like, item_id)]

    def _key_of(self, like: Streamed, item_id: str) -> tuple[type, str]:
        """The open item that the server means, even if it skipped `added` or changed the id."""
        key = type(like), item_id
        if key not in self._drafts:
            key = next((each for each in reversed(self._drafts) if each[0] is key[0]), key)
        if key not in self._drafts:
            self._drafts[key] = self._transcript.begin(like)
        return key
