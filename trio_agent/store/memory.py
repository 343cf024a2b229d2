"""Threads that last as long as the store object does."""

import time
from collections.abc import Callable, Sequence

import attrs
import trio

from ..protocol.errors import StoreError, ThreadNotFound
from ..protocol.events import TurnStarted
from ..protocol.items import UserMessage
from ..protocol.records import Record
from .base import ThreadLog, busy_error, read_all
from .catalog import SUBAGENT_MARK, ThreadInfo, archived_error, clean_name, page

RECORDS_PER_SLICE = 1000


class MemoryStore:
    """Uses no file and no OS thread, so it suits trio's virtual clock."""

    def __init__(self) -> None:
        self._threads: dict[str, _Thread] = {}
        """In the order of their last activity, which a clock can be too coarse to tell."""

    async def create(self, thread_id: str) -> ThreadLog:
        await trio.lowlevel.checkpoint()
        if thread_id in self._threads:
            raise StoreError(f"Thread {thread_id} exists already.")
        now = time.time()
        thread = self._threads[thread_id] = _Thread(thread_id, now, now)
        return _MemoryLog(self, thread)

    async def resume(self, thread_id: str, take: Callable[[Record], None]) -> ThreadLog:
        thread = await self._find(thread_id)
        thread.check_closed()
        if thread.archived:
            raise archived_error(thread_id)
        log = _MemoryLog(self, thread)
        try:
            await thread.replay(take)
        except BaseException:
            thread.is_open = False
            raise
        return log

    async def replay(self, thread_id: str, take: Callable[[Record], None]) -> None:
        await (await self._find(thread_id)).replay(take)

    async def read(self, thread_id: str) -> list[Record]:
        return await read_all(self, thread_id)

    async def archive(self, thread_id: str) -> None:
        thread = await self._find(thread_id)
        thread.check_closed()
        thread.archived = True

    async def unarchive(self, thread_id: str) -> None:
        (await self._find(thread_id)).archived = False

    async def rename(self, thread_id: str, name: str | None) -> None:
        (await self._find(thread_id)).name = clean_name(name)

    async def delete(self, thread_id: str) -> None:
        (await self._find(thread_id)).check_closed()
        del self._threads[thread_id]

    async def thread_info(self, thread_id: str) -> ThreadInfo:
        return (await self._find(thread_id)).describe()

    async def list(
        self, *, limit: int = 50, offset: int = 0, archived: bool = False, subagents: bool = False
    ) -> list[ThreadInfo]:
        await trio.lowlevel.checkpoint()
        threads = [
            each
            for each in reversed(self._threads.values())
            if each.archived == archived and (subagents or not each.is_subagent)
        ]
        return [thread.describe() for thread in threads[page(limit, offset)]]

    async def _find(self, thread_id: str) -> _Thread:
        await trio.lowlevel.checkpoint()
        if thread_id not in self._threads:
            raise ThreadNotFound(f"This MemoryStore has no thread {thread_id}.")
        return self._threads[thread_id]

    def _touch(self, thread: _Thread) -> None:
        thread.updated_at = time.time()
        self._threads[thread.id] = self._threads.pop(thread.id)


@attrs.define
class _Thread:
    id: str
    created_at: float
    updated_at: float
    records: list[Record] = attrs.Factory(list)
    is_open: bool = False
    archived: bool = False
    name: str | None = None

    @property
    def is_subagent(self) -> bool:
        return any(first.type == SUBAGENT_MARK for first in self.records[:1])

    def check_closed(self) -> None:
        if self.is_open:
            raise busy_error(self.id)

    async def replay(self, take: Callable[[Record], None]) -> None:
        for number, record in enumerate(self.records.copy(), 1):
            take(record)
            if number % RECORDS_PER_SLICE == 0:
                await trio.lowlevel.checkpoint()

    def describe(self) -> ThreadInfo:
        text = next((each.text for each in self.records if isinstance(each, UserMessage)), "")
        turn = next((each for each in self.records if isinstance(each, TurnStarted)), None)
        return ThreadInfo(
            self.id, self.created_at, self.updated_at, text, turn.cwd if turn else None, self.name
        )


class _MemoryLog:
    def __init__(self, store: MemoryStore, thread: _Thread) -> None:
        self._store = store
        self._thread = thread
        thread.is_open = True

    async def append(self, records: Sequence[Record]) -> None:
        await trio.lowlevel.checkpoint()
        self._thread.records += records
        self._store._touch(self._thread)

    async def sync(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        self._thread.is_open = False
        await trio.lowlevel.checkpoint()
