"""Threads: stored, listed, copied and put away."""

import json

import pytest
from app_rig import Refused, in_process, words

from trio_agent import FileStore, MemoryStore
from trio_agent.server.threads import IDLE_SECONDS, SWEEP_SECONDS
from trio_agent.testing import ScriptedModel, says, stalls


async def turn_ids(peer, thread):
    stored = await peer.call("thread/read", threadId=thread, includeTurns=True)
    return [turn["id"] for turn in stored["thread"]["turns"]]


async def test_a_thread_outlives_the_server_with_its_folder_its_model_and_its_name(tmp_path):
    (work := tmp_path / "work").mkdir()
    model, store = ScriptedModel(says("Half", stalls()), "Whole."), FileStore()
    async with in_process(model, tmp_path, store=store) as peer:
        await peer.start(thread := await peer.thread(cwd="work"), "First words")
        await peer.call("thread/name/set", threadId=thread, name="Mine")
        await peer.until("item/agentMessage/delta")
    assert peer.notes("turn/completed")[0]["turn"]["status"] == "interrupted"

    async with in_process(model, tmp_path, store=store) as peer:
        with pytest.raises(Refused, match="resume it first"):
            await peer.start(thread)
        [listed] = (await peer.call("thread/list", searchTerm="mine", cwd=str(work)))["data"]
        resumed = await peer.call("thread/resume", threadId=thread)
        await peer.run(thread)

    assert (listed["preview"], listed["status"]["type"]) == ("First words", "notLoaded")
    assert (resumed["cwd"], resumed["thread"]["name"]) == (str(work), "Mine")
    [turn] = resumed["thread"]["turns"]
    assert (turn["status"], turn["items"][1]["text"]) == ("interrupted", "Half")


async def test_threads_turns_and_items_come_in_pages(tmp_path):
    async def all_of(method, **params):
        pages = [await peer.call(method, limit=2, **params)]
        while cursor := pages[-1]["nextCursor"]:
            pages.append(await peer.call(method, limit=2, cursor=cursor, **params))
        return [entry for page in pages for entry in page["data"]]

    async with in_process(ScriptedModel(then="Done."), tmp_path) as peer:
        threads = [await peer.thread() for _ in range(4)]
        for thread in threads[:2]:
            await peer.run(thread)
        turns = [(await peer.run(threads[2]))["id"] for _ in range(3)]

        assert [each["id"] for each in await all_of("thread/list")] == threads[2::-1]
        assert await all_of("thread/loaded/list") == threads
        found = await all_of("thread/turns/list", threadId=threads[2])
        assert [each["id"] for each in found] == turns[::-1]
        found = await all_of("thread/items/list", threadId=threads[2])
        assert [each["turnId"] for each in found[::2]] == turns


async def test_a_fork_ends_where_it_is_told_and_keeps_its_sources_sandbox(tmp_path):
    store = MemoryStore()
    async with in_process(ScriptedModel(then="Done."), tmp_path, store=store) as peer:
        thread = await peer.thread(sandbox="read-only")
        first, _ = [(await peer.run(thread))["id"] for _ in range(2)]
        copy = await peer.call("thread/fork", threadId=thread, lastTurnId=first, ephemeral=True)
        third = (await peer.run(copy["thread"]["id"]))["id"]

        assert await turn_ids(peer, copy["thread"]["id"]) == [first, third]
    assert (copy["sandbox"]["type"], copy["thread"]["forkedFromId"]) == ("readOnly", thread)
    assert [info.id for info in await store.list()] == [thread]


