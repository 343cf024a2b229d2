"""The harness runs, and each of its checks fails for a subject that deserves it."""

import json
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import attrs
import httpx
import pytest
import trio
from click.testing import CliRunner

from benchmarks import __main__ as command
from benchmarks.child import BenchmarkFailed
from benchmarks.costs import UNITS, Cost
from benchmarks.interrupts import PHASES, Trial
from benchmarks.isolation import quiet_environment
from benchmarks.subjects import OURS, Heard, Library
from benchmarks.subjects.trio_agent import TrioAgent
from benchmarks.suite import Plan, Results, run_suite
from benchmarks.summary import p99
from benchmarks.targets import judge


class Deaf(TrioAgent):
    """Says at once that the turn is over, and lets it run until the next one."""

    @asynccontextmanager
    async def open_conversation(self, tool, snapshot):
        async with super().open_conversation(tool, snapshot) as real, trio.open_nursery() as tasks:
            yield DeafConversation(real, tasks)


class DeafConversation:
    def __init__(self, real, tasks):
        self.real, self.tasks, self.asked = real, tasks, trio.Event()

    async def run_turn(self, prompt, heard):
        if self.asked.is_set():
            self.real.interrupt()
            await self.real.run_turn(prompt, heard)
        else:
            self.tasks.start_soon(self.real.run_turn, prompt, heard)
            await self.asked.wait()

    def interrupt(self):
        self.asked.set()


class Tampering(TrioAgent):
    """Stops properly. `tamper` replaces each turn but a conversation's first."""

    def __init__(self, base_url, folder):
        super().__init__(base_url, folder)
        self.base_url = base_url

    @asynccontextmanager
    async def open_conversation(self, tool, snapshot):
        async with super().open_conversation(tool, snapshot) as conversation:
            real_turn = conversation.run_turn

            async def first_turn(prompt, heard):
                conversation.run_turn = lambda *turn: self.tamper(real_turn, *turn)
                await real_turn(prompt, heard)

            conversation.run_turn = first_turn
            yield conversation


class Forgetful(Tampering):
    async def tamper(self, real_turn, prompt, heard):
        async with self.open_conversation("echo", None) as fresh:
            await fresh.run_turn(prompt, heard)


class LeavesACallOpen(Tampering):
    async def tamper(self, real_turn, prompt, heard):
        call = {"type": "function_call", "call_id": "c", "name": "ordinary", "arguments": "{}"}
        body = {"input": [call, {"role": "user", "content": prompt}]}
        async with httpx.AsyncClient(trust_env=False) as client:
            (await client.post(f"{self.base_url}/responses", json=body)).raise_for_status()
        await real_turn(prompt, heard)


class LosesADelta(Tampering):
    async def tamper(self, real_turn, prompt, heard):
        await real_turn(prompt, heard)
        heard.deltas.pop()


class MergesDeltas(Tampering):
    async def tamper(self, real_turn, prompt, heard):
        await real_turn(prompt, unmerged := Heard())
        heard.deltas.append(unmerged.text)


async def measure(subject, phases=(), history_sizes=()):
    plan = Plan(
        libraries=[Library(subject.__name__, f"{__name__}:{subject.__name__}", "trio", ())],
        phases=[phase for phase in PHASES if phase.name in phases],
        history_sizes=history_sizes,
        trials=1,
        slow_trials=1,
        rounds=1,
        warm_ups=0,
    )
    return await run_suite(plan)


def test_the_command_measures_trio_agent(tmp_path):
    output = tmp_path / "run.json"
    options = ["--library", OURS.name, "--samples", "1", "--json", output]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *options],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert all(phase.title in done.stdout for phase in PHASES)
    run = json.loads(output.read_text())
    trials = {trial["phase"]: trial for trial in run["trials"]}
    assert list(trials) == [phase.name for phase in PHASES]
    assert all(trial["history_valid"] and trial["input_kept"] for trial in trials.values())
    assert trials["streaming"]["text_kept"]
    assert all(trial["stopped"] or trial["warned"] for trial in trials.values())
    assert {(cost["unit"], cost["earlier_items"]) for cost in run["costs"]} == {
        (unit, size) for unit in UNITS for size in (2, 200)
    }


