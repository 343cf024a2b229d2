"""A turn that runs to its end."""

import gc
import weakref
from contextlib import asynccontextmanager

import pytest
import trio
from helpers import add, nap, of_type, open_in_memory, outline, outputs, until, waiting

from trio_agent import (
    Compact,
    Extension,
    InvalidInput,
    InvalidOutput,
    Lagged,
    LimitReached,
    Limits,
    MemoryStore,
    Settings,
    TextDelta,
    TurnActive,
    Usage,
    open_session,
    to_json,
    tool,
)
from trio_agent.testing import (
    ScriptedModel,
    calls,
    calls_raw,
    goes_on,
    has_headers,
    pauses,
    says,
    stalls,
    thinks,
    uses,
    waits,
)


async def test_a_turn_runs_from_turn_started_to_turn_complete():
    async with open_in_memory(ScriptedModel(says("Hel", "lo."))) as session:
        turn = await session.start_turn("Hi")
        events = [event async for event in turn]

    assert [event.type for event in events] == [
        "turn_started",
        *("item_started", "item_completed"),
        *("item_started", "text_delta", "text_delta", "item_completed"),
        *("token_count", "raw_response_completed"),
        "turn_complete",
    ]
    assert {event.turn_id for event in events} == {turn.id}
    assert [to_json(event)["type"] for event in events] == [event.type for event in events]
    assert events[-1].last_message == "Hello."


async def test_a_tool_call_and_its_follow_up_are_two_requests_in_one_turn():
    model = ScriptedModel(calls("add", a=2, b=3), "Five.")
    async with open_in_memory(model) as session:
        with session.subscribe() as events:
            result = await session.run("2 + 3?")
            assert len(of_type(waiting(events), "turn_started")) == 1

    assert (result.status, result.text, result.ending.tool_calls) == ("completed", "Five.", 1)
    assert len(model.requests) == 2
    assert model.requests[1]["input"][-1]["output"] == "5"


async def test_after_a_turn_the_last_record_in_the_store_is_its_ending():
    store = MemoryStore()
    async with open_in_memory(ScriptedModel("Hello."), store=store) as session:
        result = await session.run("Hi")

        assert (await store.read(session.id))[-1] == result.ending
        assert result.ending.type == "turn_complete"


async def test_a_request_carries_the_settings_the_tools_and_the_history():
    model = ScriptedModel("One.", "Two.")
    settings = Settings(reasoning_effort="high", parallel_tool_calls=False)
    async with open_in_memory(model, instructions="Be brief.", settings=settings) as session:
        await session.run("First")
        await session.run("Second")

    first, second = model.requests
    assert (first["model"], first["instructions"]) == ("scripted", "Be brief.")
    assert (first["reasoning"], first["parallel_tool_calls"]) == ({"effort": "high"}, False)
    assert [spec["name"] for spec in first["tools"]] == ["add", "nap"]
    assert [item["role"] for item in second["input"]] == ["user", "assistant", "user"]
    assert second["input"][:1] == first["input"]
    assert second["prompt_cache_key"] == session.id


async def test_a_delta_is_passed_on_before_the_next_one_is_sent():
    seen = trio.Event()
    async with open_in_memory(ScriptedModel(says("a", waits(seen.wait), "b"))) as session:
        turn = await session.start_turn("Go")
        with trio.fail_after(5):
            assert (await until(turn, "text_delta")).text == "a"
        seen.set()

        assert (await turn.result()).text == "ab"


async def test_a_call_starts_before_its_response_ends(autojump_clock):
    model = ScriptedModel(calls("nap", seconds=5) + pauses(5), "Done.")
    async with open_in_memory(model) as session:
        assert (await session.run("Go")).ending.duration == 5


async def test_calls_run_side_by_side_and_their_outputs_keep_the_calls_order(autojump_clock):
    model = ScriptedModel(calls("nap", seconds=3) + calls("nap", seconds=1), "Done.")
    async with open_in_memory(model) as session:
        assert (await session.run("Go")).ending.duration == 3

    assert [output.text for output in outputs(session)] == ["slept 3", "slept 1"]


async def test_calls_run_in_turn_when_parallel_calls_are_off(autojump_clock):
    model = ScriptedModel(calls("nap", seconds=3) + calls("nap", seconds=1), "Done.")
    async with open_in_memory(model, settings=Settings(parallel_tool_calls=False)) as session:
        assert (await session.run("Go")).ending.duration == 4


async def test_an_exclusive_tool_overlaps_no_other_call(autojump_clock):
    @tool(parallel=False)
    async def alone() -> None:
        await trio.sleep(10)

    naps = calls("nap", seconds=1) + calls("nap", seconds=2)
    model = ScriptedModel(naps + calls("alone") + naps, "Done.")
    async with open_in_memory(model, tools=[nap, alone]) as session:
        assert (await session.run("Go")).ending.duration == 2 + 10 + 2


