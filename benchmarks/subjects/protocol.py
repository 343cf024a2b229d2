"""What an adapter provides."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

import attrs

MODEL = "scripted"
API_KEY = "unused"


@attrs.frozen
class Heard:
    """What a library told its caller during one turn."""

    deltas: list[str] = attrs.field(factory=list)
    warnings: list[str] = attrs.field(factory=list)
    items_completed: dict[str, bool] = attrs.field(factory=dict)
    """For each item that started, where a protocol has such events."""

    @property
    def text(self) -> str:
        return "".join(self.deltas)


class Conversation[Snapshot](Protocol):
    async def run_turn(self, prompt: str, heard: Heard) -> None:
        """Read every event, until the library says that the turn is over. Raise if it failed."""

    def interrupt(self) -> None:
        """Ask the running turn to stop, without waiting."""

    async def snapshot(self, copies: int) -> Snapshot:
        """The history so far, repeated with new ids, for other conversations to start from."""


class Subject[Snapshot](Protocol):
    """If it is an async context manager too, it is entered first."""

    def __init__(self, base_url: str, folder: Path) -> None:
        """`folder` is for whatever the library writes."""

    def open_conversation(
        self, tool: str, snapshot: Snapshot | None
    ) -> AbstractAsyncContextManager[Conversation[Snapshot]]:
        """A new conversation in which the model has this one tool."""
