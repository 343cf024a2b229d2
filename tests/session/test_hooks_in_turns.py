"""What hooks and extensions do to a turn."""

import json

import pytest
import trio
from helpers import add, of_type, open_in_memory, outline, outputs, until, user_texts
from workbench import Approver, open_in, patch_of, printed, runs

from trio_agent import (
    Extension,
    FileStore,
    Hook,
    HookStopped,
    LimitReached,
    Limits,
    ToolContext,
    UserInput,
    tool,
)
from trio_agent.testing import ScriptedModel, calls, open_checked_session, pauses, says, stalls

ADD = calls("add", a=1, b=2)
BLOCK = {"decision": "block", "reason": "Not now."}


def hook(event, *answers, seen=None, **options):
    """Gives its answers in turn, and then nothing."""
    answers = list(answers)

    async def run(payload):
        await trio.lowlevel.checkpoint()
        if seen is not None:
            seen.append(payload)
        return answers.pop(0) if answers else None

    return Hook(event, run, **options)


def specific(event, **fields):
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}


def open_hooked(model, *hooks, **options):
    return open_checked_session(model, **{"tools": [add], "hooks": hooks, **options})


async def test_hooks_run_in_the_turns_order_and_their_context_reaches_the_model(tmp_path):
    seen, store = [], FileStore(tmp_path)
    later = (
        hook(event, seen=seen) for event in ("PreToolUse", "PostToolUse", "Stop", "AfterAgent")
    )
    hooks = (
        hook("SessionStart", "It is Monday.", seen=seen),
        hook("UserPromptSubmit", "Be brief.", seen=seen),
    )
    model = ScriptedModel(ADD, "Three.", "Four.")
    async with open_in_memory(model, hooks=[*hooks, *later], store=store) as session:
        await session.run("1 + 2?")
        await session.run("And?")

    assert [payload["hook_event_name"] for payload in seen] == [
        *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "AfterAgent"),
        *("UserPromptSubmit", "Stop", "AfterAgent"),
    ]
    assert user_texts(model.requests[0]) == ["It is Monday.", "1 + 2?", "Be brief."]
    assert (seen[0]["source"], seen[0]["transcript_path"]) == (
        "startup",
        str(store.path(session.id)),
    )
    assert (seen[3]["tool_input"], seen[3]["tool_response"]) == ({"a": 1, "b": 2}, "3")
    assert (seen[5]["input_messages"], seen[5]["last_assistant_message"]) == (["1 + 2?"], "Three.")


async def test_blocked_input_is_kept_and_never_reaches_the_model(autojump_clock):
    model = ScriptedModel(says("One", pauses(1)))
    async with open_hooked(model, hook("UserPromptSubmit", BLOCK, None, BLOCK)) as session:
        blocked = await session.run("My password")
        turn = await session.start_turn("Hello")
        await turn.steer("My other password")

        assert (blocked.status, "Not now." in blocked.warnings[0]) == ("completed", True)
        assert (await turn.result()).text == "One"
        assert [item.withheld for item in of_type(session.history, "user_message")] == [
            True,
            False,
            True,
        ]

    assert "password" not in json.dumps(model.requests)


async def test_input_whose_guard_was_interrupted_does_not_slip_past_it(autojump_clock):
    async def slow(payload):
        await trio.sleep(5)

    model = ScriptedModel()
    async with open_hooked(model, Hook("UserPromptSubmit", slow)) as session:
        turn = await session.start_turn("My password")
        await turn.steer("My other password")
        await trio.sleep(1)
        await turn.interrupt()

    assert "password" not in json.dumps(model.requests)


@pytest.mark.parametrize(
    ("event", "answer", "text"),
    [
        ("PreToolUse", BLOCK, "A hook blocked this call. Not now."),
        (
            "PreToolUse",
            specific("PreToolUse", permissionDecision="allow", updatedInput={"a": 5, "b": 5}),
            "10",
        ),
        ("PostToolUse", BLOCK, "Not now."),
        ("PostToolUse", specific("PostToolUse", additionalContext="Check it."), "3\nCheck it."),
    ],
)
async def test_hooks_block_and_change_calls(event, answer, text):
    async with open_hooked(ScriptedModel(ADD, "Done."), hook(event, answer)) as session:
        await session.run("Go")

        assert outputs(session)[0].text == text


async def test_a_command_hook_sees_commands_as_codex_names_them_and_a_broken_one_blocks(tmp_path):
    rewrite = specific(
        "PreToolUse", permissionDecision="allow", updatedInput={"command": "echo new"}
    )
    script = f"""grep -q '"command".*broken' && exit 1; echo '{json.dumps(rewrite)}'"""
    hooks = [Hook("PreToolUse", script, matcher="Bash")]
    async with open_in(
        tmp_path, runs("echo old"), runs("echo broken"), hooks=hooks, mode="danger-full-access"
    ) as session:
        result = await session.run("Go")

    assert (printed(outputs(session)[0]), outputs(session)[1].status) == ("new\n", "failed")
    assert len(result.warnings) == 1


