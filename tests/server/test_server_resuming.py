"""Going on with a thread: where it goes, under which rights, and while its store is slow."""

import json

import pytest
import trio
from app_rig import Refused, connected_to, in_process, words

from trio_agent import FileStore, MemoryStore, open_session
from trio_agent.cli.app_server import _Setups
from trio_agent.server import app, open_app_server
from trio_agent.store import jsonl
from trio_agent.testing import FaultyStore, ScriptedModel, calls, says, serve, stalls

READ_ONLY = {"type": "readOnly"}
LOOK = {"name": "look", "description": "Look.", "inputSchema": {"type": "object"}}


class SlowToReplay(FaultyStore):
    """A replay has its records at once, and returns only once it is released."""

    def __init__(self):
        super().__init__()
        self.replayed, self.released = trio.Event(), trio.Event()

    async def replay(self, thread_id, take):
        await super().replay(thread_id, take)
        self.replayed.set()
        await self.released.wait()


@pytest.fixture
async def default(monkeypatch):
    async with serve(ScriptedModel(then="Done.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        yield server


def with_the_config(folder, store=None):
    return connected_to(
        open_app_server(_Setups([]).prepare, store or MemoryStore(), cwd=folder, home=folder)
    )


async def test_a_thread_and_its_fork_stay_with_their_provider(default, home, tmp_path):
    async def reload(method, **params):
        await peer.call("thread/unsubscribe", threadId=thread)
        reply = await peer.call(method, threadId=thread, **params)
        await peer.run(reply["thread"]["id"])
        return reply["modelProvider"], reply["model"]

    async with serve(ScriptedModel(then="Done.")) as mine, with_the_config(tmp_path) as peer:
        (home / "config.toml").write_text(f'model_providers.mine.base_url = "{mine.base_url}"')
        await peer.run(thread := await peer.thread(modelProvider="mine", model="qwen"))
        assert await reload("thread/resume") == ("mine", "qwen")
        assert await reload("thread/fork", config={"model_provider": None}) == ("mine", "qwen")

        (home / "config.toml").write_text("")
        with pytest.raises(Refused, match="last used the provider 'mine'"):
            await reload("thread/resume")
        (home / "config.toml").write_text(
            f'model_providers.mine.base_url = "{mine.base_url}"\napproval_policy = "\'mine\'"'
        )
        with pytest.raises(Refused, match=r"^config.approval_policy.*'mine'"):
            await reload("thread/resume")
        (home / "config.toml").write_text("")
        assert (len(mine.model.requests), len(default.model.requests)) == (3, 0)
        assert await reload("thread/resume", modelProvider="openai") == ("openai", "gpt-5")

        (home / "config.toml").write_text('model_provider = "ollama"')
        assert (await peer.call("thread/fork", threadId=thread))["modelProvider"] == "openai"


async def test_a_thread_leaves_its_server_only_if_the_request_says_so(default, home, tmp_path):
    elsewhere = {"openai_base_url": "http://127.0.0.1:1"}
    async with with_the_config(tmp_path) as peer:
        await peer.run(thread := await peer.thread(), model="qwen")
        assert (await peer.call("thread/fork", threadId=thread))["model"] == "qwen"

        (home / "config.toml").write_text(
            'openai_base_url = "{openai_base_url}"'.format(**elsewhere)
        )
        with pytest.raises(Refused, match="last used the provider 'openai@127"):
            await peer.start(thread, cwd=str(home))
        await peer.call("thread/unsubscribe", threadId=thread)
        with pytest.raises(Refused, match="last used the provider 'openai@127"):
            await peer.call("thread/resume", threadId=thread)
        for named in {"modelProvider": "openai"}, {"config": elsewhere}:
            reply = await peer.call("thread/resume", threadId=thread, excludeTurns=True, **named)
            assert (reply["modelProvider"], reply["model"]) == ("openai", "qwen")
            await peer.call("thread/unsubscribe", threadId=thread)


async def test_a_thread_with_no_stored_provider_is_not_moved_in_silence(default, tmp_path):
    async with open_session(ScriptedModel("Hi."), store=(store := MemoryStore())) as session:
        await session.run("Go")
    async with with_the_config(tmp_path, store) as peer:
        await peer.call("thread/resume", threadId=session.id)

    assert "now uses 'openai@127" in peer.notes("warning")[0]["message"]


async def test_a_fork_that_cannot_open_leaves_no_copy(default, home, tmp_path):
    async with with_the_config(tmp_path) as peer:
        await peer.run(thread := await peer.thread())
        (home / "rules").mkdir()
        (home / "rules/broken.rules").write_text("(")
        with pytest.raises(Refused, match="broken"):
            await peer.call("thread/fork", threadId=thread)

        assert [each["id"] for each in (await peer.call("thread/list"))["data"]] == [thread]


async def test_the_config_of_a_resume_applies_each_time(default, tmp_path):
    config = {"sandbox_mode": "read-only", "approval_policy": "on-request", "model": "small"}
    wide = {"sandbox": "danger-full-access", "approvalPolicy": "never", "model": "big"}
    async with with_the_config(tmp_path) as peer:
        thread = await peer.thread(**wide)
        for _ in range(2):
            reply = await peer.call("thread/resume", threadId=thread, config=config)
            found = reply["sandbox"]["type"], reply["approvalPolicy"], reply["model"]
            assert found == ("readOnly", "on-request", "small")
            await peer.call("thread/resume", threadId=thread, **wide)

        with pytest.raises(Refused, match="nested over") as refused:
            await peer.thread(config={"a." * 5000 + "a": 1})
        assert refused.value.code == -32600


async def test_input_cannot_join_a_turn_that_began_with_wider_rights(tmp_path):
    async with in_process(ScriptedModel(stalls()), tmp_path) as peer:
        await peer.start(thread := await peer.thread())
        await peer.call("thread/resume", threadId=thread, sandbox="read-only")
        with pytest.raises(Refused, match="its sandbox_mode cannot change"):
            await peer.start(thread, sandboxPolicy=READ_ONLY)


async def test_an_interrupt_overtakes_a_full_lane_whose_input_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(app, "MAX_REQUESTS_IN_HAND", 3)
    store = SlowToReplay()
    async with in_process(ScriptedModel(stalls(), "Done."), tmp_path, store=store) as peer:
        turn = await peer.start(thread := await peer.thread())
        await peer.send("thread/resume", threadId=thread)
        steer = await peer.send(
            "turn/steer", threadId=thread, input=words("A"), expectedTurnId=turn
        )
        start = await peer.send("turn/start", threadId=thread, input=words("B"))
        await peer.call("turn/interrupt", threadId=thread, turnId=turn)
        assert (await peer.ending(thread))["status"] == "interrupted"

        store.released.set()
        for request_id, cause in (steer, "no active turn"), (start, "has overtaken"):
            with pytest.raises(Refused, match=cause):
                await peer.reply_to(request_id)
        await peer.start(thread)


@pytest.mark.parametrize("method", ["thread/resume", "thread/read"])
async def test_a_reply_has_what_was_not_stored_yet_and_what_came_meanwhile(method, tmp_path):
    model, store = ScriptedModel(says("Looking.") + calls("look"), "Seen."), SlowToReplay()
    params = {"includeTurns": True} if method == "thread/read" else {}
    async with in_process(model, tmp_path, store=store) as peer:
        await peer.start(thread := await peer.thread(dynamicTools=[LOOK]))
        question = await peer.request("item/tool/call")
        request_id = await peer.send(method, threadId=thread, **params)
        await store.replayed.wait()
        await peer.answer(question, success=True, contentItems=[])
        await peer.ending(thread)
        store.released.set()
        [turn] = (await peer.reply_to(request_id))["thread"]["turns"]

    assert (turn["status"], turn["items"][-1]["text"]) == ("completed", "Seen.")
    assert turn["items"] == [each["item"] for each in peer.notes("item/completed")]


async def test_a_running_turn_is_shown_whole_while_its_records_wait(tmp_path):
    store = FaultyStore()
    async with in_process(ScriptedModel(says("Half", stalls())), tmp_path, store=store) as peer:
        thread = await peer.thread()
        store.hang()
        await peer.start(thread, "Unstored")
        await peer.until("item/agentMessage/delta")
        turns = (await peer.call("thread/resume", threadId=thread))["thread"]["turns"]
        store.heal()

    assert [turn["status"] for turn in turns] == ["inProgress"]
    assert "Unstored" in json.dumps(turns)


@pytest.mark.parametrize(("method", "count"), [("thread/turns/list", 3), ("thread/items/list", 6)])
async def test_paging_replays_a_thread_once_and_a_lookup_lists_nothing(method, count, tmp_path):
    class Counting(MemoryStore):
        async def replay(self, thread_id, take):
            reads.append("replay")
            await super().replay(thread_id, take)

        async def list(self, **options):
            reads.append("list")
            return await super().list(**options)

    reads = []
    async with in_process(ScriptedModel(then="Done."), tmp_path, store=Counting()) as peer:
        thread = await peer.thread()
        turns = [(await peer.run(thread))["id"] for _ in range(3)]
        entries, cursor = [], None
        for _ in range(count):
            page = await peer.call(method, threadId=thread, limit=1, cursor=cursor)
            entries, cursor = entries + page["data"], page["nextCursor"]
        assert (reads, cursor) == (["replay"], None)
        assert entries == (await peer.call(method, threadId=thread))["data"]

        cursor = (await peer.call(method, threadId=thread, limit=1))["nextCursor"]
        await peer.call("thread/revert", threadId=thread, beforeTurnId=turns[0])
        assert (await peer.call(method, threadId=thread, cursor=cursor))["data"] == []

        await peer.call("thread/unsubscribe", threadId=thread)
        assert (await peer.call("thread/read", threadId=thread))["thread"]["createdAt"] > 0
        assert "list" not in reads


async def test_a_resume_decodes_the_file_once_and_shows_what_a_read_does(tmp_path, monkeypatch):
    def feed(self, line, feed=jsonl.Decoder.feed):
        decoded.append(line)
        feed(self, line)

    decoded, store = [], FileStore(tmp_path / "threads")
    async with in_process(ScriptedModel(then="Done."), tmp_path, store=store) as peer:
        thread = await peer.thread()
        turns = [(await peer.run(thread))["id"] for _ in range(3)]
        await peer.call("thread/unsubscribe", threadId=thread)
        paged = await peer.call(
            "thread/turns/list", threadId=thread, itemsView="full", sortDirection="asc"
        )
        monkeypatch.setattr(jsonl.Decoder, "feed", feed)
        resumed = (await peer.call("thread/resume", threadId=thread))["thread"]
        assert b"".join(decoded) == store.path(thread).read_bytes()
        fork = (await peer.call("thread/fork", threadId=thread))["thread"]

    assert [each["id"] for each in resumed["turns"]] == turns
    assert resumed["turns"] == fork["turns"] == paged["data"]
    assert fork["preview"] == resumed["preview"] != ""


async def test_the_turns_of_a_thread_are_sent_beside_a_folder_that_is_not_utf_8(tmp_path):
    (folder := tmp_path / "caf\udce9").mkdir()
    async with in_process(ScriptedModel(then="Done."), folder) as peer:
        thread = await peer.thread()
        turns = [(await peer.run(thread))["id"] for _ in range(2)]
        reply = await peer.call("thread/resume", threadId=thread)

    assert [each["id"] for each in reply["thread"]["turns"]] == turns
