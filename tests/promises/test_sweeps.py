"""Every scenario, with faults at every step."""

import os
import tempfile
from functools import partial

import pytest
import trio
from helpers import QUICK_RETRIES, add, eventually, is_running, outputs
from scenarios import ADD, SCENARIOS, a_tree, careful
from workbench import commit_all, needs_bubblewrap, patches, runs, types

from nurseries.chaos import fuzz, no_leaks, sweep
from trio_agent import FileStore, MemoryStore, Responses, ToolContext, Workspace, tool
from trio_agent.testing import (
    FAULTS,
    ScriptedModel,
    calls,
    disturb_turn,
    open_checked_session,
    pauses,
    says,
    serve,
    stalls,
    thinks,
)

STOPS = ["interrupt", "outer cancellation"]
on_the_real_clock = pytest.mark.chaos_sweep(clock="real", block_limit=1, timeout=30)


def faults_for(name):
    """Each scenario gets the stops, and its share of the rest. The fuzzing below has them all."""
    if name == "one tool" or os.environ.get("SWEEP_ALL"):
        return FAULTS
    others = [fault for fault in FAULTS if fault not in STOPS]
    return [*STOPS, *others[list(SCENARIOS).index(name) % 4 :: 4]]


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_promises_hold_for_each_fault_at_each_step(name):
    report = sweep(partial(SCENARIOS[name], faults=faults_for(name)))

    assert report.repeatable
    assert len(report.injections) == len(faults_for(name))


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_promises_hold_for_several_faults_in_random_schedules(name):
    assert fuzz(SCENARIOS[name], runs=50, faults=5).injected_runs > 40


@pytest.mark.parametrize("fault", ["outer cancellation", "interrupt tree", "store hangs"])
async def test_the_promises_hold_for_every_agent_of_a_tree(fault, chaos):
    await a_tree(chaos, [fault])


def test_the_promises_hold_for_a_tree_under_several_faults():
    assert fuzz(a_tree, runs=50, faults=5).injected_runs > 40


@pytest.mark.chaos_sweep(faults=2)
async def test_a_stop_is_on_time_whenever_the_store_hangs(chaos):
    await disturb_turn(chaos, faults=["store hangs", "replacement"])


@pytest.mark.chaos_sweep
async def test_a_cancellation_anywhere_from_opening_to_closing_leaves_nothing():
    with no_leaks():
        model = ScriptedModel(calls("careful"), then="Done.")
        async with open_checked_session(model, tools=[careful]) as session:
            await session.run("Go")


async def test_cancelling_the_caller_of_run_ends_the_turn_and_its_tasks(chaos):
    model = ScriptedModel(ADD + calls("careful"), then="Done.")
    async with open_checked_session(model, tools=[add, careful]) as session:
        with no_leaks():
            with trio.CancelScope() as scope, chaos.fault("cancel", scope.cancel):
                await session.run("Go")
            await trio.testing.wait_all_tasks_blocked()


@pytest.mark.parametrize("then", [None, stalls()], ids=["cut", "stalled"])
async def test_the_promises_hold_for_a_stream_that_ends_in_any_event(then, autojump_clock):
    reply = thinks("é") + ADD + says("a")
    for start in range(0, reply.size, 10 if os.environ.get("SWEEP_ALL") else 50):
        model = ScriptedModel()
        async with open_checked_session(model, tools=[add]) as session:
            for byte in range(start, min(start + 10, reply.size)):
                model.replies += [reply.cut_at(byte, then), "Done."]
                assert (await session.run("Go")).text == "Done.", byte


@on_the_real_clock
@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
async def test_a_stop_at_any_step_of_a_request_leaks_no_socket(chaos, tls, secure):
    model = ScriptedModel(then="Done.")
    async with serve(model, ssl_context=tls[0] if secure else None) as server:
        client = Responses("m", base_url=server.base_url, ssl_context=tls[1], retry=QUICK_RETRIES)
        await disturb_turn(
            chaos, says("a", pauses(0), "b"), model=model, through=client, faults=STOPS
        )
        await eventually(lambda: server.open_connections == 0)


@on_the_real_clock
async def test_a_stop_at_any_step_leaves_the_file_whole_and_unlocked(chaos, tmp_path):
    await disturb_turn(chaos, ADD, tools=[add], store=FileStore(tmp_path), faults=STOPS)


@on_the_real_clock
async def test_a_stop_at_any_step_of_a_sync_tool_keeps_or_names_it(chaos):
    @tool
    def in_a_thread(context: ToolContext) -> str:
        context.write("began")
        return "done"

    options = {"tools": [in_a_thread], "allow_stragglers": True}
    await disturb_turn(chaos, calls("in_a_thread"), faults=["interrupt"], **options)


@on_the_real_clock
async def test_an_interrupt_at_any_step_of_a_command_leaves_no_process(chaos, tmp_path):
    call = calls("exec_command", cmd="setsid sleep 600 & echo $! | tee pid; kill $!")
    with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
        workspace = Workspace(folder, sandbox_mode="danger-full-access")
        model = ScriptedModel(call, then="Done.")
        async with open_checked_session(
            model, workspace=workspace, allow_stragglers=True
        ) as session:
            turn = await session.start_turn("Go")
            with chaos.fault("interrupt", turn.interrupt_nowait):
                result = await turn.result()

            pids = [pid for file in workspace.path.iterdir() for pid in file.read_text().split()]
            assert not any(map(is_running, pids)) or result.warnings
            assert result.status == "interrupted" or outputs(session)[0].exit_code == 0


def in_a_workspace(folder, mode="danger-full-access"):
    return {"workspace": Workspace(folder, sandbox_mode=mode), "allow_stragglers": True}


@on_the_real_clock
async def test_a_stop_at_any_step_of_a_patch_leaves_files_and_history_in_step(chaos, tmp_path):
    store, reply = MemoryStore(), patches("*** Add File: a\n+a\n*** Add File: sub/b\n+b")
    with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
        model = ScriptedModel(reply, then="Done.")
        async with open_checked_session(model, store=store, **in_a_workspace(folder)) as session:
            turn = await session.start_turn("Go")
            with chaos.fault("interrupt", turn.interrupt_nowait):
                result = await turn.result()

        applied = [output.status for output in outputs(session)] == ["completed"]
        assert sorted(os.listdir(folder)) == ["a", "sub"] * applied or result.warnings  # noqa: PTH208


@needs_bubblewrap
@pytest.mark.chaos_fuzz(runs=40, faults=1, clock="real", block_limit=1, timeout=30)
async def test_a_stop_in_a_sandboxed_terminal_and_its_diff_leaves_nothing(chaos, tmp_path):
    commit_all(tmp_path)
    replies = runs("read line; date > made", tty=True, yield_time_ms=0), types("go\n")
    options = in_a_workspace(tmp_path, "workspace-write")
    await disturb_turn(chaos, *replies, faults=[*STOPS, "shutdown"], **options)


@on_the_real_clock
async def test_a_stop_at_any_step_of_the_users_command_keeps_it(chaos, tmp_path):
    async with open_checked_session(ScriptedModel(), **in_a_workspace(tmp_path)) as session:
        turn = await session.start_shell("echo hi")
        with chaos.fault("interrupt", turn.interrupt_nowait):
            await turn.result()

        assert session.history[0].command == "echo hi"
