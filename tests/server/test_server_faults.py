"""What breaks agents in the field, as a client of the app server meets it on each wire."""

import json
from contextlib import asynccontextmanager
from functools import partial

import pytest
import trio
from app_rig import in_process, words
from helpers import QUICK_RETRIES, add, nap

from trio_agent import Chat, FileStore, Limits, ModelFacts, Responses, tool
from trio_agent.testing import (
    ScriptedModel,
    calls,
    calls_raw,
    drops,
    fails,
    says,
    sends,
    serve,
    stalls,
    thinks,
    uses,
    waits,
)

WIRES = {"http": Responses, "websocket": partial(Responses, websocket=True), "chat": Chat}
PNG = "data:image/png;base64,iVBORw0KGgo="


@pytest.fixture(params=WIRES)
def talking_to(request, tmp_path):
    """A client with a new thread. The strict model must have refused nothing by the end."""

    @asynccontextmanager
    async def connect(script, tools=(add, nap), timeouts=None, **options):
        async with serve(script) as server:
            make = WIRES[request.param]
            model = make("gpt-5", base_url=server.base_url, retry=QUICK_RETRIES, **timeouts or {})
            store = FileStore(tmp_path / "threads")
            async with in_process(model, tmp_path, store=store, tools=tools, **options) as peer:
                yield peer, await peer.thread()
        assert script.refusals == []

    return connect


def as_text(request):
    return json.dumps(request.get("input") or request["messages"], ensure_ascii=False)


async def reload(peer, thread):
    assert (await peer.call("thread/unsubscribe", threadId=thread))["status"] == "unsubscribed"
    await peer.until("thread/closed")
    return (await peer.call("thread/resume", threadId=thread))["thread"]["turns"]


async def test_an_interrupt_keeps_calls_text_and_steers_through_a_resume(talking_to):
    slow = calls("add", a=20, b=22) + calls("nap", seconds=999)
    script = ScriptedModel(slow + says("One ", "two", stalls()), then="Done.")
    async with talking_to(script) as (peer, thread):
        turn = await peer.start(thread)
        await peer.until("item/agentMessage/delta")
        for text in ("Steer 1", "Steer 2"):
            await peer.call("turn/steer", threadId=thread, expectedTurnId=turn, input=words(text))
        await peer.call("turn/interrupt", threadId=thread, turnId=turn)
        await peer.ending(thread)
        shown = "".join(note["delta"] for note in peer.notes("item/agentMessage/delta"))
        [stored] = await reload(peer, thread)

        assert stored["status"] == "interrupted"
        assert [item["text"] for item in stored["items"] if "text" in item] == [shown]
        assert (await peer.run(thread))["status"] == "completed"
    prompt = as_text(script.requests[-1])
    assert [prompt.count(text) for text in (shown, "Steer 1", "Steer 2")] == [1, 1, 1]


async def test_odd_calls_and_line_separators_cannot_poison_the_thread(talking_to):
    odd = "a\u2028b\u2029c\x85d"
    reply = says(odd) + calls("nowhere", text=odd)
    for name, a, call_id in [("add", 100, ""), ("add", 200, "x"), ("add", 300, "x"), ("", 0, "y")]:
        reply += calls_raw(name, json.dumps({"a": a, "b": 1}), call_id=call_id)
    script = ScriptedModel(reply + calls_raw("add", "{", freeform=True), then="Done.")
    async with talking_to(script) as (peer, thread):
        await peer.run(thread)
        await reload(peer, thread)
        assert (await peer.run(thread))["status"] == "completed"

    assert peer.items("agentMessage")[0]["text"] == odd
    before, after = map(as_text, script.requests[1:])
    assert after.startswith(before[:-1])
    assert [after.count(text) for text in (odd, '"101"', '"201"', '"301"')] == [2, 1, 1, 1]


async def test_a_retry_does_not_run_a_replayed_call_again(talking_to):
    runs, ran = [], trio.Event()

    @tool
    async def append() -> str:
        runs.append(ran.set())
        await trio.lowlevel.checkpoint()
        return "appended"

    call = calls_raw("append", "{}", call_id="same")
    cut = call + calls("add", a=1, b=1) + waits(ran.wait) + drops()
    script = ScriptedModel(cut, call, then="Done.")
    async with talking_to(script, tools=[append, add]) as (peer, thread):
        assert (await peer.run(thread))["status"] == "completed"

    assert len(runs) == 1
    assert [as_text(request).count("appended") for request in script.requests[:2]] == [0, 1]
    assert [note["willRetry"] for note in peer.notes("error")] == [True]


async def test_a_stall_and_an_unreadable_event_are_retried(talking_to):
    script = ScriptedModel(stalls(), sends(b"data: {\n\n"), then="Done.")
    async with talking_to(script, timeouts={"idle_timeout": 0.2}) as (peer, thread):
        assert (await peer.run(thread))["status"] == "completed"

    assert len(peer.notes("error")) >= 2


async def test_a_refused_image_costs_one_turn_even_across_a_resume(talking_to):
    script = ScriptedModel(then=lambda body: fails(400) if PNG in as_text(body) else "Done.")
    async with talking_to(script) as (peer, thread):
        await peer.call("turn/start", threadId=thread, input=[{"type": "image", "url": PNG}])
        assert (await peer.ending(thread))["status"] == "failed"
        await reload(peer, thread)
        assert (await peer.run(thread))["status"] == "completed"


async def test_reasoning_that_is_no_longer_accepted_costs_no_turn(talking_to):
    def picky(body):
        sealed = "sealed" in as_text(body)
        return fails(400, code="invalid_encrypted_content") if sealed else "Done."

    async with talking_to(ScriptedModel(thinks("Hm") + says("Hi"), then=picky)) as (peer, thread):
        endings = [await peer.run(thread), await peer.run(thread)]
        await reload(peer, thread)
        endings.append(await peer.run(thread))

    assert [ending["status"] for ending in endings] == ["completed"] * 3


@pytest.mark.parametrize(("tokens", "cause"), [(10, "Limits.steps"), (99_000, "ompaction")])
async def test_a_loop_of_calls_or_compactions_ends_and_the_thread_goes_on(
    talking_to, tokens, cause
):
    script = ScriptedModel(then=says("On") + calls("add", a=1, b=1) + uses(input_tokens=tokens))
    facts = {"gpt-5": ModelFacts(context_window=100_000)}
    async with talking_to(script, limits=Limits(steps=10), model_facts=facts) as (peer, thread):
        assert cause in (await peer.run(thread, "The task"))["error"]["message"]
        assert "The task" in as_text(script.requests[-1])
        script.then = "Done."
        assert (await peer.run(thread))["status"] == "completed"


async def test_a_thread_over_the_window_is_compacted_with_less(talking_to):
    def small(body):
        too_long = len(as_text(body)) > 30_000
        return fails(400, code="context_length_exceeded") if too_long else "Done."

    script = ScriptedModel(*[calls("add", a="x" * 8000)] * 5, "Done.", then=small)
    async with talking_to(script) as (peer, thread):
        await peer.run(thread)
        assert (await peer.run(thread))["status"] == "completed"

    assert len(peer.items("contextCompaction")) == 1
