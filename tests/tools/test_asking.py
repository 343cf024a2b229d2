"""Tools that wait for the user or the client."""

import json

import pytest
import trio
from helpers import outputs, until
from workbench import Approver

from trio_agent import (
    Answers,
    ClientTool,
    ClientToolResult,
    DynamicToolResponse,
    ToolApproval,
    ToolSpec,
    UserInputAnswer,
    request_user_input,
    to_json,
    tool,
    wait_for_op,
)
from trio_agent.testing import ScriptedModel, calls, open_checked_session

QUESTION = {"id": "db", "header": "Database", "question": "Which?", "options": [{"label": "A"}]}
ASK = calls("request_user_input", questions=[QUESTION])
TOOLS = [
    request_user_input,
    ClientTool(ToolSpec(name="clipboard", description="", parameters={"type": "object"})),
    tool(lambda: "paid", name="pay", needs_approval=True),
]


def open_with(*replies, **responders):
    return open_checked_session(ScriptedModel(*replies, then="Done."), tools=TOOLS, **responders)


@pytest.mark.parametrize(
    ("reply", "op", "answer", "text"),
    [
        (ASK, UserInputAnswer, Answers({"db": ["A"]}), '{"answers": {"db": {"answers": ["A"]}}}'),
        (calls("clipboard"), DynamicToolResponse, ClientToolResult("copied"), "copied"),
        (calls("pay"), ToolApproval, "approved", "paid"),
    ],
)
@pytest.mark.parametrize("by", ["callback", "op"])
async def test_an_answer_comes_from_a_callback_or_an_op(reply, op, answer, text, by):
    respond = wait_for_op if by == "op" else Approver(answer)
    async with open_with(reply, approver=respond, answerer=respond) as session:
        turn = await session.start_turn("Go")
        opened = await until(turn, "request_opened")
        if by == "op":
            await session.submit(op(opened.request_id, answer))
        resolved = await until(turn, "request_resolved")
        await turn.result()

    assert outputs(session)[0].text == text
    assert to_json(opened)["request"]["type"] == opened.request.type
    assert json.dumps(to_json(resolved))


async def test_with_nobody_to_answer_each_call_fails_at_once():
    async with open_with(ASK + calls("clipboard") + calls("pay")) as session:
        await session.run("Go")

    assert [output.status for output in outputs(session)] == ["failed"] * 3


async def test_bad_arguments_are_refused_before_anyone_is_asked():
    approver = Approver()
    async with open_with(calls("pay", amount=1), approver=approver) as session:
        await session.run("Go")

    assert (approver.asked, outputs(session)[0].status) == ([], "failed")


async def test_an_approver_that_will_not_stop_cannot_delay_the_ending_or_run_the_call(
    autojump_clock,
):
    ran = []

    @tool(needs_approval=True)
    async def pay() -> None:
        ran.append("pay")
        await trio.lowlevel.checkpoint()

    async def slow(request):
        with trio.CancelScope(shield=True):
            await trio.sleep(60)
        return "approved_for_session"

    model = ScriptedModel(calls("pay"))
    async with open_checked_session(
        model, tools=[pay], approver=slow, allow_stragglers=True
    ) as session:
        turn = await session.start_turn("Go")
        await until(turn, "request_opened")
        await turn.interrupt()

    assert ran == []
