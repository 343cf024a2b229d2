"""Code reviews."""

import json
import tempfile

import pytest
from commands import trio_agent
from helpers import of_type, outline, until, user_texts
from workbench import needs_bubblewrap, open_in, runs

from trio_agent import (
    ActiveTurnNotSteerable,
    BaseBranch,
    Commit,
    CustomReview,
    Finding,
    UncommittedChanges,
)
from trio_agent.testing import ScriptedModel, fails, serve, stalls

PLACE = {"absolute_file_path": "/a.py", "line_range": {"start": 3, "end": 4}}
ANSWER = json.dumps(
    {
        "findings": [
            {"title": "Off by one", "body": "At n = 0.", "priority": 1, "code_location": PLACE}
        ],
        "overall_correctness": "patch is incorrect",
        "overall_explanation": "One fault.",
    }
)
SHOWN = "One fault.\n\n- [P1] Off by one (/a.py:3)\n  At n = 0."


@needs_bubblewrap
async def test_a_review_is_one_turn_in_a_thread_of_its_own_that_cannot_write(work):
    model = ScriptedModel("Hello.", runs("touch made"), f"Here:\n```json\n{ANSWER}\n```", "Fixed.")
    async with open_in(work, model=model, mode="danger-full-access") as session:
        await session.run("A private remark")
        turn = await session.start_review(BaseBranch("main"), model="critic")
        events, result = [event async for event in turn], await turn.result()
        await session.run("Fix it")

    finding = Finding(
        title="Off by one", body="At n = 0.", priority=1, path="/a.py", start_line=3, end_line=4
    )
    assert (result.output.findings, result.output.correct, result.text) == (
        (finding,),
        False,
        SHOWN,
    )
    assert ({event.turn_id for event in events}, len(of_type(events, "review_progress"))) == (
        {turn.id},
        1,
    )
    assert (result.usage.input_tokens, list(work.iterdir())) == (20, [])
    asked, after = model.requests[1], json.dumps(model.requests[3])
    assert (asked["model"], "private" in str(asked), "'main'" in user_texts(asked)[-1]) == (
        "critic",
        False,
        True,
    )
    assert ("Off by one" in after, "touch made" in after) == (True, False)


@pytest.mark.parametrize("answer", ["Looks {fine}.", '{"findings": [1]}'])
async def test_an_answer_in_another_form_is_kept_with_no_verdict(work, answer):
    async with open_in(work, answer) as session:
        result = await (await session.start_review(Commit("abc123"))).result()

    assert (result.text, result.output.correct) == (answer, None)


async def test_a_failed_review_is_a_failed_turn(work):
    async with open_in(work, fails(401)) as session:
        result = await (await session.start_review(UncommittedChanges())).result()

    assert result.error.code == "authentication_failed"


async def test_a_review_takes_no_steer_and_an_interrupt_is_on_record(work):
    async with open_in(work, stalls()) as session:
        turn = await session.start_review(CustomReview("Look for leaks."))
        await until(turn, "turn_started")
        with pytest.raises(ActiveTurnNotSteerable):
            await turn.steer("And races.")
        await turn.interrupt()

        assert outline(session.history) == ["review", "turn_aborted"]


@pytest.mark.chaos_sweep(clock="real", block_limit=1)
async def test_a_stop_at_any_step_of_a_review_leaves_nothing(chaos, tmp_path):
    with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
        async with open_in(folder, ANSWER, context=None) as session:
            turn = await session.start_review(UncommittedChanges())
            with chaos.fault("interrupt", turn.interrupt_nowait):
                await turn.result()

            assert outline(session.history).count("review") == 1


async def test_the_command_prints_the_findings(work):
    async with serve(ScriptedModel(ANSWER)) as api:
        done = await trio_agent("review", "--base-url", api.base_url, "-C", work, "--commit", "abc")
        wrong = await trio_agent("review", "--base=--output=x")

    assert (done.status, done.out, wrong.status) == (0, SHOWN + "\n", 2)
