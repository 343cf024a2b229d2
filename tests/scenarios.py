"""The turns that are swept with every fault, fuzzed and soaked."""

import trio
from agents_script import WAIT, spawns, tree_model
from helpers import add, nap

from trio_agent import (
    AgentMessage,
    Hook,
    Limits,
    ModelFacts,
    Settings,
    SubAgents,
    ToolContext,
    tool,
)
from trio_agent.testing import (
    FAULTS,
    calls,
    calls_raw,
    disturb_turn,
    drops,
    fails,
    goes_on,
    pauses,
    says,
    thinks,
    uses,
)


@tool
async def raises() -> None:
    await trio.sleep(0.5)
    raise ValueError("no")


@tool(graceful=True)
async def careful(context: ToolContext) -> str:
    context.write("began")
    with context.token.move_on_at_stop():
        await trio.sleep(1)
    await trio.sleep(0.05)
    return "saved"


@tool(graceful=True)
async def stubborn(context: ToolContext) -> None:
    for _ in range(3):
        context.write("tick")
        await trio.sleep(1)


@tool
async def shielded(context: ToolContext) -> str:
    with trio.CancelScope(shield=True):
        await trio.sleep(1)
        context.write("late")
        context.progress("late")
    return "late"


@tool(parallel=False)
async def alone() -> None:
    await trio.sleep(1)


@tool(graceful=True, needs_approval=True)
async def guarded() -> str:
    await trio.sleep(0.05)
    return "done"


def deciding(decision):
    async def approver(request):
        await trio.sleep(1)
        return decision

    return approver


def hook(event, answers=(), seconds=0.5):
    async def run(payload):
        await trio.sleep(seconds)
        return dict(answers) if not payload.get("stop_hook_active") else None

    return Hook(event, run)


async def shielded_hook(payload):
    with trio.CancelScope(shield=True):
        await trio.sleep(1)


class Audit:
    kind = span_name = "audit"

    async def run(self, context):
        context.nursery.start_soon(trio.sleep_forever)
        draft = context.transcript.begin(AgentMessage(id="", text=""))
        context.transcript.stream_text(draft, "So far")
        await trio.sleep(1)
        context.transcript.finish(draft)

    def abort(self, transcript):
        transcript.add(AgentMessage(id="last word", text="Stopped."))


def turn(*replies, **options):
    async def scenario(chaos, faults=FAULTS):
        tools = [add, nap, raises, careful, stubborn, shielded, alone, guarded]
        await disturb_turn(chaos, *replies, faults=faults, tools=tools, **options)

    return scenario


async def a_tree(chaos, faults=FAULTS):
    model = tree_model(
        {
            "/root": [spawns("a"), WAIT + pauses(2) + calls("close_agent", target="a")],
            "/root/a": [spawns("b") + calls("careful")],
            "/root/a/b": [calls("stubborn")],
        }
    )
    options = {"tools": [careful, stubborn], "sub_agents": SubAgents()}
    await disturb_turn(chaos, model=model, faults=faults, **options)


ADD = calls("add", a=1, b=2)
SCENARIOS = {
    "text": turn(thinks("Hm", ".") + says("One ", pauses(1), "two.")),
    "one tool": turn(ADD),
    "parallel tools": turn(ADD + calls("raises") + calls("nap", seconds=1) + pauses(2)),
    "exclusive tool": turn(calls("nap", seconds=1) + calls("alone") + ADD),
    "graceful tool": turn(calls("careful")),
    "stubborn tool": turn(calls("stubborn")),
    "shielded tool": turn(calls("shielded"), allow_stragglers=True),
    "bad calls": turn(calls_raw("", "{", call_id="") + calls_raw("nap", "x", freeform=True)),
    "retries": turn(fails(503), calls("nap", seconds=1) + says("Half", drops())),
    "follow-up": turn(says("Looking.") + goes_on()),
    "failed turn": turn(ADD, fails(401)),
    "step limit": turn(ADD, ADD, limits=Limits(steps=1)),
    "no grace": turn(calls("careful"), limits=Limits(grace=0)),
    "lagging reader": turn(says(*"abcdef"), ADD, limits=Limits(unread_events=16)),
    "approval": turn(calls("guarded") + calls("guarded"), approver=deciding("approved")),
    "aborting approval": turn(calls("guarded") + calls("careful"), approver=deciding("abort")),
    "guardian": turn(
        calls("guarded"),
        says('{"outcome": ', pauses(1), '"allow"}'),
        settings=Settings(approvals_reviewer="auto_review"),
    ),
    "hooks": turn(
        ADD,
        hooks=[
            *(
                hook(event)
                for event in ("SessionStart", "UserPromptSubmit", "PreToolUse", "AfterAgent")
            ),
            hook("Stop", {"decision": "block", "reason": "Check it."}),
            Hook("PostToolUse", shielded_hook),
        ],
        allow_stragglers=True,
    ),
    "compaction": turn(
        ADD + uses(input_tokens=950),
        says("Sum", pauses(1), "mary."),
        model_facts={"": ModelFacts(context_window=1000)},
        hooks=[hook("PreCompact"), hook("PostCompact")],
    ),
    "overflow": turn(ADD, fails(400, code="context_length_exceeded"), "Summary."),
    "own task": turn(task=Audit()),
}
