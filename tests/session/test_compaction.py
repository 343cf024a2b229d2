"""Keeping a thread inside the model's window."""

import json

import pytest
import trio
from helpers import add, of_type, open_in_memory, open_over_http, outline, until, user_texts

from trio_agent import (
    ActiveTurnNotSteerable,
    Compact,
    ContextWindowExceeded,
    FileStore,
    Hook,
    InterAgentCommunication,
    LimitReached,
    MemoryStore,
    ModelFacts,
    Settings,
    UserInput,
    load_history,
    tool,
)
from trio_agent.testing import (
    ScriptedModel,
    calls,
    compacts,
    fails,
    open_checked_session,
    pauses,
    says,
    stalls,
    thinks,
    uses,
)

ADD, FULL = calls("add", a=1, b=1), uses(input_tokens=950)
OVERFLOW = fails(400, code="context_length_exceeded")
SMALL = {"": ModelFacts(context_window=1000)}
PNG = b"\x89PNG\r\n\x1a\n" + bytes(100_000)


def open_small(model, **options):
    return open_checked_session(model, **{"tools": [add], "model_facts": SMALL, **options})


def asks_for_a_summary(request):
    return "replaced by a summary" in str(request["input"][-1])


async def test_a_full_thread_is_compacted_before_the_next_turns_first_request():
    model = ScriptedModel(says("One.") + FULL, "They said one.", "Two.")
    async with open_small(model) as session:
        await session.run("First")
        events = [event async for event in await session.start_turn("Second")]

        assert outline(session.history) == ["user: First", "summary", "user: Second", "agent: Two."]

    assert (asks_for_a_summary(model.requests[1]), "tools" in model.requests[1]) == (True, False)
    assert "They said one." in user_texts(model.requests[2])[1]
    assert [len(of_type(events, kind)) for kind in ("turn_started", "compacted")] == [1, 1]
    assert [event.text for event in of_type(events, "text_delta")] == ["Two."]


async def test_in_mid_turn_the_task_stays_word_for_word_and_an_answered_steer_is_not_last(
    autojump_clock,
):
    task = "Rename every file. " * 100
    model = ScriptedModel(pauses(1) + ADD, says("It is noon.") + ADD + FULL, "Half done.", "Done.")
    async with open_small(model) as session:
        turn = await session.start_turn(task)
        await turn.steer("What time is it?")

        assert (await turn.result()).text == "Done."

    first, steer, summary = user_texts(model.requests[3])
    assert (first, steer, "Half done." in summary) == (task, "What time is it?", True)


async def test_the_marker_of_an_interrupt_survives():
    model = ScriptedModel(says("Half", stalls()), "Summary.")
    async with open_small(model) as session:
        turn = await session.start_turn("Go")
        await until(turn, "text_delta")
        await turn.interrupt()
        await session.compact()

        assert outline(session.history) == ["user: Go", "turn_aborted", "summary"]


@pytest.mark.parametrize(
    "reply", [says("Sum", stalls()), fails(401), says()], ids=["stopped", "failed", "empty"]
)
async def test_a_compaction_that_does_not_finish_leaves_history_as_it_was(reply, autojump_clock):
    async with open_small(ScriptedModel("One.", reply)) as session:
        await session.run("First")
        before = session.history
        with trio.move_on_after(1):
            assert (await session.compact()).status == "failed"

        assert session.history == before


async def test_a_compaction_replaces_the_active_turn_and_takes_no_steer():
    async with open_small(ScriptedModel(says("Half", stalls()), stalls())) as session:
        events, old = session.subscribe(), await session.start_turn("Go")
        await until(old, "text_delta")
        await session.submit(Compact())
        await until(events, "compaction_started")
        await session.submit(UserInput("More"))

        assert isinstance((await until(events, "error")).error, ActiveTurnNotSteerable)
        assert (await old.result()).ending.reason == "replaced"


async def test_a_failed_compaction_before_the_first_request_fails_the_turn_and_keeps_its_input():
    async with open_small(ScriptedModel(says("One.") + FULL, fails(401), "Summary.")) as session:
        await session.run("First")
        result = await session.run("Second")

        assert (result.status, result.ending.last_message) == ("failed", None)
        assert outline(session.history) == ["user: First", "agent: One.", "user: Second"]


@pytest.mark.parametrize("helps", [True, False])
async def test_a_full_context_is_compacted_and_tried_once_more(helps):
    model = ScriptedModel(ADD, OVERFLOW, "Summary.", "Done." if helps else OVERFLOW)
    async with open_checked_session(model, tools=[add]) as session:
        result = await session.run("Go")

        assert len(model.requests) == 4
        assert result.text == "Done." if helps else isinstance(result.error, ContextWindowExceeded)