async def test_the_provider_can_ask_for_another_request():
    model = ScriptedModel(says("Looking.", phase="commentary") + goes_on(), "Found it.")
    async with open_in_memory(model) as session:
        assert (await session.run("Go")).text == "Found it."

    assert model.requests[1]["input"][-1]["phase"] == "commentary"


async def test_reasoning_is_streamed_and_sent_back_with_what_it_led_to():
    model = ScriptedModel(thinks("Add ", "them.") + calls("add", a=1, b=1), "Two.")
    async with open_in_memory(model) as session:
        events = [event async for event in await session.start_turn("1 + 1?")]

    assert [event.text for event in of_type(events, "reasoning_delta")] == ["Add ", "them."]
    assert model.requests[1]["input"][1]["encrypted_content"] == "sealed"


@pytest.mark.parametrize("reply", [thinks("Hm."), thinks("Hm.", encrypted=None) + says("Hi.")])
async def test_reasoning_that_a_server_would_refuse_stays_out_of_the_prompt(reply):
    model = ScriptedModel(reply, "Fine.")
    async with open_in_memory(model) as session:
        await session.run("One")

        assert (await session.run("Two")).text == "Fine."
        assert "reasoning: Hm." in outline(session.history)


async def test_usage_adds_up_for_the_turn_and_for_the_thread():
    first = calls("add", a=1, b=1) + uses(input_tokens=100, cached_input_tokens=40)
    second = says("Two.") + uses(input_tokens=1, output_tokens=7, reasoning_output_tokens=3)
    async with open_in_memory(ScriptedModel(first, second, "More.")) as session:
        result = await session.run("One")
        count = await until(await session.start_turn("Two"), "token_count")

    assert result.usage == Usage(
        input_tokens=101, cached_input_tokens=40, output_tokens=7, reasoning_output_tokens=3
    )
    assert (count.last.total_tokens, count.total.total_tokens) == (15, 123)
    assert session.usage == count.total


async def test_rate_limits_reach_the_session_and_its_subscribers():
    headers = {
        "x-ratelimit-limit-tokens": "1000",
        "x-ratelimit-remaining-tokens": "250",
        "x-ratelimit-reset-tokens": "1m30s",
    }
    async with open_in_memory(ScriptedModel(says("Hi.") + has_headers(headers))) as session:
        event = await until(await session.start_turn("Hi"), "rate_limits")

        [limit] = session.rate_limits
        assert event.limits == (limit,)
        assert (limit.name, limit.used_percent, limit.resets_in) == ("tokens", 75, 90)


async def test_an_output_schema_is_sent_for_its_own_turn_only():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    model = ScriptedModel('{"n": 1}', "Not JSON.", "Plain.")
    async with open_in_memory(model) as session:
        assert (await session.run("A", output_schema=schema)).output == {"n": 1}
        with pytest.raises(InvalidOutput, match="Not JSON"):
            _ = (await session.run("B", output_schema=schema)).output
        assert (await session.run("C")).output == "Plain."

    sent = model.requests[0]["text"]["format"]
    assert (sent["schema"], sent["strict"]) == (schema, True)
    assert "text" not in model.requests[2]


async def test_the_router_that_advertised_a_tool_runs_its_call():
    def swap_tools_and_call(request):
        session.set_tools([nap])
        return calls("add", a=1, b=2)

    model = ScriptedModel(swap_tools_and_call, "Done.")
    async with open_in_memory(model, tools=[add]) as session:
        await session.run("Go")

    assert outputs(session)[0].text == "3"
    assert [request["tools"][0]["name"] for request in model.requests] == ["add", "nap"]


async def test_missing_and_repeated_ids_and_names_cannot_poison_the_thread():
    store = MemoryStore()
    reply = (
        calls_raw("add", '{"a": 1, "b": 1}', call_id="")
        + calls_raw("add", '{"a": 2, "b": 2}', call_id="twin")
        + calls_raw("add", '{"a": 3, "b": 3}', call_id="twin")
        + calls_raw("", "{}", call_id="x" * 100)
        + calls_raw("a.b c", '{"cut": ')
    )
    model = ScriptedModel(reply, "Done.", "Again.")
    async with open_in_memory(model, store=store) as session:
        assert (await session.run("Go")).text == "Done."
    async with open_in_memory(model, store=store, resume=session.id) as resumed:
        assert (await resumed.run("More")).text == "Again."

    assert outline(outputs(session)) == ["output: 2", "output: 4", "output: 6", "failed", "failed"]
    assert model.requests[2]["input"][:-2] == model.requests[1]["input"]


