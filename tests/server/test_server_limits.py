"""Messages that are too deep, too large or too many."""

import json

import pytest
import trio
from app_rig import Refused, in_process, words

from trio_agent import MemoryStore
from trio_agent.server import app
from trio_agent.testing import ScriptedModel, calls, stalls

LOOK = {"name": "look", "description": "Look.", "inputSchema": {"type": "object"}}


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        (nested(127), "must be a string"),
        (nested(128), "over 128 levels"),
        (nested(1020), "over 128 levels"),
        (json.dumps([0] * 2000 + [[]] * 200), "over 1,000 strings, brackets and commas"),
        (json.dumps('[{,"\\' * 2000), "does not offer the method"),
    ],
    ids=["127", "128", "1020", "wide", "brackets in a text"],
)
async def test_a_deep_or_wide_message_harms_no_turn(method, cause, tmp_path, monkeypatch):
    monkeypatch.setattr("trio_agent.protocol.bulk.MAX_TOKENS", 1000)
    async with in_process(ScriptedModel(stalls()), tmp_path) as peer:
        turn = await peer.start(thread := await peer.thread())
        await peer.send_raw(f'{{"jsonrpc": "2.0", "id": 7, "method": {method}}}')
        with pytest.raises(Refused) as refused:
            await peer.reply_to(7)
        await peer.call("turn/interrupt", threadId=thread, turnId=turn)

    assert cause in str(refused.value)


async def test_half_an_emoji_is_replaced(tmp_path):
    async with in_process(ScriptedModel("Done."), tmp_path) as peer:
        await peer.run(await peer.thread(), "😀 and \ud83d")

    assert peer.items("userMessage")[0]["content"][0]["text"] == "😀 and \ufffd"


async def test_an_answer_that_cannot_be_read_is_a_refusal_and_the_turn_goes_on(tmp_path):
    async with in_process(ScriptedModel(calls("look"), "Done."), tmp_path) as peer:
        await peer.start(thread := await peer.thread(dynamicTools=[LOOK]))
        question = await peer.request("item/tool/call")
        await peer.send_raw(f'{{"id": {question["id"]}, "result": {nested(200)}}}')

        assert (await peer.ending(thread))["status"] == "completed"
    assert peer.items("dynamicToolCall")[0]["success"] is False


async def test_a_flood_is_worked_off_a_few_at_a_time_and_holds_up_no_turn(tmp_path, monkeypatch):
    class SlowToList(MemoryStore):
        async def list(self, **options):
            at_work.append(options)
            await released.wait()
            return []

    at_work, released = [], trio.Event()
    monkeypatch.setattr(app, "MAX_REQUESTS_IN_HAND", 20)
    async with in_process(ScriptedModel("Done."), tmp_path, store=SlowToList()) as peer:
        flood = [await peer.send("thread/list") for _ in range(19)]
        thread = await peer.thread()
        assert (await peer.run(thread))["status"] == "completed"
        assert len(at_work) <= app.MAX_AT_WORK

        flood.append(await peer.send("thread/list"))
        with pytest.raises(Refused, match="overloaded"):
            await peer.call("turn/start", threadId=thread, input=words("Go"))
        released.set()
        for request_id in flood:
            assert (await peer.reply_to(request_id))["data"] == []
