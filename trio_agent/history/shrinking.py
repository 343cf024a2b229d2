"""What survives a compaction, and how a thread that is too long to summarise is cut."""

from collections.abc import Collection, Sequence

import attrs

from ..protocol.items import (
    AgentMessage,
    Compaction,
    Item,
    Mail,
    Notice,
    Reasoning,
    ToolCall,
    ToolOutput,
    UserMessage,
)
from ..protocol.text import shorten
from .history import without_images
from .repair import TURN_ABORTED
from .tokens import estimate

SUMMARY = "summary"
SESSION_CONTEXT = "session_context"
"""The kind of notice that the SessionStart hooks give."""
_GO_WITH_THE_REQUEST = ("skill", "plugin")
_STUB_CHARS = 300


def choose_kept(
    items: Sequence[Item], turn_id: str, budget: int, context_kinds: Collection[str]
) -> tuple[int, ...]:
    """The places of the items that stay, in their new order.

    The turn's own request and the latest one stay whatever their size, and other requests,
    newest first, as far as `budget` goes. So does the marker of the latest interrupt.
    """
    requests = [
        n
        for n, item in enumerate(items)
        if (isinstance(item, UserMessage) and not (item.withheld or item.from_hook))
        or (isinstance(item, Mail) and item.kind == "task")
    ]
    own = [n for n in requests if getattr(items[n], "id", None) == turn_id]
    kept = {*own, *requests[-1:]}
    for n in reversed(range(len(items))):  # and what the model has not answered yet
        if isinstance(item := items[n], AgentMessage | ToolOutput) or not own or n < own[0]:
            break
        if isinstance(item, Mail) or (isinstance(item, UserMessage) and not item.withheld):
            kept.add(n)
    for n in reversed(requests):
        if n not in kept:
            if (budget := budget - estimate(without_images(items[n]))) < 0:
                break
            kept.add(n)
    latest = {item.kind: n for n, item in enumerate(items) if isinstance(item, Notice)}
    if (marker := latest.get(TURN_ABORTED.kind, -1)) > min([*kept, *requests[-2:]], default=0):
        kept.add(marker)
    for start in own:
        notices = ((n, items[n]) for n in range(start, len(items)))
        kept |= {
            n
            for n, item in notices
            if isinstance(item, Notice) and item.kind in _GO_WITH_THE_REQUEST
        }
    context = sorted(latest[kind] for kind in (*context_kinds, SESSION_CONTEXT) if kind in latest)
    last = requests[-1] if requests else len(items)
    return (*sorted(n for n in kept if n < last), *context, *sorted(n for n in kept if n >= last))


def cut_to(prompt: Sequence[Item], budget: int) -> tuple[Item, ...]:
    """Shorten the oldest outputs, then drop the oldest steps, but never an earlier summary."""
    items = list(prompt)
    excess = sum(map(estimate, items)) - budget
    for n, item in enumerate(items):
        if excess > 0 and isinstance(item, ToolOutput):
            items[n] = attrs.evolve(item, text=shorten(item.text, _STUB_CHARS), images=())
            excess -= estimate(item) - estimate(items[n])
    summaries, start, open_calls = [], 0, 0
    for n, item in enumerate(items):
        if excess <= 0 and not open_calls and not (n and isinstance(items[n - 1], Reasoning)):
            break
        open_calls += isinstance(item, ToolCall) - isinstance(item, ToolOutput)
        if isinstance(item, Compaction) or (isinstance(item, Notice) and item.kind == SUMMARY):
            summaries.append(item)
        else:
            excess -= estimate(item)
        start = n + 1
    if start == len(items) and items and isinstance(last := items[-1], AgentMessage | UserMessage):
        return (*summaries, UserMessage(id="", text=shorten(last.text, max(budget, _STUB_CHARS))))
    return (*summaries, *items[start:])
