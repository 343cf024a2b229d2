"""Listing and archiving threads, and reading long ones in slices."""

import os
import tracemalloc
from pathlib import Path

import pytest
import trio

from trio_agent import FileStore, MemoryStore, StoreError, ThreadBusy, ThreadNotFound
from trio_agent.protocol.items import AgentMessage, UserMessage
from trio_agent.store import ThreadInfo
from trio_agent.testing import FaultyStore

FORMAT_1 = Path(__file__).with_name("format-1.jsonl")


@pytest.fixture(params=["file", "memory", "faulty"])
def store(request, tmp_path):
    stores = {"file": FileStore(tmp_path / "new"), "memory": MemoryStore(), "faulty": FaultyStore()}
    return stores[request.param]


def user(text):
    return UserMessage(id="u", text=text)


def ignore(record):
    pass


async def add(store, thread_id, *records):
    log = await store.create(thread_id)
    await log.append(records)
    await log.aclose()


async def ids(store, **options):
    return [info.id for info in await store.list(**options)]


async def test_the_newest_activity_comes_first_a_page_at_a_time(store):
    assert await store.list() == []
    for age, name in enumerate("cba"):
        await add(store, name, user(f" About\n{name}"), user("Later"))
        if isinstance(store, FileStore):
            os.utime(store.path(name), (age, age))
    log = await store.resume("c", ignore)
    await log.append([user("Again")])
    await log.aclose()

    assert [info.preview for info in await store.list()] == ["About c", "About a", "About b"]
    assert await ids(store, limit=1, offset=1) == ["a"]
    with pytest.raises(ValueError, match="negative"):
        await store.list(limit=-1)


@pytest.mark.parametrize("text", ["é" * 500_000, '"\\\x01😀' * 9000], ids=["1 MB", "escapes"])
async def test_large_first_records_give_a_short_preview(store, text):
    await add(store, "t", AgentMessage(id="m", text='"user_message","text":"' * 9000), user(text))

    assert [info.preview for info in await store.list()] == [text[:200]]


async def test_an_archived_thread_can_be_read_but_not_resumed(store):
    await add(store, "t", user("Hi"))
    listed = await store.list()
    for _ in range(2):
        await store.archive("t")

    assert (await store.list(), await store.list(archived=True)) == ([], listed)
    assert await store.read("t") == [user("Hi")]
    with pytest.raises(StoreError, match="unarchive"):
        await store.resume("t", ignore)
    with pytest.raises(StoreError):
        await store.create("t")

    for _ in range(2):
        await store.unarchive("t")
    await (await store.resume("t", ignore)).aclose()
    assert (await store.list(), await store.list(archived=True)) == (listed, [])


async def test_an_open_or_missing_thread_cannot_be_archived(store):
    log = await store.create("t")
    with pytest.raises(ThreadBusy):
        await store.archive("t")
    await log.aclose()
    for move in (store.archive, store.unarchive):
        with pytest.raises(ThreadNotFound):
            await move("other")


async def test_a_name_is_listed_and_goes_with_its_thread(store):
    log = await store.create("t")
    await store.rename("t", " A\nname ")
    with pytest.raises(ThreadBusy):
        await store.delete("t")
    await log.aclose()
    await store.archive("t")
    assert [info.name for info in await store.list(archived=True)] == ["A name"]

    await store.delete("t")
    await add(store, "t")
    assert [info.name for info in await store.list()] == [None]


async def test_archiving_overwrites_nothing(tmp_path):
    store = FileStore(tmp_path)
    await add(store, "t", user("Archived"))
    await store.archive("t")
    store.path("t").write_bytes(FORMAT_1.read_bytes())
    for move in (store.archive, store.unarchive):
        with pytest.raises(StoreError, match="Both were kept"):
            await move("t")

    assert store.path("t").read_bytes() == FORMAT_1.read_bytes()
    assert [info.preview for info in await store.list(archived=True)] == ["Archived"]


async def test_damaged_and_foreign_files_do_not_break_the_listing(tmp_path):
    files = {
        "good": FORMAT_1.read_bytes().replace(b'"kind"', b'"cwd":"/project","kind"', 1),
        "empty": b"",
        "noise": b'\xff\0\n[]\n{"type":[]}\n{"type":"user_message","text":5}\n',
        "late": b"x" * 3 * 2**20 + b"\n" + FORMAT_1.read_bytes(),
        "not an id": b"",
    }
    for name, data in files.items():
        (tmp_path / f"{name}.jsonl").write_bytes(data)
        os.utime(tmp_path / f"{name}.jsonl", (7, 7))
    os.mkfifo(tmp_path / "fifo.jsonl")
    (tmp_path / "loop.jsonl").symlink_to("loop.jsonl")

    assert set(await FileStore(tmp_path).list()) == {
        ThreadInfo("good", 1799062223.5269208, 7, "Umbrella in Tromsø?", "/project"),
        *(ThreadInfo(name, 7, 7, "", None) for name in ("empty", "noise", "late")),
    }


async def test_resuming_holds_a_slice_of_the_file_and_not_all_of_it(tmp_path):
    store = FileStore(tmp_path)
    await add(store, "t", *[user("x" * 10_000)] * 1000)
    sizes = []
    tracemalloc.start()
    try:
        log = await store.resume("t", lambda record: sizes.append(len(record.text)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    await log.aclose()

    assert sizes == [10_000] * 1000
    assert peak < store.path("t").stat().st_size / 4


async def test_a_resume_that_is_cancelled_midway_frees_the_thread(store):
    await add(store, "t", *[user("x" * 100)] * 2000)
    with trio.CancelScope() as scope:
        await store.resume("t", lambda _: scope.cancel())

    assert scope.cancelled_caught
    await (await store.resume("t", ignore)).aclose()
