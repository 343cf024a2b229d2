"""Stopping a turn: by request, by cancellation, from a thread, and by leaving the session."""

import threading

import pytest
import trio
from helpers import add, nap, of_type, open_in_memory, outline, outputs, until, user_texts, waiting

from trio_agent import (
    Interrupt,
    Limits,
    MemoryStore,
    SessionClosed,
    ToolContext,
    load_history,
    tool,
)
from trio_agent.testing import (
    ScriptedModel,
    calls,
    calls_raw,
    fails,
    says,
    stalls,
    thinks,
    uses,
)


@tool(graceful=True)
async def stubborn() -> None:
    await trio.sleep_forever()


async def time_to_stop(turn):
    await trio.sleep(0.01)
    asked = trio.current_time()
    await turn.interrupt()
    return trio.current_time() - asked


@pytest.mark.parametrize(
    "reply",
    [stalls(), thinks("Hm", stalls()), says("Half", stalls()), fails(500), calls("nap", seconds=9)],
    ids=["first byte", "reasoning", "text", "backoff", "plain tool"],
)
async def test_with_nothing_to_wind_down_an_interrupt_takes_no_time(reply, autojump_clock):
    model = ScriptedModel(reply, "Still here.")
    async with open_in_memory(model) as session:
        turn = await session.start_turn("Go")

        assert await time_to_stop(turn) == 0
        assert (await turn.result()).status == "interrupted"
        assert (await session.run("And now?")).text == "Still here."

    assert "<turn_aborted>" in user_texts(model.requests[1])[-2]


@pytest.mark.parametrize("grace", [0, 0.1, 2])
async def test_a_tool_that_ignores_the_token_is_stopped_at_the_deadline(grace, autojump_clock):
    model = ScriptedModel(calls("stubborn"))
    async with open_in_memory(model, tools=[stubborn], limits=Limits(grace=grace)) as session:
        turn = await session.start_turn("Go")

        assert await time_to_stop(turn) == pytest.approx(grace)
        assert (await turn.result()).warnings == ()


async def test_what_a_graceful_tool_returns_is_recorded(autojump_clock):
    @tool(graceful=True)
    async def careful(context: ToolContext) -> str:
        await context.token.wait()
        await trio.sleep(0.03)
        return "saved"

    async with open_in_memory(ScriptedModel(calls("careful")), tools=[careful]) as session:
        assert await time_to_stop(await session.start_turn("Go")) == pytest.approx(0.03)

    assert outline(session.history)[-2:] == ["output: saved", "turn_aborted"]


async def test_a_shielded_tool_is_fenced_and_named_and_closing_waits_for_it(autojump_clock):
    @tool
    async def hides(context: ToolContext) -> str:
        with trio.CancelScope(shield=True):
            await trio.sleep(60)
        context.progress("late")
        context.write("late")
        return "late"

    async with open_in_memory(ScriptedModel(calls("hides"), "Fine."), tools=[hides]) as session:
        events = session.subscribe()
        turn = await session.start_turn("Go")

        assert 0.1 <= await time_to_stop(turn) <= 0.11
        [warning] = (await turn.result()).warnings
        assert "tool hides" in warning
        assert "test_interrupts.py" in warning
        assert (await session.run("Next")).text == "Fine."
        assert trio.current_time() < 1

    assert trio.current_time() >= 60
    assert "late" not in repr([*waiting(events), *session.history])


async def test_a_sync_tool_is_abandoned_with_a_warning():
    release = threading.Event()

    @tool
    def blocks(context: ToolContext) -> str:
        context.write("began")
        release.wait(30)
        return "late"

    async with open_in_memory(ScriptedModel(calls("blocks")), tools=[blocks]) as session:
        turn = await session.start_turn("Go")
        await until(turn, "tool_output_delta")
        await turn.interrupt()
        release.set()

        assert "blocks is still running" in (await turn.result()).warnings[0]
        assert outputs(session)[0].text.endswith("Output so far:\nbegan")


async def test_whoever_reloads_at_turn_aborted_finds_all_that_was_shown():
    store = MemoryStore()
    first = calls("add", a=1, b=2) + uses(input_tokens=11)
    model = ScriptedModel(first, says("One ", "two ", "three", stalls()))
    async with open_in_memory(model, store=store) as session:
        turn = await session.start_turn("Go")
        await until(turn, "text_delta", 3)
        await session.submit(Interrupt())
        await until(turn, "turn_aborted")
        stored = await load_history(store, session.id)
        result = await turn.result()

    assert stored == session.history
    assert outline(stored) == [
        *("user: Go", "call: add", "output: 3"),
        *("partial: One two three", "turn_aborted"),
    ]
    assert (result.text, result.usage.input_tokens) == ("One two three", 11)


