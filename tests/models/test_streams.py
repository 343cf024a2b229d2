"""Streams as servers really send them."""

import json

import pytest
import trio
from helpers import open_in_memory, outline, outputs
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_agent import FileStore, LimitReached, RetryPolicy, tool
from trio_agent.testing import ScriptedModel, calls, drops, says, sends

SEPARATORS = "a\u2028b\u2029c\x85d\x0b\x0c\x1c é 😀"


def delta(text):
    return {"type": "response.output_text.delta", "item_id": "m", "delta": text}


async def answer_to(*replies):
    async with open_in_memory(ScriptedModel(*replies, retry=RetryPolicy(retries=0))) as session:
        return await session.run("Go")


async def test_unicode_separators_survive_the_stream_the_tool_and_the_store(tmp_path):
    @tool
    def echo(text: str) -> str:
        return text

    model, store = ScriptedModel(calls("echo", text=SEPARATORS), SEPARATORS), FileStore(tmp_path)
    async with open_in_memory(model, tools=[echo], store=store) as session:
        assert (await session.run(SEPARATORS)).text == SEPARATORS
    async with open_in_memory(model, store=store, resume=session.id) as resumed:
        assert resumed.history == session.history

    assert outputs(resumed)[0].text == resumed.history[0].text == SEPARATORS


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    texts=st.lists(st.text(min_size=1, max_size=8), min_size=1, max_size=4),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    size=st.integers(1, 40),
)
def test_any_line_ending_and_any_chunking_give_the_same_text(texts, newline, size):
    events = (f"data:{json.dumps(delta(text), ensure_ascii=False)}" for text in texts)
    stream = "".join(f": note{newline}id: 1{newline}{event}{newline * 2}" for event in events)
    data = stream.encode()
    reply = sends(b"")
    for start in range(0, len(data), size):
        reply += sends(data[start : start + size])

    assert trio.run(answer_to, reply).text == "".join(texts)


async def test_a_lone_surrogate_cannot_poison_the_thread(tmp_path):
    model = ScriptedModel(sends(delta("a\ud83db")), "Fine.")
    async with open_in_memory(model, store=FileStore(tmp_path)) as session:
        assert (await session.run("x\udc80y")).text == "a\ufffdb"
        assert (await session.run("Next")).text == "Fine."


async def test_unknown_events_and_items_are_passed_over():
    unknown_item = {"type": "response.output_item.done", "item": {"type": "hologram"}}
    reply = sends({"type": "response.novelty"}) + sends(unknown_item) + says("Fine.")

    assert (await answer_to(reply + sends(b"data: [DONE]\n\n"))).text == "Fine."


async def test_items_that_come_only_with_the_last_event_are_taken():
    message = {"type": "message", "content": [{"type": "output_text", "text": "Whole."}]}
    last = {"type": "response.completed", "response": {"output": [message]}}

    assert (await answer_to(sends(last))).text == "Whole."


async def test_a_connection_that_drops_after_the_last_event_is_no_failure():
    last = sends({"type": "response.completed", "response": {}})

    assert (await answer_to(says("Fine.") + last + drops())).text == "Fine."


@pytest.mark.parametrize(
    "event",
    [[1], {"type": "response.output_text.delta"}, delta(5), {"type": "response.output_item.done"}],
)
async def test_an_event_of_the_wrong_shape_is_a_stream_failure(event):
    error = (await answer_to(sends(event))).error

    assert (error.code, "cannot be read" in error.message) == ("stream_failed", True)


async def test_an_endless_event_meets_a_limit():
    assert isinstance((await answer_to(sends(b"data: " + b"x" * 2**25))).error, LimitReached)


async def test_an_empty_answer_is_kept_out_of_the_next_prompt():
    async with open_in_memory(ScriptedModel(says(), "Fine.")) as session:
        assert (await session.run("One")).text == ""
        assert (await session.run("Two")).text == "Fine."

    assert outline(session.history)[1] == "agent: "