async def test_injected_items_reach_the_model_and_a_revert_takes_them_back(tmp_path):
    model = ScriptedModel(then="Done.")
    message = {
        "type": "message",
        "role": "user",
        "content": [{"type": "input_text", "text": "Psst"}],
    }
    async with in_process(model, tmp_path) as peer:
        thread = await peer.thread()
        kept, dropped = [(await peer.run(thread))["id"] for _ in range(2)]
        await peer.call("thread/inject_items", threadId=thread, items=[message])
        await peer.run(thread)
        assert "Psst" in json.dumps(model.requests[-1])

        await peer.call("thread/revert", threadId=thread, beforeTurnId=dropped)
        last = (await peer.run(thread))["id"]
        assert "Psst" not in json.dumps(model.requests[-1])
        assert await turn_ids(peer, thread) == [kept, last]
    assert len(peer.notes("turn/started")) == 4


async def test_deleting_a_thread_ends_its_turn_first(tmp_path):
    async with in_process(ScriptedModel(stalls()), tmp_path) as peer:
        await peer.start(thread := await peer.thread())
        await peer.call("thread/delete", threadId=thread)

        assert peer.notes("turn/completed")[0]["turn"]["status"] == "interrupted"
        await peer.until("thread/deleted", threadId=thread)
        with pytest.raises(Refused, match="no thread"):
            await peer.call("thread/read", threadId=thread)


async def test_a_thread_that_nobody_follows_is_unloaded_but_not_during_its_turn(
    tmp_path, mock_clock
):
    async with in_process(ScriptedModel(stalls()), tmp_path) as peer:
        idle, busy, kept = [await peer.thread(ephemeral=bool(n)) for n in range(3)]
        await peer.start(busy)
        for thread in (idle, busy, kept):
            await peer.call("thread/unsubscribe", threadId=thread)
        assert (await peer.call("thread/loaded/list"))["data"] == [busy, kept]

        mock_clock.jump(IDLE_SECONDS + SWEEP_SECONDS)
        await peer.until("thread/closed", threadId=kept)
        assert (await peer.call("thread/loaded/list"))["data"] == [busy]
        peer.seen.clear()  # having left the turn, it will not hear of its end


async def test_what_cannot_apply_is_refused_and_changes_nothing(tmp_path):
    model = ScriptedModel()
    async with in_process(model, tmp_path) as peer:
        ids = {"threadId": await peer.thread()}
        turn = ids | {"input": words("Go")}
        offline = {"type": "readOnly", "networkAccess": True}
        for method, params, cause in [
            ("thread/goal/set", ids, "does not offer the method `thread/goal/set`"),
            ("initialize", {"clientInfo": {}}, "Already initialized"),
            ("thread/start", {"permissions": "strict"}, "does not support `permissions`"),
            ("thread/start", {"environments": []}, "does not support `environments`"),
            ("thread/start", {"approvalPolicy": "on-failure"}, "approvalPolicy must be one of"),
            ("thread/start", {"sandbox": 1}, "sandbox must be one of"),
            ("thread/resume", {"threadId": "gone"}, "no thread gone"),
            ("turn/start", ids, "missing field `input`"),
            ("turn/start", ids | {"input": words(" ")}, "empty"),
            ("turn/start", ids | {"input": words("x" * 2**20 + "x")}, "over the limit"),
            ("turn/start", ids | {"input": [{"type": "localImage", "path": "a"}]}, "no such file"),
            ("turn/start", turn | {"sandboxPolicy": {"type": "externalSandbox"}}, "no sandbox"),
            ("turn/start", turn | {"sandboxPolicy": offline}, "`networkAccess`"),
            ("turn/interrupt", ids | {"turnId": "x"}, "no active turn"),
            ("review/start", ids | {"target": {"type": "commit", "sha": "-x"}}, "sha"),
            ("thread/realtime/start", ids | {"outputModality": "text"}, "Realtime is off"),
            ("thread/list", {"cursor": "-1"}, "not a cursor"),
        ]:
            with pytest.raises(Refused, match=cause) as refused:
                await peer.call(method, **params)
            assert refused.value.code == (-32602 if "limit" in cause else -32600)

        assert (await peer.call("thread/loaded/list"))["data"] == [ids["threadId"]]
    assert model.requests == peer.notes("turn/started") == []
