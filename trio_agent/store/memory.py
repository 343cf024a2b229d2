"""Threads that last as long as the store object does."""

from collections.abc import Callable, Sequence

import trio

from ..protocol.errors import StoreError, ThreadBusy, ThreadNotFound
from ..protocol.records import Record
from .base import ThreadLog, read_all

RECORDS_PER_SLICE = 1000


class MemoryStore:
    """Uses no file and no OS thread, so it suits trio's virtual clock."""

    def __init__(self) -> None:
        self._threads: dict[str, list[Record]] = {}
        self._open: set[str] = set()

    async def create(self, thread_id: str) -> ThreadLog:
        await trio.lowlevel.checkpoint()
        if thread_id in self._threads:
            raise StoreError(f"Thread {thread_id} exists already.")
        self._threads[thread_id] = []
        return _MemoryLog(self, thread_id)

    async def resume(self, thread_id: str, take: Callable[[Record], None]) -> ThreadLog:
        await trio.lowlevel.checkpoint()
        records = self._find(thread_id)
        if thread_id in self._open:
            raise ThreadBusy(f"Thread {thread_id} is open in another session. Close that first.")
        log = _MemoryLog(self, thread_id)
        try:
            await _hand_over(records, take)
        except BaseException:
            self._open.discard(thread_id)
            raise
        return log

    async def replay(self, thread_id: str, take: Callable[[Record], None]) -> None:
        await trio.lowlevel.checkpoint()
        await _hand_over(self._find(thread_id), take)

    async def read(self, thread_id: str) -> list[Record]:
        return await read_all(self, thread_id)

    def _find(self, thread_id: str) -> list[Record]:
        if thread_id not in self._threads:
            raise ThreadNotFound(f"This MemoryStore has no thread {thread_id}.")
        return self._threads[thread_id]


async def _hand_over(records: list[Record], take: Callable[[Record], None]) -> None:
    for number, record in enumerate(records.copy(), 1):
        take(record)
        if number % RECORDS_PER_SLICE == 0:
            await trio.lowlevel.checkpoint()


class _MemoryLog:
    def __init__(self, store: MemoryStore, thread_id: str) -> None:
        self._store = store
        self._thread_id = thread_id
        store._open.add(thread_id)

    async def append(self, records: Sequence[Record]) -> None:
        await trio.lowlevel.checkpoint()
        self._store._threads[self._thread_id] += records

    async def sync(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        self._store._open.discard(self._thread_id)
        await trio.lowlevel.checkpoint()
