"""Ops, steering and settings."""

import pytest
import trio
from helpers import of_type, open_in_memory, outline, until, user_texts, waiting

from trio_agent import (
    Constraints,
    ConstraintViolation,
    Interrupt,
    LimitReached,
    Limits,
    MemoryStore,
    NoActiveTurn,
    Responses,
    SessionClosed,
    Settings,
    Shutdown,
    ThreadSettings,
    UserInput,
    tool,
)
from trio_agent.testing import FaultyStore, ScriptedModel, calls, drops, pauses, says, stalls


async def test_input_starts_a_turn_under_the_id_of_its_submission():
    async with open_in_memory(ScriptedModel("Hello.")) as session:
        with session.subscribe() as events:
            submission = await session.submit(UserInput("Hi"), client_message_id="mine")
            ending = await until(events, "turn_complete")

    assert ending.turn_id == ending.submission_id == submission
    assert (session.history[0].id, session.history[0].client_id) == (submission, "mine")


async def test_input_steers_the_active_turn_which_answers_it(autojump_clock):
    model = ScriptedModel(says("One", pauses(1), "."), "Two.")
    async with open_in_memory(model) as session:
        events = session.subscribe()
        await session.submit(UserInput("First"))
        steer = await session.submit(UserInput("Second"))
        await trio.sleep(5)

    seen = waiting(events)
    assert len(of_type(seen, "turn_started")) == 1
    assert [event.type for event in seen if event.submission_id == steer] == [
        "item_started",
        "item_completed",
    ]
    assert [user_texts(request) for request in model.requests] == [["First"], ["First", "Second"]]
    assert outline(session.history) == ["user: First", "agent: One.", "user: Second", "agent: Two."]


@pytest.mark.parametrize("interrupted", [False, True])
async def test_steers_in_a_stream_a_tool_and_a_backoff_are_all_kept(interrupted, autojump_clock):
    model = ScriptedModel(says("Hm", pauses(1)) + calls("nap", seconds=1), drops(), then="Done.")
    async with open_in_memory(model) as session:
        turn = await session.start_turn("Go")
        await until(turn, "text_delta")
        await turn.steer("in a stream")
        await trio.sleep(1.5)
        await turn.steer("in a tool")
        await until(turn, "stream_error")
        await turn.steer("in a backoff")
        if interrupted:
            await turn.interrupt()
        await turn.result()

        assert (await session.run("Next")).text == "Done."

    lines = outline(session.history)
    assert lines[2:6] == ["call: nap", "output: slept 1", "user: in a stream", "user: in a tool"]
    assert lines[6:].count("user: in a backoff") == 1


async def test_once_the_ending_is_being_stored_a_steer_is_refused_and_input_starts_a_turn():
    store = FaultyStore()
    async with open_in_memory(ScriptedModel("One.", "Two."), store=store) as session:
        events = session.subscribe()
        store.hang()
        turn = await session.start_turn("First")
        await trio.testing.wait_all_tasks_blocked()

        with pytest.raises(NoActiveTurn):
            await turn.steer("Too late")
        second = await session.submit(UserInput("Second"))
        store.heal()

        assert (await until(events, "turn_complete", 2)).turn_id == second
    assert outline(session.history) == ["user: First", "agent: One.", "user: Second", "agent: Two."]


async def test_input_during_an_abort_waits_for_its_ending(autojump_clock):
    @tool(graceful=True)
    async def stubborn() -> None:
        await trio.sleep_forever()

    async with open_in_memory(
        ScriptedModel(calls("stubborn"), "Two."), tools=[stubborn]
    ) as session:
        events = session.subscribe()
        await session.submit(UserInput("First"))
        await trio.sleep(1)
        await session.submit(Interrupt())
        await session.submit(UserInput("Second"))
        await trio.sleep(1)

    marks = [event.type for event in waiting(events) if event.type.startswith("turn_")]
    assert marks == ["turn_started", "turn_aborted", "turn_started", "turn_complete"]


async def test_a_turn_that_is_interrupted_before_it_runs_still_records_its_input():
    async with open_in_memory(ScriptedModel(then=stalls())) as session:
        first = await session.start_turn("First")
        first.interrupt_nowait()
        second = await session.start_turn("Second")
        await second.interrupt()

        kinds = [event.type async for event in second]

    assert (kinds[0], kinds[-1]) == ("turn_started", "turn_aborted")
    assert outline(session.history) == [
        "user: First",
        "turn_aborted",
        "user: Second",
        "turn_aborted",
    ]


