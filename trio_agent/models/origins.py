"""Reasoning and sealed summaries suit only the server that made them, so they get a label.

The label leads the item's opaque content, where every store keeps it.
"""

import re
from collections.abc import Sequence
from typing import Literal
from urllib.parse import quote

import attrs

from ..protocol.items import Compaction, Item, Notice, Reasoning, ToolCall, ToolOutput
from .base import ItemDone, ModelEvent, OnEvent, Warned
from .encoding import as_function_call
from .snapshot import Cursor, Snapshot

SUMMARY_MISSING = Notice(
    kind="summary_missing",
    text=(
        "<summary_missing>\nAnother model summarised the earlier conversation in a form that you "
        "cannot read. Check what was already done before you go on.\n</summary_missing>"
    ),
)
_LABELS = re.compile(r"(?:(?:provider|fallback)=[^;]*;)+")


def unlabelled(content: str | None) -> str:
    return content.removeprefix(_labels_of(content)) if content else ""


def _labels_of(content: str) -> str:
    return found[0] if (found := _LABELS.match(content)) else ""


class MissingSummary:
    """Says once in a turn that the model goes without the summary."""

    def __init__(self) -> None:
        self._turn_id: str | None = None

    def warn(self, turn_id: str, model: str | None, on_event: OnEvent) -> None:
        if turn_id != self._turn_id:
            self._turn_id = turn_id
            on_event(
                Warned(
                    f"{model} cannot read the summary of the earlier conversation, which another "
                    "server sealed. It gets the rest of the thread."
                )
            )


@attrs.frozen
class Origin:
    kind: Literal["provider", "fallback"]
    name: str
    is_default: bool
    """Whether items with no label of this kind count as its own."""

    @property
    def _label(self) -> str:
        return f"{self.kind}={quote(self.name, errors='replace')};"

    def made(self, item: Reasoning | Compaction) -> bool:
        labels = re.findall(rf"{self.kind}=[^;]*;", _labels_of(item.encrypted_content or ""))
        return labels[0] == self._label if labels else self.is_default

    def labelled(self, event: ModelEvent) -> ModelEvent:
        if isinstance(event, ItemDone) and isinstance(item := event.item, Reasoning | Compaction):
            content = item.encrypted_content or ""
            if content or (isinstance(item, Reasoning) and item.content):
                return ItemDone(attrs.evolve(item, encrypted_content=self._label + content))
        return event

    def as_made(self, item: Reasoning | Compaction) -> Item:
        content = (item.encrypted_content or "").replace(self._label, "", 1)
        if isinstance(item, Reasoning):
            return attrs.evolve(item, encrypted_content=content or None)
        return Compaction(encrypted_content=content)


class View:
    """A thread as one origin can take it. Each item is looked at once."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._start_afresh(freeform=False)

    def _start_afresh(self, freeform: bool) -> None:
        self._freeform = freeform
        self._cursor = Cursor()
        self._log: list[Item] = []
        self.foreign_summary: Compaction | None = None

    async def of(self, items: Sequence[Item], *, freeform: bool) -> Snapshot:
        if freeform != self._freeform or not self._cursor.is_in(items):
            self._start_afresh(freeform)
        await self._cursor.advance(items, self._take)
        return Snapshot(self._log)

    def _take(self, items: Sequence[Item]) -> None:
        for item in items:
            match item:
                case Reasoning() | Compaction() if self._origin.made(item):
                    self._log.append(self._origin.as_made(item))
                case Reasoning():
                    pass
                case Compaction():
                    self.foreign_summary = item
                    self._log.append(SUMMARY_MISSING)
                case ToolCall(freeform=True) if not self._freeform:
                    self._log.append(as_function_call(item))
                case ToolOutput(freeform=True) if not self._freeform:
                    self._log.append(attrs.evolve(item, freeform=False))
                case _:
                    self._log.append(item)
