"""What a session needs from a store."""

from collections.abc import Sequence
from typing import Protocol

from ..protocol.records import Record


class ThreadLog(Protocol):
    """The one writer of a thread. `sync` may run while `append` does."""

    async def append(self, records: Sequence[Record]) -> None:
        """Return once a reader would see the records.

        After an error, the next call starts with the same records, and each must be kept once.
        """

    async def sync(self) -> None:
        """Make what was appended survive a power cut. Called after each turn."""

    async def aclose(self) -> None:
        """Free the thread for another writer, even if cancelled."""


class Store(Protocol):
    async def create(self, thread_id: str) -> ThreadLog:
        """Begin a new thread."""

    async def resume(self, thread_id: str) -> tuple[ThreadLog, list[Record]]:
        """Become a thread's writer. Raises `ThreadNotFound` or `ThreadBusy`."""

    async def read(self, thread_id: str) -> list[Record]:
        """A thread's records so far, even while it has a writer. Raises `ThreadNotFound`."""