async def test_pending_steers_have_a_limit():
    async with open_in_memory(ScriptedModel(stalls()), limits=Limits(pending_inputs=1)) as session:
        turn = await session.start_turn("Go")
        await until(turn, "item_completed")
        await turn.steer("One")
        with pytest.raises(LimitReached, match="pending_inputs"):
            await turn.steer("Two")


@pytest.mark.parametrize(
    ("op", "code"),
    [
        (Interrupt(), "no_active_turn"),
        (UserInput("Hi", expected_turn_id="other"), "no_active_turn"),
        (UserInput(""), "invalid_input"),
        (UserInput("Hi", output_schema={"type": object()}), "invalid_input"),
        (UserInput("Hi", output_schema="object"), "invalid_input"),
        ("Hi", "invalid_input"),
        (UserInput("Hi", settings=Settings(model="big", instructions="x")), "constraint_violation"),
        (UserInput("Hi", settings=Settings(reasoning_effort="\udcff")), "constraint_violation"),
        (ThreadSettings(Settings(model="big", instructions="x")), "constraint_violation"),
    ],
)
async def test_an_op_that_cannot_apply_gets_an_error_and_changes_nothing(op, code):
    constraints = Constraints(model=["scripted"])
    async with open_in_memory(ScriptedModel("Fine."), constraints=constraints) as session:
        settings, events = session.settings, session.subscribe()
        submission = await session.submit(op)
        event = await events.receive()

        assert (event.type, event.submission_id, event.error.code) == ("error", submission, code)
        assert (session.settings, session.history) == (settings, ())
        assert (await session.run("Go on")).text == "Fine."


async def test_a_steer_for_another_turn_is_refused():
    async with open_in_memory(ScriptedModel(stalls())) as session:
        events = session.subscribe()
        turn = await session.start_turn("Go")
        await session.submit(UserInput("Steer", expected_turn_id="other"))

        assert turn.id in (await until(events, "error")).error.message
    assert "user: Steer" not in outline(session.history)


async def test_a_session_cannot_open_outside_its_constraints():
    with pytest.raises(ConstraintViolation, match="'scripted'"):
        async with open_in_memory(ScriptedModel(), constraints=Constraints(model=["other"])):
            pass


async def test_a_models_name_that_is_not_utf_8_is_refused_by_name():
    with pytest.raises(ValueError, match=r"name 'a\\udcff' is not valid UTF-8"):
        Responses("a\udcff")
    async with open_in_memory(ScriptedModel()) as session:
        with pytest.raises(ConstraintViolation, match=r"model cannot be .* UTF-8"):
            await session.run("Hi", settings=Settings(model="a\udcff"))


async def test_settings_are_fixed_for_a_turn_and_change_for_the_next(autojump_clock):
    model = ScriptedModel(calls("nap", seconds=2), then="Done.")
    async with open_in_memory(model) as session:
        events = session.subscribe()
        turn = await session.start_turn("One", settings=Settings(model="a"))
        await trio.sleep(1)
        change = await session.submit(ThreadSettings(Settings(model="b")))
        await turn.result()
        await session.run("Two")

    assert [request["model"] for request in model.requests] == ["a", "a", "b"]
    assert of_type(waiting(events), "settings_changed")[-1].submission_id == change


async def test_shutdown_aborts_the_turn_frees_the_thread_and_ends_the_events():
    store = MemoryStore()
    async with open_in_memory(ScriptedModel(stalls()), store=store) as session:
        events = session.subscribe()
        await session.start_turn("Go")
        submission = await session.submit(Shutdown())
        *_, aborted, last = [event async for event in events]

        assert (aborted.type, last.type) == ("turn_aborted", "shutdown_complete")
        assert last.submission_id == submission
        with pytest.raises(SessionClosed):
            await session.run("More")
        async with open_in_memory(ScriptedModel(), store=store, resume=session.id) as again:
            assert outline(again.history) == ["user: Go", "turn_aborted"]


async def test_submissions_are_handled_in_arrival_order_beyond_the_queues_size():
    async with open_in_memory(ScriptedModel()) as session:
        events = session.subscribe()
        sent = []

        async def submit(number):
            sent.append(str(number))
            await session.submit(ThreadSettings(Settings(model=str(number))))

        async with trio.open_nursery() as nursery:
            for number in range(1500):
                nursery.start_soon(submit, number)

    assert [event.settings.model for event in of_type(waiting(events), "settings_changed")] == sent


async def test_an_earlier_answer_does_not_pass_for_the_answer_to_a_steer():
    async with open_in_memory(ScriptedModel("Paris.", says())) as session:
        turn = await session.start_turn("The capital of France?")
        await turn.steer("No, of Spain")
        result = await turn.result()

    assert (result.text, result.warnings) == ("", ("The model's last response has no text.",))