@pytest.mark.parametrize("with_mail", [False, True])
async def test_compactions_that_do_not_help_end_the_turn(with_mail):
    def reply(request):
        if with_mail:
            session.submit_now(InterAgentCommunication("News", author="/root/scout"))
        return "Summary." if asks_for_a_summary(request) else ADD + FULL

    async with open_in_memory(model := ScriptedModel(then=reply), model_facts=SMALL) as session:
        result = await session.run("Go")

        assert isinstance(result.error, LimitReached)
        assert sum(map(asks_for_a_summary, model.requests)) == 3


async def test_a_steer_during_the_last_hooks_finds_a_full_thread_compacted(autojump_clock):
    async def slow(payload):
        await trio.sleep(2)

    model = ScriptedModel(says("One.") + FULL, "Summary.", "Two.")
    async with open_small(model, hooks=[Hook("Stop", slow)]) as session:
        turn = await session.start_turn("First")
        await trio.sleep(1)
        await turn.steer("Second")

        assert (await turn.result()).text == "Two."


async def test_a_compaction_that_never_fits_gives_up_and_leaves_history_as_it_was():
    async with open_small(model := ScriptedModel(ADD, "Two.", then=OVERFLOW)) as session:
        await session.run("Go")
        before = session.history

        assert isinstance((await session.compact()).error, ContextWindowExceeded)
        assert (session.history, len(model.requests), model.refusals) == (before, 2 + 8, [])


async def test_a_thread_too_long_to_summarise_is_cut_in_whole_steps():
    def strict_about_size(request):
        return OVERFLOW if len(json.dumps(request["input"])) > 3000 else "Summary."

    long = tool(lambda: "x" * 2000, name="long")
    model = ScriptedModel(
        *[thinks("Hm.") + calls("long") + calls("long")] * 10, "Done.", then=strict_about_size
    )
    async with open_checked_session(model, tools=[long]) as session:
        await session.run("Go")

        assert (await session.compact()).status == "completed"
        assert 1 < sum(map(asks_for_a_summary, model.requests)) <= 8
    assert model.refusals == []


@pytest.mark.parametrize(
    ("new", "compacted"),
    [
        (ModelFacts(context_window=500, compaction_hash="a"), True),
        (ModelFacts(context_window=9000, compaction_hash="b"), True),
        (ModelFacts(context_window=9000), False),
    ],
)
async def test_the_previous_model_compacts_for_one_that_cannot_take_the_thread(new, compacted):
    facts = {"scripted": ModelFacts(context_window=9000, compaction_hash="a"), "new": new}
    model = ScriptedModel(says("One.") + FULL, then="Text.")
    async with open_small(model, model_facts=facts) as session:
        await session.run("First")
        await session.run("Second", settings=Settings(model="new"))
        await session.run("Third")

        assert [request["model"] for request in model.requests[1:]] == ["scripted"] * compacted + [
            "new"
        ] * 2


@pytest.mark.parametrize(
    ("strategy", "path"), [("remote_v1", "/v1/responses/compact"), ("remote_v2", "/v1/responses")]
)
async def test_a_server_can_do_the_compaction(strategy, path):
    async with open_over_http("One.", compacts("opaque"), "Two.") as (session, server):
        await session.run("First", settings=Settings(compaction=strategy))
        await session.compact()
        await session.run("Second")

    asked, after = server.model.requests[1:]
    assert server.request_heads[1][":path"] == path
    assert (asked["input"][-1]["type"] == "compaction_trigger") == (strategy == "remote_v2")
    assert after["input"][1] == {"type": "compaction", "encrypted_content": "opaque"}
    assert user_texts(after) == ["First", "Second"]


async def test_a_server_that_cannot_compact_is_asked_for_a_summary():
    model = ScriptedModel("One.", fails(404), "Summary.")
    async with open_small(model, settings=Settings(compaction="remote_v1")) as session:
        await session.run("First")

        assert "summary instead" in (await session.compact()).warnings[0]
        assert outline(session.history) == ["user: First", "summary"]