async def test_work_that_goes_on_is_seen_in_every_phase():
    names = [phase.name for phase in PHASES]
    results = await measure(Deaf, names)
    assert {trial.phase: trial.stopped for trial in results.trials} == dict.fromkeys(names, False)
    assert not any(trial.warned for trial in results.trials)


async def test_lost_input_and_text_are_seen():
    [trial] = (await measure(Forgetful, ["streaming"])).trials
    assert (trial.history_valid, trial.input_kept, trial.text_kept) == (True, False, False)


@pytest.mark.parametrize(
    ("subject", "problem"), [(LeavesACallOpen, "error '400"), (LosesADelta, "The answer was")]
)
async def test_a_next_turn_that_is_refused_or_incomplete_is_seen(subject, problem):
    [trial] = (await measure(subject, ["async-tool"])).trials
    assert not trial.history_valid
    assert problem in trial.history_problem


@pytest.mark.parametrize("subject", [LosesADelta, MergesDeltas])
async def test_no_cost_is_given_unless_each_delta_arrives(subject):
    with pytest.raises(BenchmarkFailed, match="did not deliver"):
        await measure(subject, history_sizes=[2])


async def test_no_cost_is_given_unless_the_history_is_sent(capfd):
    with pytest.raises(BenchmarkFailed, match="Forgetful failed"):
        await measure(Forgetful, history_sizes=[2])
    assert "The history has 0 items, not 2" in capfd.readouterr().err


def test_a_p99_needs_a_hundred_samples():
    assert p99(range(1, 100)) is None
    assert p99(range(1, 101)) == 99


def test_targets_follow_the_figures():
    checks = dict.fromkeys(["stopped", "warned", "history_valid", "input_kept", "text_kept"], True)
    latencies = {"streaming": [0.001, 0.002, 0.5], "ignoring-tool": [0.1, 0.1, 0.111]}
    trials = [
        Trial(library=OURS.name, phase=phase, latency=latency, **checks)
        for phase, values in latencies.items()
        for latency in values
    ]
    costs = [
        Cost(library=library, unit=unit, earlier_items=2, wall=wall, cpu=cpu)
        for unit, best_cpu in [("turn", 2), ("tool step", 1.9)]
        for library, wall, cpu in [(OURS.name, 1, 1), ("best", 2, best_cpu), ("worst", 9, 9)]
    ]
    verdicts = judge(Plan(libraries=[OURS], history_sizes=[2]), Results(trials, costs))
    assert [verdict.met for verdict in verdicts] == [True, False, None, True, False]


def test_a_missing_peer_is_skipped_with_advice(monkeypatch):
    absent = attrs.evolve(command.LIBRARIES[1], packages=("not-installed",))
    monkeypatch.setattr(command, "LIBRARIES", [OURS, absent])
    result = CliRunner().invoke(command.main, ["--measure", "async-tool", "--samples", "1"])
    assert result.exit_code == 0, result.output
    assert f"Skipping {absent.name}. It needs not-installed: run `uv sync" in result.stderr


def test_peers_are_refused_without_a_network_namespace(monkeypatch):
    monkeypatch.setattr(command, "LIBRARIES", [attrs.evolve(OURS, name="peer")])
    monkeypatch.setattr(command, "leave_the_network", lambda: False)
    options = ["--measure", "async-tool", "--samples", "1"]
    refused = CliRunner().invoke(command.main, options)
    assert refused.exit_code == 1
    assert "--allow-network" in refused.stderr
    assert CliRunner().invoke(command.main, [*options, "--allow-network"]).exit_code == 0


def test_children_get_no_key_and_no_tracing(monkeypatch):
    for name in ("OPENAI_API_KEY", "LANGCHAIN_TRACING_V2", "LANGSMITH_TRACING", "https_proxy"):
        monkeypatch.setenv(name, "true")
    environment = quiet_environment()
    assert not {"OPENAI_API_KEY", "LANGCHAIN_TRACING_V2", "https_proxy"} & set(environment)
    assert environment["LANGSMITH_TRACING"] == "false"
