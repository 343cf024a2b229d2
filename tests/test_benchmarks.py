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
from benchmarks.cues import Cue
from benchmarks.features.work import Outcome, Place, Work, patch
from benchmarks.goals import Ahead, AtMost, Flat
from benchmarks.isolation import quiet_environment
from benchmarks.parts import PARTS
from benchmarks.report import updated_page
from benchmarks.run import FULL, Plan
from benchmarks.samples import Sample, p99
from benchmarks.server.script import Refusal, find_cue, respond
from benchmarks.subjects import FLOOR, LIBRARIES, OURS, Heard
from benchmarks.subjects.trio_agent import TrioAgent
from benchmarks.suite import run_suite

PHASES = [each.name for each in PARTS[0].measures if "interrupts" in each.groups]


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
        async with self.open_conversation("shout", None) as fresh:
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


async def measure(subject, *names):
    library = attrs.evolve(OURS, name=subject.__name__, adapter=f"{__name__}:{subject.__name__}")
    plan = Plan(libraries=[library], rounds=dict.fromkeys(FULL, (0, 1)))
    [results] = await run_suite(plan, list(command.chosen_parts(names)))
    return results


@pytest.fixture(autouse=True)
def own_cache_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def run_command(tmp_path, *options):
    output = tmp_path / "run.json"
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", "--quick", "--json", output, *options],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    samples = [each for part in json.loads(output.read_text())["parts"] for each in part["samples"]]
    assert all(sample["figure"] in done.stdout for sample in samples)
    return {(sample["figure"], sample["contender"]): sample for sample in samples}


def test_the_command_measures_a_row_of_each_part(tmp_path):
    rows = ["interrupts", "step", "codex-command", "beside-resume", "websocket-step", "patch"]
    options = [f"--measure={row}" for row in rows]
    samples = run_command(tmp_path, "-l", OURS.name, "-l", FLOOR.name, "--samples=1", *options)

    checks = [sample["checks"] for sample in samples.values() if sample["checks"]]
    assert len(checks) > len(PHASES)
    assert all(each["History valid"] and each["Input kept"] for each in checks)
    assert all(each["Stopped"] or each["Warned"] for each in checks)
    assert samples["Streaming text", OURS.name]["checks"]["Output kept"]
    assert samples["A running command", OURS.name]["checks"]["Output kept"]
    assert {name for _, name in samples} == {OURS.name, FLOOR.name, "library", "server", "command"}


def test_a_users_tool_that_goes_on_is_seen(tmp_path):
    name = "benchmarks.subjects.common_tools:blocking"
    arguments = json.dumps({"folder": str(tmp_path)})
    samples = run_command(tmp_path, "--tool", name, "--arguments", arguments, "--samples=1")

    assert samples[name, OURS.name]["checks"]["Stopped"] is False
    assert samples[f"{name}, until the work has stopped", OURS.name]["value"] > 0.1


async def test_work_that_goes_on_is_seen_in_every_phase():
    results = await measure(Deaf, "interrupts")
    assert len(results.samples) >= len(PHASES)
    assert not results.failures
    assert not any(each.checks["Stopped"] or each.checks["Warned"] for each in results.samples)


async def test_lost_input_text_and_history_are_seen(capfd):
    results = await measure(Forgetful, "streaming", "turn")
    checks = results.samples[0].checks
    assert checks["History valid"]
    assert (checks["Input kept"], checks["Output kept"]) == (False, False)
    assert list(results.failures) == ["turn"]
    assert "The history has 0 items, not 2" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("subject", "problem"), [(LeavesACallOpen, "error '400"), (LosesADelta, "The answer was")]
)
async def test_a_next_turn_that_is_refused_or_incomplete_is_seen(subject, problem):
    trial = (await measure(subject, "async-tool")).samples[0]
    assert not trial.checks["History valid"]
    assert problem in trial.problem


async def test_no_cost_is_given_unless_each_delta_arrives(capfd):
    results = await measure(MergesDeltas, "delta")
    assert (results.samples, list(results.failures)) == ([], ["delta"])
    assert "did not deliver" in capfd.readouterr().err


