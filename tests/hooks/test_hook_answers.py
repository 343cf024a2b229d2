"""What answers mean, whether a function or a command gives them."""

import functools
import json
import os
import shlex
import sys

import pytest
import trio

from nurseries.processes import open_spawner
from trio_agent.hooks import Hook, HookRunner, Outcome

BLOCK = {"decision": "block", "reason": "no"}
BLOCKED = Outcome(blocked=True, reasons=("no",))
HALT = {"continue": False, "stopReason": "enough"}
HALTED = Outcome(stop=True, stop_reason="enough")


def specific(**fields):
    return {"hookSpecificOutput": fields}


def answering(event, answer, **options):
    async def check(payload):  # noqa: ASYNC124 - a hook must be async
        if isinstance(answer, BaseException):
            raise answer
        return answer

    return Hook(event, check, **options)


@pytest.fixture
async def run(tmp_path):
    async with open_spawner() as spawner:

        async def run(*hooks, payload=None, subject=None):
            runner = HookRunner(hooks, spawner, tmp_path, lambda: {"PATH": os.defpath})
            return await runner.run(hooks[0].event, payload or {}, subject)

        yield run


async def test_a_function_and_a_command_are_read_alike(run):
    denial = specific(permissionDecision="deny", permissionDecisionReason="no")
    rewrite = specific(hookEventName="PreToolUse", permissionDecision="allow", updatedInput={})
    for event, answer, expected in [
        ("SessionStart", "[note] é\n", Outcome(context=("[note] é",))),
        ("UserPromptSubmit", specific(additionalContext="note"), Outcome(context=("note",))),
        ("UserPromptSubmit", BLOCK, BLOCKED),
        ("PreToolUse", "chatter", Outcome()),
        ("PreToolUse", denial, BLOCKED),
        ("PreToolUse", {**BLOCK, "extra": 1}, BLOCKED),
        ("PreToolUse", {"decision": "block"}, Outcome(blocked=True)),
        ("PreToolUse", rewrite, Outcome(updated_input={})),
        ("PermissionRequest", specific(decision={"behavior": "allow"}), Outcome(allowed=True)),
        ("PermissionRequest", specific(decision={"behavior": "deny", "message": "no"}), BLOCKED),
        ("PostToolUse", BLOCK, BLOCKED),
        ("PreCompact", HALT, HALTED),
        ("PostCompact", {"systemMessage": "look", "decision": None}, Outcome(warnings=("look",))),
        ("Stop", BLOCK, BLOCKED),
        ("Stop", "", Outcome()),
        ("AfterAgent", {"id": 1}, Outcome()),
    ]:
        text = answer if isinstance(answer, str) else json.dumps(answer)

        assert await run(answering(event, answer)) == expected
        assert await run(Hook(event, f"printf %s {shlex.quote(text)}")) == expected


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (RuntimeError("boom"), "RuntimeError: boom"),
        (SystemExit(2), "SystemExit: 2"),
        (False, "returned a bool"),
        ("{oops", "not valid JSON"),
        ({"continue": "false"}, "continue must be true or false"),
        ({"decision": "deny"}, "decision must be block or approve"),
        ({"permissionDecision": "deny"}, "unknown fields: permissionDecision"),
        (specific(permissionDecision="ask"), "must be allow or deny"),
        (specific(hookEventName="Stop"), "must be PreToolUse"),
        ({"reason": "x" * 2_000_000}, "over 2,000,000 characters"),
    ],
)
async def test_a_guard_that_fails_blocks_unless_told_not_to(run, answer, problem):
    strict = await run(answering("PreToolUse", answer))
    lenient = await run(answering("PreToolUse", answer, on_failure="continue"))

    [warning] = strict.warnings
    assert warning.startswith("The PreToolUse hook `check` failed")
    assert problem in warning
    assert strict == Outcome(blocked=True, reasons=(warning,), warnings=(warning,))
    assert lenient == Outcome(warnings=(warning,))


