"""Every other feature, at its usual size and at ten times that."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ..cues import PATCH_LINES, Cue
from ..features.fronts import Front, command, library, server, time_once
from ..features.steps import step_figure, time_steps
from ..features.sub_agents import FAN_OUTS, stop_tree, tree_figure
from ..features.work import PAGE, Place, Wire, Work, commands, patch, resume
from ..goals import AtMost, Flat
from ..run import Effort, Measure, Part, Run
from ..samples import Sample
from ..worker import Bench, Job

_ALL: Sequence[Front] = (library, server, command)
_NOT_THE_COMMAND = _ALL[:2]
_HISTORIES = (1000, 10_000)


def _feature(
    name: str,
    title: str,
    usual: int,
    work_of: Callable[[int], Work],
    fronts: Sequence[Front] = _ALL,
) -> Measure:
    async def take(run: Run) -> list[Sample]:
        rows = [
            (title.format(size), work_of(size), front)
            for size in (usual, 10 * usual)
            for front in fronts
            if front is library or size == usual or not run.plan.quick
        ]
        samples = []
        for worker in await run.workers("ours"):
            for number, (figure, work, front) in enumerate(rows):
                _, rounds = run.plan.rounds["heavy" if front is command else "few"]
                job = partial(_time_rounds, work, front, rounds, run.new_folder())
                samples += [Sample(figure, front.__name__, each) for each in await worker.ask(job)]
                run.on_progress((number + 1) / len(rows))
        return samples

    return Measure(name, take)


async def _time_rounds(
    work: Work, front: Front, rounds: int, folder: Path, bench: Bench
) -> list[float]:
    await work.set_up(place := Place(folder))
    async with front(work, place, bench.base_url) as ready:
        if front is not command:  # which starts cold each time
            await time_once(work, place, ready)
        return [await time_once(work, place, ready) for _ in range(rounds)]


async def _repeat(run: Run, effort: Effort, jobs: Sequence[Callable[..., Job]]) -> list[Sample]:
    """Each job takes a new folder for evidence."""
    samples = []
    for worker in await run.workers("ours"):
        for job in jobs:
            samples += await run.alternate(
                effort,
                [worker],
                lambda each, job=job: each.ask(partial(job, str(run.new_folder()))),
            )
    return samples


def _steps(wire: Wire) -> Measure:
    jobs = [partial(time_steps, wire, items) for items in _HISTORIES]
    short, long = (step_figure(wire, items) for items in _HISTORIES)
    goals = [Flat(short, long, 0.25), Flat(f"{short} (sent)", f"{long} (sent)", 0.01)]
    take = partial(_repeat, effort="heavy", jobs=jobs)
    return Measure(f"{wire}-step", take, goals if wire == "websocket" else ())


def _tree(name: str, stubborn: bool, limit: float) -> Measure:
    usual, large = (partial(stop_tree, size, stubborn) for size in FAN_OUTS)

    async def take(run: Run) -> list[Sample]:
        samples = await _repeat(run, "few", [usual])
        return samples + await _repeat(run, "once", [] if run.plan.quick else [large])

    return Measure(name, take, [AtMost(tree_figure(min(FAN_OUTS), stubborn), limit, "max")])


def _answer(wire: Wire, deltas: int) -> Work:
    return Work(Cue(deltas=deltas), wire=wire)


def _diff(files: int) -> Work:
    append = 'for file in *.txt; do echo more >> "$file"; done'
    return Work(commands(1, append), changed_files=files)


def _mcp(calls: int) -> Work:
    return Work(Cue(steps=calls, tool="mcp__bench__shout"), mcp=True)


def _compaction(items: int) -> Work:
    return Work(Cue(earlier_items=items), "compact")


def _listing(threads: int) -> Work:
    return Work(operation="list", threads=threads)


WIDTH = Part(
    "width",
    "Features",
    [
        _feature("sse", "{:,} deltas over SSE", 100, partial(_answer, "sse")),
        _feature("websocket", "{:,} deltas over WebSocket", 100, partial(_answer, "websocket")),
        _feature("chat", "{:,} deltas over Chat", 100, partial(_answer, "chat")),
        _feature("commands", "{} sandboxed commands", 2, lambda count: Work(commands(count))),
        _feature("patch", f"A patch of {{}} files of {PATCH_LINES} lines", 10, patch),
        _feature("diff", "A command, and its diff of {} files", 10, _diff, _NOT_THE_COMMAND),
        _feature("mcp", "{} MCP calls", 5, _mcp),
        _feature("hooks", "A command behind {} hooks", 2, lambda n: Work(commands(1), hooks=n)),
        _feature("compaction", "Compacting {:,} items", 500, _compaction, _NOT_THE_COMMAND),
        _feature("resume", "Resuming {:,} items, and a turn", 1000, resume),
        _feature("listing", f"Listing {PAGE} of {{:,}} threads", 1000, _listing, _NOT_THE_COMMAND),
        _steps("sse"),
        _steps("websocket"),
        _steps("chat"),
        _tree("sub-agents", stubborn=False, limit=0.05),
        _tree("stubborn-sub-agents", stubborn=True, limit=0.15),
    ],
)