@pytest.mark.parametrize(
    ("behavior", "text", "asked"), [("allow", "paid", 0), ("deny", "denied", 0), (None, "paid", 1)]
)
async def test_a_hook_can_decide_an_approval_before_the_approver(behavior, text, asked):
    pay, approver = tool(lambda: "paid", name="pay", needs_approval=True), Approver("approved")
    answer = behavior and specific("PermissionRequest", decision={"behavior": behavior})
    guard = hook("PermissionRequest", answer, matcher="pay")
    async with open_hooked(
        ScriptedModel(calls("pay"), "Done."), guard, tools=[pay], approver=approver
    ) as session:
        await session.run("Go")

    assert (text in outputs(session)[0].text, len(approver.asked)) == (True, asked)


async def test_stop_hooks_that_block_give_one_prompt_and_the_turn_goes_on():
    seen, model = [], ScriptedModel("Done?", "Done.")
    hooks = hook("Stop", BLOCK, seen=seen), hook("Stop", BLOCK | {"reason": "Run the tests."})
    async with open_hooked(model, *hooks) as session:
        events = [event async for event in await session.start_turn("Go")]

    prompt = of_type(events, "item_completed")[2].item
    assert (prompt.from_hook, user_texts(model.requests[1])[-1]) == (True, prompt.text)
    assert "Not now." in prompt.text.partition("Run the tests.")[0]
    assert [payload["stop_hook_active"] for payload in seen[:2]] == [False, True]


@pytest.mark.parametrize(
    ("answers", "warnings"),
    [([{"decision": "block"}], 1), ([None], 0), ([BLOCK, {"continue": False}], 0)],
)
async def test_silence_a_block_with_no_prompt_and_a_demand_to_stop_end_the_turn(answers, warnings):
    async with open_hooked(
        ScriptedModel("Done."), *(hook("Stop", each) for each in answers)
    ) as session:
        result = await session.run("Go")

        assert (result.text, len(result.warnings)) == ("Done.", warnings)


async def test_a_stop_hook_cannot_loop_for_ever():
    model = ScriptedModel(then="Done.")
    async with open_in_memory(
        model, hooks=[hook("Stop", *[BLOCK] * 9)], limits=Limits(stop_hook_blocks=3)
    ) as session:
        assert isinstance((await session.run("Go")).error, LimitReached)

    assert len(model.requests) == 4


async def test_a_steer_during_the_last_hooks_is_answered(autojump_clock):
    async def slow(payload):
        await trio.sleep(2)

    async with open_hooked(ScriptedModel("One.", "Two."), Hook("AfterAgent", slow)) as session:
        turn = await session.start_turn("First")
        await trio.sleep(1)
        await turn.steer("Second")

        assert (await turn.result()).text == "Two."


async def test_the_last_hook_can_fail_the_turn():
    async with open_hooked(
        ScriptedModel("Done."), hook("AfterAgent", {"continue": False})
    ) as session:
        assert isinstance((await session.run("Go")).error, HookStopped)


class Diary(Extension):
    def __init__(self):
        self.lines = []

    def turn_started(self, turn):
        turn.data["steps"] = 0

    def step_started(self, step):
        step.turn.data["steps"] += 1
        step.data["number"] = step.turn.data["steps"]

    def turn_stopped(self, turn, ending):
        self.lines.append(f"stopped after {turn.data['steps']}")

    def turn_aborted(self, turn, ending):
        self.lines.append(ending.reason)

    def thread_idle(self, submit):
        if len(self.lines) == 1:
            submit(UserInput("More"))


async def test_an_extension_sees_each_edge_shares_data_with_tools_and_can_start_a_turn():
    @tool
    def which_step(context: ToolContext) -> int:
        return context.step_data["number"]

    diary, model = (
        Diary(),
        ScriptedModel(calls("which_step"), calls("which_step"), "Done.", says("Half", stalls())),
    )
    async with open_in_memory(model, tools=[which_step], extensions=[diary]) as session:
        events = session.subscribe()
        await session.run("Go")
        await until(events, "text_delta", 2)

    assert [output.text for output in outputs(session)] == ["1", "2"]
    assert diary.lines == ["stopped after 3", "interrupted"]
    assert outline(session.history)[-3:] == ["user: More", "partial: Half", "turn_aborted"]


async def test_an_extension_that_raises_is_only_a_warning():
    class Broken(Extension):
        def fail(self, *_):
            raise KeyError("gone")

        turn_started = step_started = turn_stopped = thread_idle = fail

    async with open_checked_session(ScriptedModel("Fine."), extensions=[Broken()]) as session:
        result = await session.run("Go")

    assert (result.text, len(result.warnings)) == ("Fine.", 3)


async def test_the_sessions_context_outlasts_a_rollback_and_a_compaction():
    model = ScriptedModel(then="Text.")
    async with open_in_memory(model, hooks=[hook("SessionStart", "Rules.", "Rules.")]) as session:
        await session.run("One")
        await session.rollback()
        await session.run("Two")
        await session.compact()
        await session.run("Three")

    assert user_texts(model.requests[-1])[:2] == ["Rules.", "Two"]


async def test_a_patch_hook_also_sees_a_patch_that_comes_as_a_command(tmp_path):
    command = runs(f"apply_patch <<'EOF'\n{patch_of('*** Delete File: a')}\nEOF")
    async with open_in(
        tmp_path, command, hooks=[hook("PreToolUse", BLOCK, matcher="Edit")]
    ) as session:
        await session.run("Go")

    assert "A hook blocked" in outputs(session)[0].text
