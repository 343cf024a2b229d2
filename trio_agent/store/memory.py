"""Threads that last as long as the store object does."""

from collections.abc import Sequence

import trio

from ..protocol.errors import StoreError, ThreadBusy, ThreadNotFound
from ..protocol.records import Record
from .base import ThreadLog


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

    async def resume(self, thread_id: str) -> tuple[ThreadLog, list[Record]]:
        records = await self.read(thread_id)
        if thread_id in self._open:
            raise ThreadBusy(f"Thread {thread_id} is open in another session. Close that first.")
        return _MemoryLog(self, thread_id), records

    async def read(self, thread_id: str) -> list[Record]:
        await trio.lowlevel.checkpoint()
        if thread_id not in self._threads:
            raise ThreadNotFound(f"This MemoryStore has no thread {thread_id}.")
        return list(self._threads[thread_id])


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
