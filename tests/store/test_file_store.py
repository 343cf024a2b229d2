"""Thread files, as crashes, full disks and editors leave them."""

import os
import resource
import shutil
import stat
from codecs import BOM_UTF8
from contextlib import aclosing
from pathlib import Path

import pytest
import trio
from helpers import open_in_memory, outline

from nurseries import QuickCalls
from trio_agent import FileStore, StoreError, ThreadUnreadable, UserMessage, load_history
from trio_agent.testing import ScriptedModel

FORMAT_1 = Path(__file__).with_name("format-1.jsonl")
WHOLE = [
    *("user: Umbrella in Tromsø?", "reasoning: Check.", "call: weather", "call: exec_command"),
    *("output: rain", "failed", "agent: Take one.", "user: Why?", "user: Tell a story"),
    *("partial: Once", "turn_aborted"),
]


def store_with(folder, data):
    (folder / "thread.jsonl").write_bytes(data)
    return FileStore(folder)


async def resume_and_go_on(store):
    """Return the history that the thread resumed with."""
    async with open_in_memory(ScriptedModel("Fine."), store=store, resume="thread") as session:
        found = session.history
        assert (await session.run("Next")).text == "Fine."
    assert await load_history(store, "thread") == session.history
    return found


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data,
        lambda data: BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
        lambda data: data + b"\0" * 100,
    ],
    ids=["clean", "BOM", "CRLF", "blank lines", "no last break", "zeros after a power cut"],
)
async def test_a_thread_of_format_1_opens_whole(tmp_path, saved):
    store = store_with(tmp_path, saved(FORMAT_1.read_bytes()))

    assert outline(await resume_and_go_on(store)) == WHOLE


async def test_a_file_cut_anywhere_resumes_with_valid_history(tmp_path):
    data = FORMAT_1.read_bytes()
    ends = [offset for offset, byte in enumerate(data) if byte == ord("\n")]
    statuses = set()
    for size in [0, *(end + shift for end in ends for shift in (-9, 0, 1))]:
        found = await resume_and_go_on(store_with(tmp_path, data[:size]))
        statuses |= {item.status for item in found if item.type == "tool_output"}

        whole_lines = data[: size + 1].rpartition(b"\n")[0]
        users = [item for item in found if item.type == "user_message"]
        assert len(users) == whole_lines.count(b'"user_message"')

    assert "unknown" in statuses


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((b'"format":1', b'"format":99'), "format 99"),
        ((b'"text":"rain"', b"?"), r"Line \d+ of"),
        ((b"\n", b"\r"), "Line 1 of"),
    ],
)
async def test_a_file_that_cannot_be_read_is_named_and_left_alone(tmp_path, change, cause):
    data = FORMAT_1.read_bytes().replace(*change)
    with pytest.raises(ThreadUnreadable, match=cause):
        await resume_and_go_on(store_with(tmp_path, data))

    assert (tmp_path / "thread.jsonl").read_bytes() == data


async def test_only_the_owner_can_read_a_thread(tmp_path):
    store = FileStore(tmp_path / "new" / "threads")
    async with open_in_memory(ScriptedModel(), store=store) as session:
        paths = store.path(session.id), store.folder, store.folder.parent

    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o600, 0o700, 0o700]


async def test_a_folder_that_cannot_be_used_is_named(tmp_path):
    shutil.copy(FORMAT_1, tmp_path / "a file")
    with pytest.raises(StoreError, match="a file"):
        async with open_in_memory(ScriptedModel(), store=FileStore(tmp_path / "a file")):
            pass


async def test_after_a_write_that_ran_out_of_space_the_backlog_is_written_once(tmp_path):
    store = FileStore(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with open_in_memory(ScriptedModel("One.", "Two."), store=store) as session:
        room = store.path(session.id).stat().st_size + 100_000
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            result = await session.run("x" * 200_000)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

        assert "File too large" in result.warnings[0]
        assert (await session.run("Second")).warnings == ()
        assert await load_history(store, session.id) == session.history


async def test_a_child_that_shares_the_descriptor_does_not_keep_the_thread_busy(tmp_path):
    store = FileStore(tmp_path)
    async with open_in_memory(ScriptedModel(), store=store) as session:
        links = Path("/proc/self/fd").iterdir()
        [link] = [link for link in links if link.resolve() == store.path(session.id)]
        as_after_a_fork = os.dup(int(link.name))
    try:
        async with open_in_memory(ScriptedModel("Hello."), store=store, resume=session.id) as again:
            assert (await again.run("Hi")).text == "Hello."
    finally:
        os.close(as_after_a_fork)


async def test_a_sub_agents_thread_of_format_1_opens_with_its_mail_and_its_child(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(FORMAT_1.with_name("format-1-agent.jsonl").read_bytes())
    async with open_in_memory(ScriptedModel(), store=FileStore(tmp_path), resume="a") as session:
        read = [item.text for item in session.history if item.type == "mail"]

        assert read == ["Work.", "Found it."]
        assert [each.text for each in session.mailbox] == ["For later."]
        assert [each.path for each in session.agents] == ["/root/a/b"]


async def test_a_thread_of_format_1_with_a_compaction_and_a_rollback_opens_whole(tmp_path):
    store = store_with(tmp_path, FORMAT_1.with_name("format-1-long.jsonl").read_bytes())
    found = await resume_and_go_on(store)

    assert outline(found) == [
        "user: Look",
        "compaction",
        "shell_command",
        "user: Kept",
        "agent: Yes.",
    ]
    assert (len(found[0].images), found[2].output) == (1, "hi\n")


async def test_the_records_of_an_abort_with_many_calls_take_no_pass(tmp_path, monkeypatch):
    async def note_a_pass():  # noqa: ASYNC124 - a task
        passes.append(None)

    passes = []
    monkeypatch.setattr("nurseries.threads.CROWDED_SECONDS", 0)
    monkeypatch.setattr("trio_agent.store.file.QuickCalls", lambda: QuickCalls(patience=30))
    store, records = FileStore(tmp_path), [UserMessage(id=f"u{n}", text="Hi") for n in range(300)]
    async with aclosing(await store.create("thread")) as log, trio.open_nursery() as nursery:
        nursery.start_soon(note_a_pass)
        await log.append(records)
        assert passes == []

    assert await store.read("thread") == records
