"""What every store must do, and what a session does when its store fails."""

import pytest
import trio
from helpers import open_in_memory, outline, until
from scenarios import Audit

from trio_agent import (
    FileStore,
    Interrupt,
    Limits,
    MemoryStore,
    StoreError,
    ThreadBusy,
    ThreadNotFound,
    load_history,
    tool,
)
from trio_agent.testing import FaultyStore, ScriptedModel, calls, fails, says, stalls, thinks


@pytest.fixture(params=["memory", "file", "file, synced first"])
def store(request, tmp_path):
    if request.param == "memory":
        return MemoryStore()
    return FileStore(tmp_path, sync_first="synced" in request.param)


async def test_a_resumed_thread_has_the_same_history_usage_and_prompt(store):
    model = ScriptedModel(thinks("Hm.") + calls("add", a=1, b=2), "Three.", fails(401), "More.")
    async with open_in_memory(model, store=store) as first:
        await first.run("1 + 2?")
        failed = await first.run("Again")
    assert (await store.read(first.id))[-1] == failed.ending

    async with open_in_memory(model, store=store, resume=first.id) as second:
        assert (second.id, second.history, second.usage) == (first.id, first.history, first.usage)
        await second.run("And?")

    assert model.requests[-1]["input"][:-1] == model.requests[-2]["input"]
    assert await load_history(store, first.id) == second.history


async def test_a_thread_has_one_writer_at_a_time(store):
    async with open_in_memory(ScriptedModel("Hello."), store=store) as session:
        with pytest.raises(ThreadBusy, match=session.id):
            async with open_in_memory(ScriptedModel(), store=store, resume=session.id):
                pass

        assert (await session.run("Hi")).text == "Hello."


@pytest.mark.parametrize("thread_id", ["unknown", "../../etc/passwd", ""])
async def test_an_unknown_thread_is_an_error_and_never_a_new_thread(store, thread_id):
    with pytest.raises(ThreadNotFound):
        async with open_in_memory(ScriptedModel(), store=store, resume=thread_id):
            pass


async def test_a_call_is_stored_before_it_runs(store):
    @tool
    async def look() -> str:
        return outline(await load_history(store, session.id))[-1]

    async with open_in_memory(
        ScriptedModel(calls("look"), "."), tools=[look], store=store
    ) as session:
        await session.run("Go")

    assert "output: call: look" in outline(session.history)


async def test_a_normal_ending_waits_for_a_slow_store(autojump_clock):
    store = FaultyStore(delay=2)
    async with open_in_memory(ScriptedModel("Hello."), store=store) as session:
        result = await session.run("Hi")

        assert (result.warnings, (await store.read(session.id))[-1]) == ((), result.ending)


@pytest.mark.parametrize(("fault", "cause"), [("fail", "No space left"), ("hang", "not answered")])
async def test_a_broken_store_is_warned_of_and_gets_its_backlog_later(fault, cause, autojump_clock):
    store = FaultyStore()
    async with open_in_memory(ScriptedModel("One.", "Two."), store=store) as session:
        getattr(store, fault)()
        *_, warning, ending = [event async for event in await session.start_turn("First")]

        assert (cause in warning.message, ending.last_message) == (True, "One.")
        assert trio.current_time() <= Limits().store_wait
        store.heal()
        assert (await session.run("Second")).warnings == ()
        assert await load_history(store, session.id) == session.history


async def test_a_store_that_hangs_cannot_delay_an_interrupt(autojump_clock):
    store = FaultyStore()
    async with open_in_memory(ScriptedModel(says("Half", stalls())), store=store) as session:
        store.hang()
        turn = await session.start_turn("Go")
        await until(turn, "text_delta")
        await turn.interrupt()

        assert trio.current_time() <= 0.11
        assert "store is failing" in (await turn.result()).warnings[0]
        store.heal()

    assert await load_history(store, session.id) == session.history


async def test_closing_with_records_unstored_is_an_error(autojump_clock):
    store = FaultyStore()
    store.fail()
    with pytest.raises(StoreError, match="No space left"):
        async with open_in_memory(ScriptedModel("Hello."), store=store) as session:
            await session.run("Hi")


@pytest.mark.parametrize("stop", ["replace", "interrupt by id"])
async def test_a_stop_hurries_a_finished_turn_that_waits_for_the_store(stop, autojump_clock):
    store = FaultyStore()
    async with open_in_memory(ScriptedModel(then="Done."), store=store) as session:
        store.hang()
        turn = await session.start_turn("Go")
        await trio.sleep(1)
        await session.start_turn("Queued behind it")
        await (
            session.start_task(Audit()) if stop == "replace" else session.submit(Interrupt(turn.id))
        )

        assert (await turn.result()).status == "completed"
        assert trio.current_time() <= 1.11
        store.heal()
