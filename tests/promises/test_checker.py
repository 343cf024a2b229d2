"""Each promise's check fails for a runtime, or a tool, that breaks that promise."""

import httpx
import pytest
import trio
from helpers import add
from scenarios import ADD, SCENARIOS, shielded

from nurseries.chaos import ChaosFailure, Leaked, sweep
from trio_agent import Notice, ToolResult, tool
from trio_agent.session import lifecycle
from trio_agent.session.services import Services
from trio_agent.store import StoreWriter
from trio_agent.tasks import RegularTask
from trio_agent.testing import (
    PromiseBroken,
    ScriptedModel,
    calls,
    disturb_turn,
    open_checked_session,
    request_problems,
    serve,
    stalls,
)
from trio_agent.turn import Inbox, Transcript
from trio_agent.turn import calls as turn_calls

emit, record, finish_call = lifecycle.LiveTurn._emit, Services.record, Transcript.finish_call
warn = Transcript.warn


def emit_endings_twice(turn, event):
    for _ in range(2 if event.type == "turn_aborted" else 1):
        emit(turn, event)


def emit_no_partial_items(turn, event):
    if not (event.type == "item_completed" and getattr(event.item, "partial", False)):
        emit(turn, event)


def record_no_partial_text(services, item):
    if not getattr(item, "partial", False):
        record(services, item)


def record_no_interrupted_output(services, item):
    if getattr(item, "status", None) != "interrupted":
        record(services, item)


def store_no_notice(services, item):
    (services.history.apply if isinstance(item, Notice) else lambda it: record(services, it))(item)


def drop_results_after_a_stop(transcript, call_id, result):
    lost = ToolResult("began", "interrupted")
    finish_call(transcript, call_id, lost if result and result.text == "saved" else result)


def name_no_straggler(transcript, message, code="other"):
    if code != "straggler":
        warn(transcript, message, code)


async def take_no_last_look(task, context):
    context.inbox.admit_first()
    if step := context.steps.capture():
        await context.sampler.sample(step)


def poison_the_thread_on_abort(task, transcript):
    transcript.add(Notice(kind="empty", text=""))


BROKEN = {
    "two endings": (1, "text", lifecycle.LiveTurn, "_emit", emit_endings_twice),
    "late fence": (2, "shielded tool", "nurseries.slot.UNWIND", 0.02),
    "lost text": (3, "text", Services, "record", record_no_partial_text),
    "lost steer": (3, "text", Inbox, "admit", lambda inbox, withheld: inbox._messages.clear()),
    "unanswered steer": (3, "text", RegularTask, "run", take_no_last_look),
    "lost result": (3, "graceful tool", Transcript, "finish_call", drop_results_after_a_stop),
    "lost output": (
        3,
        "stubborn tool",
        "trio_agent.turn.transcript.interrupted_output",
        lambda _: "-",
    ),
    "call without output": (4, "one tool", Services, "record", record_no_interrupted_output),
    "invalid name": (4, "bad calls", turn_calls, "valid_call", lambda call, taken: call),
    "silent store failure": (5, "text", StoreWriter, "problem", None),
    "unstored marker": (5, "text", Services, "record", store_no_notice),
    "unnamed straggler": (6, "shielded tool", Transcript, "warn", name_no_straggler),
    "open item": (7, "text", lifecycle.LiveTurn, "_emit", emit_no_partial_items),
    "open request": (7, "approval", Transcript, "resolve_request", lambda *_: None),
    "poisoned thread": (8, "text", RegularTask, "abort", poison_the_thread_on_abort),
}


def cause_of_failure(scenario):
    with pytest.raises(ChaosFailure) as failure:
        sweep(scenario)
    return failure.value.__cause__


@pytest.mark.parametrize("name", BROKEN)
def test_a_sweep_catches_a_broken_runtime(name, monkeypatch):
    promise, scenario, *patch = BROKEN[name]
    monkeypatch.setattr(*patch)
    cause = cause_of_failure(SCENARIOS[scenario])

    assert isinstance(cause, PromiseBroken)
    assert promise in cause.findings


def sweeping(a_tool):
    async def scenario(chaos):
        await disturb_turn(chaos, calls(a_tool.spec.name), tools=[a_tool])

    return scenario


def test_a_tool_that_overstays_is_reported_with_its_line():
    [finding] = cause_of_failure(sweeping(shielded)).findings[6]

    assert "tool shielded at" in finding
    assert "scenarios.py" in finding


def test_a_tool_that_leaks_when_cancelled_is_caught(tmp_path):
    left_open = []

    @tool
    async def write_report() -> None:
        left_open.append((tmp_path / "report").open("w"))
        await trio.sleep(1)
        left_open.pop().close()

    cause = cause_of_failure(sweeping(write_report))
    for file in left_open:
        file.close()

    assert isinstance(cause, Leaked)
    assert "report" in str(cause)


async def test_an_unknown_fault_is_refused():
    with pytest.raises(ValueError, match="earthquake"):
        await disturb_turn(None, faults=["earthquake"])


async def test_an_error_of_the_block_comes_out_unchecked():
    with pytest.raises(KeyError):
        async with open_checked_session(ScriptedModel()):
            raise KeyError


CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": ""}
USER = {"role": "user", "content": "Hi"}
REASONING = {"type": "reasoning", "summary": [], "encrypted_content": "x"}


@pytest.mark.parametrize(
    ("items", "problem"),
    [
        ([], "empty"),
        ([USER | {"content": ""}], "empty"),
        ([CALL], "No output follows"),
        ([CALL, USER, OUTPUT], "No output follows"),
        ([OUTPUT], "answers no open call"),
        ([CALL, OUTPUT, OUTPUT], "answers no open call"),
        ([CALL, OUTPUT | {"type": "custom_tool_call_output"}], "of its kind"),
        ([CALL, OUTPUT, CALL, OUTPUT], "Two calls"),
        ([CALL | {"name": "a.b"}, OUTPUT], "not a valid name"),
        ([CALL | {"call_id": ""}, OUTPUT | {"call_id": ""}], "not a valid call id"),
        ([CALL | {"arguments": "{"}, OUTPUT], "not a JSON object"),
        ([REASONING, USER], "what it led to"),
        ([REASONING | {"encrypted_content": None}, CALL, OUTPUT], "no content"),
    ],
)
def test_the_strict_model_names_each_kind_of_invalid_history(items, problem):
    [found] = request_problems({"input": items})

    assert problem in found
    assert request_problems({"input": [USER, REASONING, CALL, OUTPUT]}) == []


async def test_a_checked_turn_takes_a_steer_with_images(tmp_path):
    (image := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    async with open_checked_session(ScriptedModel(stalls())) as session:
        turn = await session.start_turn("Go")
        await turn.steer("Look", images=[image])
        await turn.interrupt()

        assert len(session.history[1].images) == 1


async def test_the_scripted_server_outlives_a_request_for_its_models():
    async with serve(ScriptedModel()) as server, httpx.AsyncClient(trust_env=False) as client:
        assert (await client.get(f"{server.base_url}/models")).status_code == 404


async def test_a_script_that_runs_out_fails_the_turn():
    async with open_checked_session(ScriptedModel(ADD), tools=[add]) as session:
        assert "no reply left for request 2" in (await session.run("Go")).error.message
