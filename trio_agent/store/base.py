"""What a session needs from a store."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol

from ..protocol.errors import ThreadBusy, ThreadNotFound
from ..protocol.records import Record

THREAD_ID = re.compile(r"[\w-]{1,128}")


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

    async def resume(self, thread_id: str, take: Callable[[Record], None]) -> ThreadLog:
        """Become a thread's writer, and replay it. Raises `ThreadNotFound` or `ThreadBusy`."""

    async def replay(self, thread_id: str, take: Callable[[Record], None]) -> None:
        """Give `take` each record so far, even while the thread has a writer.

        Work in slices, so that a long thread neither fills memory nor holds up other sessions.
        Raises `ThreadNotFound`.
        """


async def read_all(store: Store, thread_id: str) -> list[Record]:
    records: list[Record] = []
    await store.replay(thread_id, records.append)
    return records


def check_thread_id(thread_id: str) -> None:
    if not THREAD_ID.fullmatch(thread_id):
        raise ThreadNotFound(f"{thread_id!r} is not a thread id.")


def busy_error(thread_id: str) -> ThreadBusy:
    return ThreadBusy(
        f"Thread {thread_id} is open in another session. Close that session, or start a new thread."
    )
