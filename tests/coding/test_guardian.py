"""A model that decides approvals."""

import json

import pytest
import trio
from helpers import of_type, outputs, until, user_texts
from workbench import Approver, needs_bubblewrap, open_in, runs

from trio_agent import Settings, tool
from trio_agent.testing import ScriptedModel, calls, calls_raw, fails, open_checked_session, stalls

AUTO = Settings(approvals_reviewer="auto_review")
ALLOW, DENY = '{"outcome": "allow"}', '{"outcome": "deny", "rationale": "Too risky."}'
LAUNCH = calls("launch")


@tool(needs_approval=True)
async def launch() -> str:
    await trio.lowlevel.checkpoint()
    return "launched"


def open_guarded(model):
    return open_checked_session(model, tools=[launch], settings=AUTO, approver=Approver())


async def test_the_guardian_sees_the_conversation_and_its_tokens_count(autojump_clock):
    model = ScriptedModel(LAUNCH, ALLOW, "Done.")
    async with open_guarded(model) as session:
        result = await session.run("Launch it")

    review = model.requests[1]
    evidence = json.loads(user_texts(review)[0])
    assert evidence["conversation"][0] == {"from": "user", "text": "Launch it"}
    assert evidence["action"]["tool"] == "launch"
    assert (review["text"]["format"]["strict"], "tools" in review) == (False, False)
    assert (outputs(session)[0].text, result.usage.input_tokens) == ("launched", 30)


@pytest.mark.parametrize(
    ("replies", "told"),
    [
        ([DENY], "Too risky."),
        (["Sure!", '{"outcome": "maybe"}', "[]"], "review failed"),
        ([fails(401)], "refused the API key"),
        ([stalls()], "more than 90 s"),
    ],
)
async def test_all_but_a_clear_yes_denies(replies, told, autojump_clock):
    async with open_guarded(ScriptedModel(LAUNCH, *replies, "Done.")) as session:
        assert (await session.run("Go")).text == "Done."

    assert (outputs(session)[0].status, told in outputs(session)[0].text) == ("failed", True)


@pytest.mark.parametrize(
    "reviews",
    [[DENY, fails(401), DENY], [DENY, DENY, ALLOW] * 4 + [DENY, DENY]],
    ids=["in a row", "in all"],
)
async def test_a_run_of_denials_ends_the_turn_and_the_next_starts_afresh(reviews, autojump_clock):
    model = ScriptedModel(*(each for review in reviews for each in (LAUNCH, review)))
    model.replies += [LAUNCH, DENY, "Done."]
    async with open_guarded(model) as session:
        result = await session.run("Go")

        assert (result.status, len(outputs(session))) == ("interrupted", len(reviews))
        assert "denied too much" in result.warnings[-1]
        assert (await session.run("Again")).text == "Done."


@pytest.mark.parametrize(("size", "told"), [(99_000, "sent"), (100_000, "over 100,000")])
async def test_an_action_is_reviewed_whole_or_denied(size, told):
    @tool(needs_approval=True)
    def send(text: str) -> str:
        return "sent"

    model = ScriptedModel(calls_raw("send", '{"text": "' + "赤" * size + '"}'), then=ALLOW)
    async with open_checked_session(model, tools=[send], settings=AUTO) as session:
        await session.run("Go")

    assert told in outputs(session)[0].text


async def test_an_interrupt_ends_a_review_at_once(autojump_clock):
    async with open_guarded(ScriptedModel(LAUNCH, stalls())) as session:
        turn = await session.start_turn("Go")
        await until(turn, "request_opened")
        await trio.sleep(1)
        await turn.interrupt()

        assert trio.current_time() < 1.01
        assert of_type([event async for event in turn], "request_resolved")[0].answer is None


@needs_bubblewrap
async def test_the_guardian_can_look_but_not_touch(work):
    (work / "script").write_text("harmless")
    escalated = {"sandbox_permissions": "require_escalated"}
    looking = runs("cat script; touch a") + runs("touch b", **escalated)
    model = ScriptedModel(runs("touch ../out", **escalated), looking, ALLOW, "Done.")
    async with open_in(work, model=model, settings=AUTO) as session:
        await session.run("Go")

    assert "harmless" in model.requests[2]["input"][-2]["output"]
    assert ([path.name for path in work.iterdir()], (work.parent / "out").exists()) == (
        ["script"],
        True,
    )