def test_the_server_refuses_a_step_whose_tool_did_not_run():
    def answer(output):
        items = [
            {"role": "user", "content": Cue(steps=1).prompt},
            {"type": "function_call", "arguments": '{"text": "step-0;"}'},
            {"type": "function_call_output", "output": output},
        ]
        request = bytearray(json.dumps({"input": items}).encode())
        return b"".join(respond(request, *find_cue(request), "responses"))

    assert b"word9" in answer("STEP-0;")
    with pytest.raises(Refusal):
        answer("There is no such tool.")


@pytest.mark.parametrize(
    "work",
    [
        Work(Cue(deltas=11)),
        patch(1),
        Work(hooks=1),
        Work(changed_files=1),
        Work(operation="list"),
        Work(operation="compact"),
    ],
)
def test_a_feature_that_did_not_do_its_work_is_seen(work, tmp_path):
    outcome = Outcome("".join(Cue().answer))
    Work().check(Place(tmp_path), outcome)
    with pytest.raises(BenchmarkFailed):
        work.check(Place(tmp_path), outcome)


def test_a_p99_needs_a_hundred_samples():
    assert p99(range(1, 100)) is None
    assert p99(range(1, 101)) == 99


@pytest.mark.parametrize(
    ("goal", "met"),
    [
        (Ahead("cost", 2), True),
        (Ahead("cost", 2.1), False),
        (Ahead("alone", 1), None),
        (AtMost("alone", 2), True),
        (AtMost("alone", 2, "max"), False),
        (AtMost("alone", 9, "p99"), None),
        (AtMost("lossy", 9), False),
        (AtMost("fenced", 9), True),
        (Flat("lossy", "fenced", 0.1), True),
        (Flat("lossy", "alone", 0.1), False),
    ],
)
def test_goals_follow_the_figures(goal, met):
    costs = {OURS.name: 1, FLOOR.name: 0.1, "best": 2, "worst": 9}
    samples = [
        *(Sample("cost", name, cost) for name, cost in costs.items()),
        *(Sample("alone", OURS.name, value) for value in (1, 2, 3)),
        Sample("lossy", OURS.name, 1, checks={"Input kept": False}),
        Sample("fenced", OURS.name, 1, checks={"Stopped": False, "Warned": True}),
    ]
    assert goal.judge(samples).met is met


def test_each_part_has_its_place_in_the_manual():
    page = command.PAGE.read_text()
    for name in ["machine", *(part.name for part in PARTS)]:
        updated = updated_page(page, {name: "New figures"})
        assert f"<!-- {name} -->\nNew figures\n<!-- /{name} -->" in updated
        assert updated.count("<!--") == page.count("<!--")


def test_a_missing_peer_is_skipped_with_advice(monkeypatch):
    absent = attrs.evolve(LIBRARIES[1], packages=("not-installed",))
    monkeypatch.setattr(command, "LIBRARIES", [OURS, absent])
    monkeypatch.setattr(command, "_run", lambda *_: [])
    result = CliRunner().invoke(command.main, [])
    assert result.exit_code == 0, result.output
    assert f"Skipping {absent.name}. It needs not-installed: run `uv sync" in result.stderr


def test_rivals_are_refused_without_a_network_namespace(monkeypatch):
    monkeypatch.setattr(command, "LIBRARIES", [attrs.evolve(OURS, name="peer")])
    monkeypatch.setattr(command, "leave_the_network", lambda: False)
    monkeypatch.setattr(command, "_run", lambda *_: [])
    refused = CliRunner().invoke(command.main, [])
    assert refused.exit_code == 1
    assert "--allow-network" in refused.stderr
    assert CliRunner().invoke(command.main, ["--allow-network"]).exit_code == 0


def test_children_get_no_key_and_no_tracing(monkeypatch):
    for name in ("OPENAI_API_KEY", "LANGCHAIN_TRACING_V2", "LANGSMITH_TRACING", "https_proxy"):
        monkeypatch.setenv(name, "true")
    environment = quiet_environment()
    assert not {"OPENAI_API_KEY", "LANGCHAIN_TRACING_V2", "https_proxy"} & set(environment)
    assert environment["LANGSMITH_TRACING"] == "false"
