"""A store that breaks on request."""

import errno
import os
from collections.abc import Callable, Sequence

import attrs
import trio

from ..protocol.abilities import offers
from ..protocol.errors import StoreError
from ..protocol.records import Record
from ..store import MemoryStore, Store, ThreadCatalog, ThreadEditor, ThreadInfo, ThreadLog, read_all


class FaultyStore:
    """Passes everything on to `store`, until `fail` or `hang`. Each write takes `delay` seconds."""

    def __init__(self, store: Store | None = None, *, delay: float = 0) -> None:
        self._store = store or MemoryStore()
        self._delay = delay
        self._failing = False
        self._healed: trio.Event | None = None

    def fail(self) -> None:
        """Refuse each write from now on, as a full disk does."""
        self._failing = True

    def hang(self) -> None:
        """Hold each write from now on."""
        if self._healed is None:
            self._healed = trio.Event()

    def heal(self) -> None:
        if self._healed is not None:
            self._healed.set()
        self._failing, self._healed = False, None

    async def create(self, thread_id: str) -> ThreadLog:
        return _FaultyLog(self, await self._store.create(thread_id))

    async def resume(self, thread_id: str, take: Callable[[Record], None]) -> ThreadLog:
        return _FaultyLog(self, await self._store.resume(thread_id, take))

    async def replay(self, thread_id: str, take: Callable[[Record], None]) -> None:
        await self._store.replay(thread_id, take)

    async def read(self, thread_id: str) -> list[Record]:
        return await read_all(self, thread_id)

    async def archive(self, thread_id: str) -> None:
        await self._catalog().archive(thread_id)

    async def unarchive(self, thread_id: str) -> None:
        await self._catalog().unarchive(thread_id)

    async def rename(self, thread_id: str, name: str | None) -> None:
        await self._editor().rename(thread_id, name)

    async def delete(self, thread_id: str) -> None:
        await self._editor().delete(thread_id)

    async def list(
        self, *, limit: int = 50, offset: int = 0, archived: bool = False, **more: bool
    ) -> list[ThreadInfo]:
        return await self._catalog().list(limit=limit, offset=offset, archived=archived, **more)

    def _catalog(self) -> ThreadCatalog:
        if not offers(self._store, ThreadCatalog):
            raise StoreError(f"{type(self._store).__name__} cannot list or archive threads.")
        return self._store

    def _editor(self) -> ThreadEditor:
        if not offers(self._store, ThreadEditor):
            raise StoreError(f"{type(self._store).__name__} cannot rename or delete threads.")
        return self._store

    async def _before_a_write(self) -> None:
        if self._delay:
            await trio.sleep(self._delay)
        if self._healed is not None:
            await self._healed.wait()
        if self._failing:
            await trio.lowlevel.checkpoint()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@attrs.frozen
class _FaultyLog:
    _store: FaultyStore
    _log: ThreadLog

    async def append(self, records: Sequence[Record]) -> None:
        await self._store._before_a_write()
        await self._log.append(records)

    async def sync(self) -> None:
        await self._log.sync()

    async def aclose(self) -> None:
        await self._log.aclose()
