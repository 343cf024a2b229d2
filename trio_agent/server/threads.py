"""The threads that are loaded, and the way to those that are stored."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

import attrs
import trio

from .. import FileStore, Settings, Store, ThreadCatalog, ThreadInfo, Tool, TurnStarted
from ..protocol.abilities import offers
from ..store.catalog import ThreadEditor, ThreadFinder
from .audience import Audience
from .client import Client
from .rpc import Json, RpcError
from .setup import Choices, Prepare, ThreadSetup
from .thread import EphemeralStore, LoadedThread, Outfit
from .wire.stored import StoredThread, StoredTurn

MAX_LOADED = 10_000
IDLE_SECONDS = 300
"""How long a thread that nobody follows stays loaded, for its client to come back."""
SWEEP_SECONDS = 60
MAX_LISTS_KEPT = 8
SPARE_THREADS = 8
"""Asked of the store beyond those needed, since some may not be wanted."""
MAX_FIRST_PAGE = 2048


class Library(Store, ThreadCatalog, ThreadEditor, Protocol):
    """A store that can also list, name and delete its threads."""


class Threads:
    def __init__(
        self,
        nursery: trio.Nursery,
        store: Library,
        prepare: Prepare,
        cwd: Path,
        announce: Callable[[str, Json], None],
    ) -> None:
        self.store = store
        self.cwd = cwd
        self.loaded: dict[str, LoadedThread] = {}
        self.being_paged: dict[tuple[str | None, ...], list[Json]] = {}
        """Lists with pages still to come, oldest first. A key starts with the thread's id."""
        self._nursery = nursery
        self._prepare = prepare
        self._announce = announce
        self._request_ids = itertools.count()
        self._open: set[LoadedThread] = set()
        """Also those whose opening has not returned yet."""

    def get(self, thread_id: str) -> LoadedThread:
        if thread_id not in self.loaded:
            raise RpcError(f"thread not found: {thread_id}. If it is stored, resume it first.")
        return self.loaded[thread_id]

    def root_of(self, thread_id: str) -> LoadedThread | None:
        """The loaded thread that has this one as an open sub-agent."""
        return next(
            (each for each in self.loaded.values() if thread_id in each.feed.children), None
        )

    def store_of(self, thread_id: str) -> Store:
        thread = self.loaded.get(thread_id) or self.root_of(thread_id)
        return thread.store if thread else self.store

    async def setup_for(self, choices: Choices | None = None) -> ThreadSetup:
        chosen = choices or Choices(cwd=self.cwd)
        return await trio.to_thread.run_sync(self._prepare, chosen, abandon_on_cancel=True)

    async def outfit_for(self, choices: Choices, changes: Settings) -> Outfit:
        def make() -> Outfit:
            setup = self._prepare(choices)
            kept = choices
            if (provider := setup.settings.provider) is not None:  # whatever the default becomes
                kept = attrs.evolve(choices, config={**choices.config, "model_provider": provider})
            return Outfit(kept, setup, setup.make_models(), setup.settings.updated(changes))

        return await trio.to_thread.run_sync(make, abandon_on_cancel=True)

    async def load(
        self,
        outfit: Outfit,
        store: Store,
        info: ThreadInfo | None = None,
        tools: Sequence[Tool] = (),
        stored: StoredThread | None = None,
    ) -> LoadedThread:
        """`stored` is filled from the records that the session reads anyway."""
        if len(self._open) >= MAX_LOADED:
            raise RpcError(f"{MAX_LOADED:,} threads are loaded already. Unsubscribe from some.")
        thread = LoadedThread(store, Audience(self._request_ids), info, tools, self._forget)
        self._open.add(thread)
        thread.on_replay = stored.take if stored else None
        try:
            await thread.open(self._nursery, outfit)
        except BaseException:
            self._open.discard(thread)
            raise
        thread.on_replay = None
        self.loaded[thread.id] = thread
        return thread

    async def reopen(self, thread: LoadedThread, outfit: Outfit) -> None:
        await thread.reopen(self._nursery, outfit)

    def new_store(self, ephemeral: bool) -> Library:
        return EphemeralStore() if ephemeral else self.store

    async def latest_turn(self, thread_id: str) -> TurnStarted | None:
        if isinstance(store := self.store_of(thread_id), FileStore):
            return await store.latest_turn(thread_id)
        return (await self.read(thread_id)).latest

    async def read(
        self, thread_id: str, view: str = "notLoaded", *, whole: bool = False
    ) -> StoredThread:
        stored = StoredThread(thread_id, view, whole=whole)
        await self.store_of(thread_id).replay(thread_id, stored.take)
        return stored

    def watching(self, thread_id: str) -> AbstractContextManager[list[StoredTurn]]:
        """The turns that run during the block, of which a read of the store may miss a part."""
        if (thread := self.loaded.get(thread_id)) is not None:
            return thread.feed.own.watching()
        root = self.root_of(thread_id)
        return root.feed.children[thread_id].watching() if root else nullcontext([])

    def keep_for_paging(self, key: tuple[str | None, ...], entries: list[Json]) -> None:
        self.being_paged[key] = entries
        if len(self.being_paged) > MAX_LISTS_KEPT:
            del self.being_paged[next(iter(self.being_paged))]

    def forget_pages(self, thread_id: str) -> None:
        self.being_paged = {key: x for key, x in self.being_paged.items() if key[0] != thread_id}

    async def info_of(self, thread_id: str) -> ThreadInfo:
        if thread_id in self.loaded:
            return self.loaded[thread_id].info
        store = self.store_of(thread_id)
        if offers(store, ThreadFinder):
            return await store.thread_info(thread_id)
        assert offers(store, ThreadCatalog)
        for archived in (False, True):
            found = await listed(store, archived, lambda each: each.id == thread_id, enough=1)
            if found:
                return found[0]
        # A sub-agent's thread is in no list. Of any other id, this raises `ThreadNotFound`.
        stored = await self.read(thread_id)
        return ThreadInfo(
            thread_id, 0, 0, stored.preview, stored.latest.cwd if stored.latest else None
        )

    def drop(self, client: Client) -> None:
        for thread in self.loaded.values():
            if client in thread.audience.clients:
                thread.audience.leave(client)
                thread.last_event_at = trio.current_time()

    async def unload_idle_forever(self) -> None:
        while True:
            await trio.sleep(SWEEP_SECONDS)
            self.being_paged.clear()
            since = trio.current_time() - IDLE_SECONDS
            for thread in self.loaded.values():
                if not (thread.audience.clients or thread.is_busy or thread.last_event_at > since):
                    thread.close_nowait()

    def close_all_nowait(self) -> None:
        for thread in self.loaded.values():
            thread.close_nowait()

    async def close_all(self) -> None:
        self.close_all_nowait()
        for thread in list(self.loaded.values()):
            await thread.close()

    def _forget(self, thread: LoadedThread) -> None:
        self._open.discard(thread)
        if self.loaded.get(thread.id) is thread:
            del self.loaded[thread.id]
            self.forget_pages(thread.id)
            status = {"threadId": thread.id, "status": {"type": "notLoaded"}}
            thread.audience.tell([("thread/status/changed", status)])
            self._announce("thread/closed", {"threadId": thread.id})


async def listed(
    store: ThreadCatalog, archived: bool, wanted: Callable[[ThreadInfo], bool], enough: float
) -> list[ThreadInfo]:
    """Newest first, until it has `enough`. Pages are few, since each may scan the whole store."""
    found: dict[str, ThreadInfo] = {}
    offset, size = 0, int(min(enough + SPARE_THREADS, MAX_FIRST_PAGE))
    while True:
        page = await store.list(limit=size, offset=offset, archived=archived)
        found |= {each.id: each for each in page if wanted(each)}
        if len(found) >= enough or len(page) < size:
            return list(found.values())
        offset, size = offset + size, size * 4
