"""Beside Codex, both through `app-server`."""

import pkgutil
import time
from functools import partial
from pathlib import Path

import attrs
import trio

from ..child import BenchmarkFailed
from ..costs import DELTAS, STEPS, TURN, Cost
from ..crowd import open_crowd
from ..cues import Cue, endless_stream
from ..goals import Ahead
from ..interrupts import COMMAND, STREAM, Phase, count_stopped
from ..memory import STREAMING, take_memory
from ..run import Measure, Part, Run
from ..samples import Sample
from ..subjects import Heard, Library
from ..subjects.app_servers import SANDBOXED
from ..trail import Trail
from ..worker import Bench

THREADS = 100
_ROLES = ("app-server",)
_AT_ONCE = "{} streaming threads at once"
_COMMAND_TURNS = ("A thread's first turn, with a command", "A later turn, with a command")
_LAUNCH = "From launch to the first answer"


async def _take_all_at_once(run: Run) -> list[Sample]:
    """Each program keeps its threads from round to round, because they are slow to start."""
    workers, rounds = await run.workers(*_ROLES, "floor"), sum(run.plan.rounds["some"])
    threads = THREADS // 10 if run.plan.quick else THREADS
    for worker in workers:
        folders = [run.new_folder() for _ in range(rounds)]
        await worker.ask(partial(_interrupt_all, threads, folders))
    samples = await run.alternate("some", workers, lambda worker: worker.ask(None))
    for worker in workers:
        await worker.ask(None)
    return samples


async def _interrupt_all(threads: int, folders: list[Path], bench: Bench) -> None:
    async with open_crowd(bench, threads) as crowd:
        bench.link.send(None)
        for folder in map(str, folders):
            await bench.link.receive()
            await crowd.start_streams(endless_stream(5, folder))
            await trio.sleep(0.2)
            asked = time.monotonic()
            ended = await crowd.interrupt()
            checks = {"Stopped": await count_stopped(Trail(folder), ended) == threads}
            bench.link.send(
                [Sample(_AT_ONCE.format(threads), bench.name, ended - asked, checks=checks)]
            )
        await bench.link.receive()


async def _take_launches(run: Run) -> list[Sample]:
    """Each program keeps its home, so that only the warm-up pays for setting that up."""
    folders = {library: run.new_folder() for library in run.contenders(*_ROLES)}

    async def attempt(library: Library) -> list[Sample]:
        app = pkgutil.resolve_name(library.adapter)(run.base_url, folders[library])
        started, heard = time.perf_counter(), Heard()
        try:
            async with app, app.open_conversation("", None) as thread:
                await thread.run_turn(Cue().prompt, heard)
                taken = time.perf_counter() - started
        except* BenchmarkFailed as errors:
            raise BenchmarkFailed(f"{library.name} did not start: {errors!r}") from None
        if heard.deltas != Cue().answer:
            raise BenchmarkFailed(f"{library.name} answered {heard.text!r}.")
        return [Sample(_LAUNCH, library.name, taken)]

    return await run.alternate("some", list(folders), attempt)


async def _take_command_turns(run: Run) -> list[Sample]:
    workers = await run.workers(*_ROLES)
    return await run.alternate("some", workers, lambda each: each.ask(_time_command_turns))


async def _time_command_turns(bench: Bench) -> list[Sample]:
    """Whole turns, with all that a step's cost leaves out: the set-up, and the diff."""
    samples = []
    async with bench.open_conversation(SANDBOXED, earlier_items=0) as thread:
        for figure in _COMMAND_TURNS:
            started = time.perf_counter()
            await bench.converse(thread, Cue(steps=1, tool=COMMAND.tool))
            samples.append(Sample(figure, bench.name, time.perf_counter() - started))
    return samples


async def _take_sandboxed(cost: Cost, run: Run) -> list[Sample]:
    for worker in await run.workers(*_ROLES):
        await worker.ask(_prove_the_sandbox)
    return await cost.take(run, _ROLES)


async def _prove_the_sandbox(bench: Bench) -> None:
    """The step gives its output only in another mount namespace."""
    ours = Path("/proc/self/ns/mnt").readlink()  # noqa: ASYNC240
    test = f"""test "$(readlink /proc/self/ns/mnt)" != '{ours}'"""
    async with bench.open_conversation(SANDBOXED) as thread:
        await bench.converse(thread, Cue(steps=1, tool=COMMAND.tool, argument=test))


def _row(name: str, row: Phase | Cost, times: float) -> Measure:
    return Measure(f"codex-{name}", partial(row.take, roles=_ROLES), [Ahead(row.figure, times)])


def _stream_after(items: int) -> Phase:
    """With a head start, since both programs begin a turn by asking git about the repository."""
    cue = attrs.evolve(STREAM, earlier_items=items)
    return Phase(f"Streaming, after {items:,} items", cue, "many", head_start=0.1)


_COMMANDS = attrs.evolve(STEPS, steps=6, tool=COMMAND.tool)
_SANDBOXED = Cost("A command step, sandboxed", _COMMANDS, "few", SANDBOXED)
_RUNNING = attrs.evolve(COMMAND, earlier_items=2)
"""It gets a head start, because Codex treats a command that has only just begun differently."""

CODEX = Part(
    "codex",
    "Beside Codex, through `app-server`",
    [
        _row("streaming", _stream_after(2), 5),
        _row("long-streaming", _stream_after(1000), 5),
        _row("command", Phase("A running command", _RUNNING, "some", head_start=0.25), 3),
        _row("turn", Cost("A text turn", TURN), 10),
        _row("step", Cost("A command step", _COMMANDS, "few"), 5),
        Measure(
            "codex-sandboxed-step",
            partial(_take_sandboxed, _SANDBOXED),
            [Ahead(_SANDBOXED.figure, 3)],
        ),
        Measure("codex-command-turn", _take_command_turns, [Ahead(x, 2) for x in _COMMAND_TURNS]),
        _row("delta", Cost("A streamed delta", DELTAS), 2),
        Measure("codex-at-once", _take_all_at_once, [Ahead(_AT_ONCE.format(THREADS), 10)]),
        Measure("codex-memory", partial(take_memory, roles=_ROLES), [Ahead(STREAMING, 5)]),
        Measure("codex-launch", _take_launches, [Ahead(_LAUNCH, 0.5)]),
    ],
    (*_ROLES, "floor"),
)
