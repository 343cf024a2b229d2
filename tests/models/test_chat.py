"""Chat Completions and its dialects, on real sockets."""

import dataclasses
from contextlib import asynccontextmanager

import pytest
from helpers import QUICK_RETRIES, eventually, of_type, open_in_memory, outline, outputs

from trio_agent import Settings, Usage
from trio_agent.models import Chat, Prompt
from trio_agent.protocol.images import Image
from trio_agent.protocol.items import (
    AgentMessage,
    Compaction,
    Mail,
    ShellCommand,
    ToolCall,
    ToolOutput,
    UserMessage,
)
from trio_agent.testing import (
    ScriptedModel,
    calls,
    drops,
    request_problems,
    says,
    sends,
    serve,
    stalls,
    thinks,
    uses,
)

DONE = sends(b"data: [DONE]\n\n")


@asynccontextmanager
async def open_chat(*replies, **options):
    async with serve(ScriptedModel(*replies)) as server:
        model = Chat("m", base_url=server.base_url, retry=QUICK_RETRIES, **options)
        async with open_in_memory(model, instructions="Be brief.") as session:
            yield session, server.model


def delta(finish=None, **fields):
    return sends({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def fragment(arguments, name=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def roles(request):
    return [message["role"] for message in request["messages"]]


async def sent_for(*items):
    events = []
    async with (
        serve(ScriptedModel("Fine.")) as server,
        Chat("m", base_url=server.base_url).connect() as connection,
    ):
        prompt = Prompt(thread_id="t", turn_id="1", settings=Settings(model="m"), items=items)
        await connection.stream(prompt, events.append)
    return server.model.requests[0]["messages"], events


async def test_a_turn_with_reasoning_calls_and_usage():
    counts = {"input_tokens": 9, "cached_input_tokens": 4, "output_tokens": 3}
    first = thinks("H", "m.") + says("Add", "ing.") + calls("add", a=1, b=2) + uses(**counts)
    last = says("Three.") + uses(reasoning_output_tokens=1)
    async with open_chat(first, last) as (session, model):
        result = await session.run("1 + 2?")

    assert (result.text, result.usage) == ("Three.", Usage(**counts, reasoning_output_tokens=1))
    request = model.requests[1]
    assert roles(request) == ["system", "user", "assistant", "tool"]
    assistant, output = request["messages"][2:]
    assert (assistant["content"], assistant["reasoning_content"]) == ("Adding.", "Hm.")
    assert (output["tool_call_id"], output["content"]) == (assistant["tool_calls"][0]["id"], "3")
    assert request["stream_options"] == {"include_usage": True}
    assert request["tools"][0]["function"]["name"] == "add"


ONE, TWO, THREE = (f'{{"a": {n}, "b": 0}}' for n in (1, 2, 3))
DIALECTS = {
    "all at index 0": [
        fragment(text, "add", id=id, index=0)
        for id, text in zip("xyz", (ONE, TWO, THREE), strict=True)
    ],
    "no id and no index": [fragment(text, "add") for text in (ONE, TWO, THREE)],
    "one id for all": [
        fragment(part, name, id="x", index=0)
        for text in (ONE, TWO, THREE)
        for part, name in (("", "add"), (text[:4], None), (text[4:], None))
    ],
    "objects": [fragment({"a": n, "b": 0}, "add", id=f"c{n}", index=n) for n in (1, 2, 3)],
    "interleaved": [
        *(fragment('{"a": ', "add", id=f"c{n}", index=n) for n in (1, 2, 3)),
        *(fragment(f'{n}, "b": 0}}', index=n) for n in (3, 1, 2)),
    ],
    "id and name repeated": [
        fragment(part, "add", id=text[6], index=int(text[6]))
        for text in (ONE, TWO, THREE)
        for part in (text[:4], text[4:], "")
    ],
}


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_three_calls_stay_three_whatever_the_dialect(dialect):
    reply = sum(DIALECTS[dialect], delta()) + delta("stop") + DONE
    async with open_chat(reply, "Done.") as (session, _):
        assert (await session.run("Go")).text == "Done."
        assert [output.text for output in outputs(session)] == ["1", "2", "3"]


async def test_a_call_starts_before_the_stream_ends():
    reply = calls("add", a=1, b=1) + fragment("{", "add", id="next", index=1) + stalls()
    async with open_chat(reply) as (session, _):
        await session.start_turn("Go")
        await eventually(lambda: outputs(session))

        assert outline(session.history) == ["user: Go", "call: add", "output: 2"]


@pytest.mark.parametrize(
    ("option", "echoed"), [(None, ["reasoning"]), ("thinking", ["thinking"]), ("", [])]
)
async def test_reasoning_goes_back_in_the_field_that_it_came_in(option, echoed):
    reply = delta(reasoning="Hm.", content="") + says("One.")
    async with open_chat(reply, "Two.", reasoning_field=option) as (session, model):
        await session.run("A")
        await session.run("B")

    assert [
        key for key, value in model.requests[1]["messages"][2].items() if value == "Hm."
    ] == echoed


async def test_inputs_and_the_marker_of_an_interrupt_merge_into_one_message():
    async with open_chat(stalls(), "Fine.") as (session, model):
        turn = await session.start_turn("First")
        await eventually(lambda: model.requests)
        await turn.interrupt()
        assert (await session.run("Second")).text == "Fine."
        assert outline(session.history)[:3] == ["user: First", "turn_aborted", "user: Second"]

    [_, message] = model.requests[1]["messages"]
    assert message["content"].startswith("First\n\n<turn_aborted>")
    assert message["content"].endswith("</turn_aborted>\n\nSecond")


async def test_every_kind_of_item_finds_a_place_between_alternating_roles():
    image = Image(url="data:image/png;base64,AAAA")
    messages, events = await sent_for(
        AgentMessage(id="", text="Left by a cut."),
        Compaction(encrypted_content="sealed"),
        UserMessage(id="", text="Look", images=(image,)),
        ToolCall(id="c", name="apply_patch", arguments="*** Begin", freeform=True),
        ToolOutput(call_id="c", text="Done", freeform=True, images=(image,)),
        Mail(author="/root", recipient="/root/a", text="Hello"),
        ShellCommand(id="", command="ls", exit_code=0),
        AgentMessage(id="", text="And so"),
    )

    order = "user assistant user assistant tool assistant user assistant user"
    assert [message["role"] for message in messages] == order.split()
    assert messages[3]["tool_calls"][0]["function"]["arguments"] == '{"input":"*** Begin"}'
    assert messages[2]["content"][2] == messages[6]["content"][1]
    assert messages[2]["content"][2] == {"type": "image_url", "image_url": {"url": image.url}}
    assert [part["text"][:9] for part in messages[6]["content"][2:]] == ["<agent_me", "<user_she"]
    assert "cannot read the summary" in events[0].message


@pytest.mark.parametrize("order", ["user user", "assistant user", "user assistant", "user system"])
def test_the_scripted_server_wants_alternating_roles(order):
    messages = [{"role": role, "content": "x"} for role in order.split()]
    assert "must alternate" in request_problems({"messages": messages})[0]


@dataclasses.dataclass
class City:
    name: str


async def test_an_output_schema_and_extra_fields_are_sent():
    extra = {"temperature": 0, "stream_options": None}
    async with open_chat('{"name": "Oslo"}', extra_body=extra) as (session, model):
        assert (await session.run("Where?", output_type=City)).output == City("Oslo")

    [request] = model.requests
    assert request["response_format"]["json_schema"]["schema"]["required"] == ["name"]
    assert (request["temperature"], "stream_options" in request) == (0, False)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (delta(content="Half") + delta("length"), "response_incomplete"),
        (fragment('{"a"', "add") + delta("length"), "response_incomplete"),
        (sends({"error": {"message": "No", "code": 400}}), "bad_request"),
        (sends({"object": "error", "message": "No", "code": 401}), "authentication_failed"),
        (sends(b'error: {"type": "exceed_context_size_error"}\n\n'), "context_window_exceeded"),
    ],
)
async def test_a_failure_in_the_stream_is_told_apart(reply, code):
    async with open_chat(reply) as (session, _):
        assert (await session.run("Go")).error.code == code
        assert outputs(session) == []


@pytest.mark.parametrize(
    "reply",
    [says("Half", drops()), DONE, delta("abort"), sends({"error": "Gone"}), sends({"choices": 1})],
)
async def test_a_broken_stream_is_retried(reply):
    async with open_chat(reply, "Whole.") as (session, _):
        events = [event async for event in await session.start_turn("Go")]

    assert (len(of_type(events, "stream_error")), events[-1].last_message) == (1, "Whole.")


@pytest.mark.parametrize("ending", [delta("stop") + drops(), DONE])
async def test_an_answer_needs_only_one_of_its_two_endings(ending):
    running = [sends({"usage": {"completion_tokens": n}}) for n in (1, 2)]
    async with open_chat(sum(running, delta(content="Whole.")) + ending) as (session, _):
        result = await session.run("Go")

    assert (result.text, result.usage.output_tokens) == ("Whole.", 2)


async def test_a_thread_is_compacted_by_asking_whatever_the_strategy():
    async with open_chat("One.", "Summary.", "Two.") as (session, model):
        await session.run("First", settings=Settings(compaction="remote_v2"))
        await session.compact()
        await session.run("Second")

    assert roles(model.requests[-1]) == ["system", "user"]
    assert "Summary." in model.requests[-1]["messages"][1]["content"]
