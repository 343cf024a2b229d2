"""Our stores keep the public contract, and the contract catches a store that does not."""

from contextlib import aclosing

import pytest

from trio_agent import FileStore, MemoryStore, ThreadBusy
from trio_agent.protocol.records import AgentJoined
from trio_agent.store import PostgresStore
from trio_agent.testing import STORE_CHECKS, FaultyStore, check_store


@pytest.fixture(params=["memory", "file", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        return PostgresStore(request.getfixturevalue("conninfo"))
    return MemoryStore() if request.param == "memory" else FileStore(tmp_path)


@pytest.mark.parametrize("check", STORE_CHECKS)
async def test_the_contract(store, check):
    await check(store)


async def test_the_threads_of_sub_agents_are_listed_only_on_request(store):
    for thread_id in ("first", "child", "last"):
        async with aclosing(await store.create(thread_id)) as log:
            if thread_id == "child":
                await log.append([AgentJoined(parent_thread_id="first", path="/root/child")])

    assert {each.id for each in await store.list(limit=2)} == {"first", "last"}
    assert await store.list(offset=2) == []
    assert len(await store.list(subagents=True)) == 3
    assert await store.thread_info("child") in await store.list(subagents=True)


class Minimal:
    def __init__(self):
        self.inner = MemoryStore()

    async def create(self, thread_id):
        return await self.inner.create(thread_id)

    async def resume(self, thread_id, take):
        return await self.inner.resume(thread_id, take)

    async def replay(self, thread_id, take):
        await self.inner.replay(thread_id, take)


class Unlocked(Minimal):
    async def resume(self, thread_id, take):
        try:
            return await super().resume(thread_id, take)
        except ThreadBusy:
            return await self.inner.create(f"{thread_id}-again")


class Deduplicating(Minimal):
    async def replay(self, thread_id, take):
        for record in dict.fromkeys(await self.inner.read(thread_id)):
            take(record)


class Hoarding(MemoryStore):
    async def delete(self, thread_id):
        await self.archive(thread_id)


@pytest.mark.parametrize("kind", [Minimal, FaultyStore])
async def test_a_store_of_ones_own_passes_with_or_without_a_catalog(kind):
    await check_store(kind())


@pytest.mark.parametrize(
    ("kind", "check"), [(Unlocked, "one_writer"), (Deduplicating, "in_order"), (Hoarding, "gone")]
)
async def test_a_flawed_store_fails_by_name(kind, check):
    with pytest.raises(AssertionError, match=check):
        await check_store(kind())