@pytest.mark.parametrize("freeform", [False, True])
async def test_an_interrupted_call_has_one_output_of_its_own_type(freeform, autojump_clock):
    store = MemoryStore()
    model = ScriptedModel(calls_raw("nap", '{"seconds": 9}', freeform=freeform), "A", "B")
    async with open_in_memory(model, store=store) as session:
        await time_to_stop(await session.start_turn("Go"))
        assert (await session.run("Next")).text == "A"
    async with open_in_memory(model, store=store, resume=session.id) as session:
        assert (await session.run("After a resume")).text == "B"

    output = model.requests[-1]["input"][2]
    assert output["type"] == ("custom_tool_call_output" if freeform else "function_call_output")
    assert "interrupted" in output["output"]


async def test_cancelling_the_caller_of_run_stops_the_tools(autojump_clock):
    ticks = []

    @tool
    async def raises() -> None:
        await trio.lowlevel.checkpoint()
        raise ValueError("no")

    @tool
    async def ticks_on() -> None:
        while True:
            ticks.append(trio.current_time())
            await trio.sleep(1)

    model = ScriptedModel(calls("add", a=1, b=1) + calls("raises") + calls("ticks_on"))
    async with open_in_memory(model, tools=[add, raises, ticks_on]) as session:
        with trio.move_on_after(2.5) as scope:
            await session.run("Go")

        assert scope.cancelled_caught
        assert outline(session.history)[-4:] == [
            "output: 2",
            "failed",
            "interrupted",
            "turn_aborted",
        ]
        await trio.sleep(10)

    assert ticks == [0, 1, 2]


async def test_cancelling_the_session_gives_the_turn_its_grace_and_stores_it(autojump_clock):
    store = MemoryStore()
    with trio.move_on_after(1) as scope:
        model = ScriptedModel(calls("stubborn"))
        async with open_in_memory(model, tools=[stubborn], store=store) as session:
            await session.start_turn("Go")
            await trio.sleep_forever()

    assert scope.cancelled_caught
    assert trio.current_time() == pytest.approx(1.1)
    assert (await store.read(session.id))[-1].type == "turn_aborted"


@pytest.mark.parametrize("error", [ValueError("mine"), KeyboardInterrupt(), SystemExit(3)])
async def test_an_error_in_the_body_aborts_the_turn_and_comes_out_as_itself(error):
    store, threads = MemoryStore(), []

    async def body():
        async with open_in_memory(ScriptedModel(says("Half", stalls())), store=store) as session:
            threads.append(session.id)
            await until(await session.start_turn("Go"), "text_delta")
            raise error

    with pytest.raises(type(error)) as caught:
        await body()

    assert caught.value is error
    assert outline(await load_history(store, *threads))[-2:] == ["partial: Half", "turn_aborted"]


async def test_a_closed_session_refuses_work():
    async with open_in_memory(ScriptedModel()) as session:
        pass

    with pytest.raises(SessionClosed):
        await session.run("Hi")
    with pytest.raises(SessionClosed):
        await session.submit(Interrupt())


async def test_a_repeated_interrupt_never_moves_the_deadline(autojump_clock):
    async with open_in_memory(ScriptedModel(calls("stubborn")), tools=[stubborn]) as session:
        events = session.subscribe()
        turn = await session.start_turn("Go")
        await trio.sleep(1)
        turn.interrupt_nowait()
        await trio.sleep(0.06)
        await turn.interrupt()

        assert trio.current_time() == pytest.approx(1.1)
        await turn.interrupt()

    assert len(of_type(waiting(events), "turn_aborted")) == 1


async def test_a_late_interrupt_never_reaches_the_next_turn(autojump_clock):
    model = ScriptedModel("One.", calls("nap", seconds=1), "Two.")
    async with open_in_memory(model, tools=[nap]) as session:
        first = await session.start_turn("A")
        await first.result()
        second = await session.start_turn("B")
        await first.interrupt()
        first.interrupt_from_thread()
        await session.submit(Interrupt(first.id))

        assert (await first.result()).status == "completed"
        assert (await second.result()).text == "Two."


async def test_an_interrupt_is_asked_for_even_by_a_cancelled_caller():
    async with open_in_memory(ScriptedModel(stalls())) as session:
        turn = await session.start_turn("Go")
        with trio.CancelScope() as scope:
            scope.cancel()
            await turn.interrupt()

        assert (await turn.result()).status == "interrupted"


@pytest.mark.parametrize("through", ["turn", "session"])
async def test_another_thread_can_interrupt(through):
    async with open_in_memory(ScriptedModel(says("Half", stalls()))) as session:
        turn = await session.start_turn("Go")
        await until(turn, "text_delta")
        target = turn if through == "turn" else session
        thread = threading.Thread(target=target.interrupt_from_thread)
        thread.start()

        assert (await turn.result()).status == "interrupted"
        thread.join()