async def test_on_a_token_budget_the_model_is_reminded_and_starts_anew_with_its_notes():
    replies = (
        ADD + uses(input_tokens=795, output_tokens=5),
        calls("get_context_remaining") + uses(input_tokens=800),
    )
    model = ScriptedModel(*replies, calls("new_context", notes="1 + 1 = 2"), "Done.")
    async with open_small(model, settings=Settings(compaction="token_budget")) as session:
        assert (await session.run("Go")).text == "Done."

    assert "Nearly full" in user_texts(model.requests[1])[-1]
    assert 90 <= int(model.requests[2]["input"][-1]["output"]) <= 100
    request, notes = user_texts(model.requests[3])
    assert (request, "1 + 1 = 2" in notes, len(model.requests[3]["input"])) == ("Go", True, 2)


async def test_a_hook_can_stop_a_compaction():
    async def refuse(payload):
        await trio.lowlevel.checkpoint()
        return {"continue": payload["trigger"] != "manual"}

    async with open_small(ScriptedModel("One."), hooks=[Hook("PreCompact", refuse)]) as session:
        await session.run("First")

        assert (await session.compact()).status == "interrupted"
        assert outline(session.history) == ["user: First", "agent: One."]


async def test_images_are_stored_once_however_often_the_thread_is_compacted(tmp_path):
    store = FileStore(tmp_path)
    async with open_in_memory(ScriptedModel(then="Text."), store=store) as session:
        await session.run("Look", images=[PNG])
        for _ in range(20):
            await session.run("More", images=[PNG[:100]])
            await session.compact()

    assert store.path(session.id).stat().st_size < 2 * len(PNG)
    assert await load_history(store, session.id) == session.history
    assert [len(item.images) for item in of_type(session.history, "user_message")][-2:] == [0, 1]


async def test_a_thousand_turns_on_a_small_window_never_overflow():
    def count_and_answer(request):
        sizes.append(len(json.dumps(request["input"])) // 4)
        model.requests.clear()
        return says("An answer of some length. " * 4) + uses(
            input_tokens=sizes[-1], output_tokens=26
        )

    sizes, store, model = [], MemoryStore(), ScriptedModel(then=count_and_answer)
    facts = {"": ModelFacts(context_window=2000)}
    async with open_in_memory(model, store=store, model_facts=facts) as session:
        for number in range(1000):
            assert (await session.run(f"Question {number}, which is of some length too.")).text

    assert max(sizes) <= 2000
    assert len(sizes) < 1200
    assert len(of_type(await store.read(session.id), "user_message")) == 1000


@pytest.mark.parametrize(
    "poison", ["input_image", "encrypted_content': 'sealed", "'model': 'scripted"]
)
async def test_a_full_thread_gets_past_an_item_or_a_model_that_the_server_now_refuses(poison):
    model = ScriptedModel(thinks("Hm.") + says("One.") + FULL)
    model.then = lambda request: (
        fails(400) if poison in str(request) and asks_for_a_summary(request) else "Fine."
    )
    async with open_small(model) as session:
        await session.run("First", images=[PNG[:20]])

        assert (await session.run("Second", settings=Settings(model="new"))).text == "Fine."


async def test_a_sealed_summary_is_put_in_plain_text_for_a_model_that_cannot_read_it():
    facts = {"scripted": ModelFacts(compaction_hash="a"), "new": ModelFacts(compaction_hash="b")}
    model = ScriptedModel("One.", compacts(), "Summary.", "Two.")
    async with open_small(
        model, model_facts=facts, settings=Settings(compaction="remote_v2")
    ) as session:
        await session.run("First")
        await session.compact()
        await session.run("Second", settings=Settings(model="new"))

        assert outline(session.history) == ["user: First", "summary", "user: Second", "agent: Two."]


async def test_steers_that_the_model_has_not_seen_survive_any_budget():
    model = ScriptedModel(ADD + FULL, "Done.")
    async with open_small(model, settings=Settings(compaction="token_budget")) as session:
        turn = await session.start_turn("Go")
        await turn.steer("Spare the logs")
        await turn.steer("Thanks")
        await turn.result()

    assert user_texts(model.requests[1])[:3] == ["Go", "Spare the logs", "Thanks"]


async def test_an_input_larger_than_the_window_fails_its_own_turn_alone():
    model = ScriptedModel(
        then=lambda request: OVERFLOW if len(str(request["input"])) > 4000 else "Fine."
    )
    async with open_small(model) as session:
        statuses = [(await session.run(text)).status for text in ("Hi", "x" * 9000, "Small")]

    assert statuses == ["completed", "failed", "completed"]


async def test_a_summary_that_goes_on_and_on_is_cut():
    async with open_small(ScriptedModel("One.", says(*["word "] * 500, stalls()))) as session:
        await session.run("First")

        assert (await session.compact()).warnings == ("The summary was cut at about 225 tokens.",)
        assert session.history[-1].text.count("word") == 181