@pytest.mark.parametrize(
    ("event", "on_failure", "blocked", "stop"),
    [
        ("UserPromptSubmit", None, True, False),
        ("PermissionRequest", None, True, False),
        ("PostToolUse", None, False, False),
        ("PostToolUse", "block", True, False),
        ("SessionStart", None, False, False),
        ("PreCompact", "block", False, True),
        ("Stop", "block", False, False),
    ],
)
async def test_what_a_timeout_does(run, autojump_clock, event, on_failure, blocked, stop):
    async def slow(payload):
        await trio.sleep_forever()

    outcome = await run(Hook(event, slow, on_failure=on_failure))

    assert (outcome.blocked, outcome.stop) == (blocked, stop)
    assert outcome.warnings == (f"The {event} hook `slow` failed: it timed out after 600 s",)


@pytest.mark.parametrize(
    ("event", "answer", "warning"),
    [("Stop", {**BLOCK, "reason": " "}, "without a prompt"), ("PreCompact", BLOCK, "cannot block")],
)
async def test_a_block_that_can_do_nothing_is_a_warning(run, event, answer, warning):
    outcome = await run(answering(event, answer))

    assert not outcome.blocked
    assert warning in outcome.warnings[0]


async def test_a_refusal_wins(run):
    async def both(event, *answers):
        return await run(*(answering(event, answer) for answer in answers))

    allow = specific(decision={"behavior": "allow"})
    conditional = specific(decision={"behavior": "allow", "updatedInput": {}})

    assert await both("Stop", BLOCK, HALT) == HALTED
    assert await both("PermissionRequest", BLOCK, allow) == BLOCKED
    assert (await both("PermissionRequest", conditional, allow)).blocked
    assert await both("PreToolUse", BLOCK, specific(updatedInput={"a": 1})) == BLOCKED


async def test_the_last_of_two_changed_inputs_counts(run):
    outcome = await run(*(answering("PreToolUse", specific(updatedInput={"a": n})) for n in (1, 2)))

    assert outcome.updated_input == {"a": 2}
    assert "The last one counts" in outcome.warnings[0]


async def test_hooks_run_together_on_their_own_payloads_and_report_in_order(run, autojump_clock):
    async def note(seconds, payload):
        payload["seen"].append(seconds)
        await trio.sleep(seconds)
        return str(payload["seen"])

    hooks = [Hook("SessionStart", functools.partial(note, seconds)) for seconds in (3, 1, 2)]
    start = trio.current_time()

    assert (await run(*hooks, payload={"seen": []})).context == ("[3]", "[1]", "[2]")
    assert trio.current_time() - start == 3


@pytest.mark.parametrize(
    ("matcher", "subject", "runs"),
    [
        (None, "Bash", True),
        ("*", "Bash", True),
        ("Bash", None, True),
        ("Bash", "Bashful", False),
        ("exec_command", "Bash", True),
        ("Edit|Other", "apply_patch", True),
        ("Other | Edit ", "apply_patch", True),
        ("Other, Edit", "apply_patch", True),
        ("Write", "Bash", False),
        ("__git.*__", "mcp__github__push", True),
        ("^git", "mcp__github__push", False),
    ],
)
async def test_matchers(run, matcher, subject, runs):
    outcome = await run(answering("PreToolUse", BLOCK, matcher=matcher), subject=subject)

    assert outcome.blocked == runs


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"event": "stop"}, "not one of the events"),
        ({"run": sys.exit}, "must be an async function"),
        ({"run": []}, "empty"),
        ({"run": ["echo", 1]}, "list of strings"),
        ({"run": "a\0"}, "NUL"),
        ({"timeout": float("nan")}, "above 0"),
        ({"on_failure": "deny"}, "not 'deny'"),
        ({"env": {"A": 1}}, "must be strings"),
    ],
)
def test_a_bad_hook_is_refused_when_it_is_made(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Hook(**{"event": "Stop", "run": "true", **change})