async def test_a_model_that_never_stops_calling_meets_the_step_limit():
    model = ScriptedModel(then=calls("add", a=1, b=1))
    async with open_in_memory(model, limits=Limits(steps=5)) as session:
        result = await session.run("Go")

        assert isinstance(result.error, LimitReached)
        assert len(model.requests) == len(outputs(session)) == 5
        model.then = "Fine."
        assert (await session.run("Stop that")).text == "Fine."


async def test_too_many_calls_at_once_end_the_turn_with_valid_history():
    one = calls("add", a=1, b=1)
    model = ScriptedModel(one + one + one, "Fine.")
    async with open_in_memory(model, limits=Limits(calls_per_step=2)) as session:
        assert "calls_per_step" in (await session.run("Go")).error.message
        assert (await session.run("Again")).text == "Fine."


@pytest.mark.parametrize(("text", "cause"), [(" \n", "empty"), ("x" * 11, "limit of 10")])
async def test_unusable_input_is_refused_and_starts_no_turn(text, cause):
    async with open_in_memory(ScriptedModel(), limits=Limits(input_chars=10)) as session:
        with pytest.raises(InvalidInput, match=cause):
            await session.run(text)

        assert session.history == ()


async def test_start_turn_refuses_while_a_turn_is_active():
    async with open_in_memory(ScriptedModel(stalls())) as session:
        turn = await session.start_turn("One")
        with pytest.raises(TurnActive, match=turn.id):
            await session.start_turn("Two")


async def test_a_late_reader_gets_all_the_text_in_merged_deltas():
    words = [f"{number} " for number in range(3000)]
    async with open_in_memory(ScriptedModel(says(*words))) as session:
        turn = await session.start_turn("Count")
        await turn.result()
        events = [event async for event in turn]

    deltas = [event.text for event in events if isinstance(event, TextDelta)]
    assert (events[0].type, events[-1].type) == ("turn_started", "turn_complete")
    assert "".join(deltas) == "".join(words)
    assert len(deltas) < 1100


async def test_a_reader_past_the_limit_gets_an_error_and_the_turn_completes():
    model = ScriptedModel(calls("add", a=1, b=1), "Two.")
    async with open_in_memory(model, limits=Limits(unread_events=4)) as session:
        turn = await session.start_turn("Go")

        assert (await turn.result()).text == "Two."
        with pytest.raises(Lagged):
            await until(turn, "turn_complete")


async def test_by_default_a_thread_is_stored_under_the_home_folder(home):
    async with open_session(ScriptedModel("Hello.")) as session:
        await session.run("Hi")

    assert "Hello." in (home / "threads" / f"{session.id}.jsonl").read_text()


async def test_without_a_workspace_the_model_can_run_no_command():
    model = ScriptedModel(calls("exec_command", cmd="true"), "Oh.")
    async with open_in_memory(model, tools=[]) as session:
        await session.run("Go")

    assert "tools" not in model.requests[0]
    assert "There is no tool 'exec_command'" in outputs(session)[0].text


@pytest.mark.parametrize("limit", [{"tool_output_chars": 1e5}, {"steps": 0}, {"grace": -1}])
def test_a_limit_that_cannot_work_is_refused(limit):
    with pytest.raises((TypeError, ValueError), match=next(iter(limit))):
        Limits(**limit)


async def test_a_prewarm_that_fails_harms_no_turn():
    class Cold(ScriptedModel):
        @asynccontextmanager
        async def connect(self):
            async with super().connect() as connection:
                connection.prewarm = lambda prompt: trio.to_thread.run_sync(int, "not a number")
                yield connection

    async with open_in_memory(Cold(pauses(0.02) + says("Warm."))) as session:
        assert (await session.run("Go")).text == "Warm."


async def test_turns_that_replace_each_other_cannot_pile_up():
    async with open_in_memory(ScriptedModel(), limits=Limits(pending_inputs=2)) as session:
        session.submit_now(Compact())
        session.submit_now(Compact())
        with pytest.raises(LimitReached, match="2 turns"):
            session.submit_now(Compact())


async def test_an_ended_turn_is_freed_without_the_garbage_collector():
    class Watcher(Extension):
        def turn_started(self, turn):
            turns.append(weakref.ref(turn))

    turns = []
    model = ScriptedModel(calls("add", a=1, b=2), "Three.", says("Half", stalls()), "Last.")
    gc.disable()
    try:
        async with open_in_memory(model, extensions=[Watcher()]) as session:
            await session.run("Add")
            await until(turn := await session.start_turn("Stall"), "text_delta")
            await turn.interrupt()
            del turn
            await session.run("Go on")
            assert [each() for each in turns[:2]] == [None, None]
    finally:
        gc.enable()
