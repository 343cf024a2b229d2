"""Hooks as real processes."""

import json
import os
import tracemalloc
from pathlib import Path

import pytest
import trio

from nurseries.processes import open_spawner
from trio_agent.hooks import Hook, HookRunner, Outcome

LARGE = {"last_assistant_message": "é" * 1_000_000}
LINGER = "setsid sleep 60 & echo $! > pid"


def environment():
    return {"PATH": os.defpath, "A": "session", "B": "session"}


@pytest.fixture
async def run(tmp_path):
    async with open_spawner() as spawner:

        async def run(hook, payload=LARGE):
            return await HookRunner([hook], spawner, tmp_path, environment).run(hook.event, payload)

        yield run


def child_is_alive(folder):
    return Path("/proc", str(int((folder / "pid").read_text()))).exists()


async def child_started(folder):
    while not ((folder / "pid").exists() and (folder / "pid").read_text()):  # noqa: ASYNC110
        await trio.sleep(0.01)


async def test_a_hook_reads_its_input_to_the_end(run, tmp_path):
    assert await run(Hook("Stop", "cat > input", timeout=30)) == Outcome()

    received = json.loads((tmp_path / "input").read_bytes())
    assert received == {**LARGE, "hook_event_name": "Stop", "cwd": str(tmp_path)}


async def test_the_timeout_covers_the_write_and_kills_the_tree(mock_clock, run, tmp_path):
    mock_clock.rate = 1

    async def pass_the_timeout():
        await child_started(tmp_path)
        mock_clock.jump(600)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pass_the_timeout)
        outcome = await run(Hook("Stop", f"{LINGER}; wait"))

    warning = f"The Stop hook `{LINGER}; wait` failed: it timed out after 600 s"
    assert outcome == Outcome(warnings=(warning,))
    assert not child_is_alive(tmp_path)


async def test_a_silent_hook_asks_for_nothing_and_leaves_nothing(run, tmp_path):
    assert await run(Hook("Stop", LINGER, timeout=30)) == Outcome()
    assert not child_is_alive(tmp_path)


async def test_status_2_blocks_with_stderr_as_the_prompt(run):
    outcome = await run(Hook("Stop", "echo ignored; echo run the tests >&2; exit 2"))

    assert outcome == Outcome(blocked=True, reasons=("run the tests",))


async def test_cancelling_kills_the_tree(run, tmp_path):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, Hook("PreToolUse", f"trap '' TERM; {LINGER}; wait"))
        await child_started(tmp_path)
        nursery.cancel_scope.cancel()

    assert not child_is_alive(tmp_path)


async def test_a_failed_command_is_explained(run):
    for command, problem in [
        ("printf 'bad \\377' >&2; exit 1", "exited with status 1: bad \ufffd"),
        ("exit 2", "exited with status 2"),
        ("kill -9 $$", "killed by signal 9"),
        (["./absent"], "No such file or directory"),
    ]:
        outcome = await run(Hook("PreToolUse", command), {})

        assert outcome.blocked
        assert problem in outcome.warnings[0]


async def test_a_hook_adds_to_the_environment_that_it_is_given(run, monkeypatch):
    monkeypatch.setenv("C", "host")
    outcome = await run(Hook("SessionStart", 'echo "$A $B $C"', env={"B": "hook"}), {})

    assert outcome.context == ("session hook",)


async def test_a_flood_takes_bounded_memory(run):
    flood = "printf head; head -c 64000000 /dev/zero | tee /dev/stderr; printf tail"
    tracemalloc.start()
    try:
        [context] = (await run(Hook("SessionStart", flood), {})).context
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak < 48_000_000
    assert len(context) < 10_100
    assert (context[:4], context[-4:]) == ("head", "tail")
    assert "63,990,008 characters left out" in context


async def test_notify_gets_an_argument_that_fits(run, tmp_path):
    hook = Hook("AfterAgent", ["sh", "-c", 'printf %s "$0" > argument'])
    payload = {"session_id": "s", "turn_id": "t", "input_messages": ["hi"], **LARGE}

    assert await run(hook, payload) == Outcome()

    argument = json.loads((tmp_path / "argument").read_bytes())
    assert "characters left out" in argument.pop("last-assistant-message")
    assert argument == {
        "type": "agent-turn-complete",
        "thread-id": "s",
        "turn-id": "t",
        "cwd": str(tmp_path),
        "client": "trio-agent",
        "input-messages": ["hi"],
    }


@pytest.mark.chaos_sweep(clock="real")
async def test_a_command_can_be_cancelled_at_any_step(chaos, tmp_path):
    async with open_spawner() as spawner:
        runner = HookRunner([Hook("Stop", "cat >&2; exit 2")], spawner, tmp_path, environment)
        with trio.CancelScope() as scope, chaos.fault("cancel", scope.cancel):
            await runner.run("Stop", {})

        assert runner.has("Stop")
        assert not runner.has("PreToolUse")
        assert (await runner.run("Stop", {})).blocked
