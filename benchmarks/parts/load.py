"""Under load."""

from collections.abc import Callable
from functools import partial

import attrs

from ..features.work import Work, commands, patch, resume
from ..goals import AtMost
from ..load.footprint import endure, growth_figures, hold_idle, idle_figure, unopened_figure
from ..load.neighbours import in_the_library, in_the_server
from ..load.streams import LIMIT_SECONDS, RATE, RATES, SESSIONS, climb, rate_figure
from ..run import Measure, Part, Run
from ..samples import P99_SAMPLES, Sample
from ..worker import Job

IDLE_SESSIONS = 10_000
FLAT_BYTES = 2e6
"""The allocator's own ups and downs."""


async def _alone(job_for: Callable[[Run], Job], run: Run) -> list[Sample]:
    return await run.in_fresh_processes(job_for(run), ["ours"], patience=3600)


def _climb(run: Run, *, tuned: bool = False) -> Job:
    if run.plan.quick:
        return partial(climb, SESSIONS // 5, (RATE,), P99_SAMPLES, run.plan.seed, tuned)
    return partial(climb, SESSIONS, RATES, 2 * P99_SAMPLES, run.plan.seed, tuned)


async def _take_streams(run: Run) -> list[Sample]:
    ours = await _alone(_climb, run)
    floor = await run.in_fresh_processes(_climb(run), ["floor"], patience=3600)
    return ours + [attrs.evolve(sample, load=None) for sample in floor]  # the plot is ours alone


def _idle(run: Run) -> Job:
    return partial(hold_idle, 500 if run.plan.quick else IDLE_SESSIONS)


def _endurance(name: str, turns: int, *, by_default: bool) -> Measure:
    memory, descriptors = growth_figures(turns)
    return Measure(
        name,
        partial(_alone, lambda run: partial(endure, 500 if run.plan.quick else turns)),
        [AtMost(memory, FLAT_BYTES, unit="bytes"), AtMost(descriptors, 0, unit="count")],
        by_default=by_default,
    )


def _neighbour(name: str, title: str, work: Work) -> Measure:
    figure = f"The delay from a neighbour's {title}"
    ways = {figure: in_the_library, f"{figure}, through the server": in_the_server}

    async def take(run: Run) -> list[Sample]:
        samples, rounds = [], run.plan.rounds["few"][1]
        for worker in await run.workers("ours"):
            for each, way in ways.items():
                samples += await worker.ask(partial(way, each, work, rounds, run.new_folder()))
        return samples

    goals = [AtMost(each, 0.01, "max") for each in ways]
    return Measure(f"beside-{name}", take, goals, ["neighbours"])


LOAD = Part(
    "load",
    "Under load",
    [
        Measure(
            "streams",
            _take_streams,
            [AtMost(rate_figure(SESSIONS, RATE), LIMIT_SECONDS, "p99")],
        ),
        Measure("tuned-streams", partial(_alone, partial(_climb, tuned=True))),
        Measure(
            "idle",
            partial(_alone, _idle),
            [
                AtMost(idle_figure(IDLE_SESSIONS), 1e9, unit="bytes"),
                AtMost(unopened_figure(IDLE_SESSIONS), 0, unit="count"),
            ],
        ),
        _endurance("endurance", 5000, by_default=True),
        _endurance("soak", 100_000, by_default=False),
        _neighbour("output", "20 MB of output", Work(commands(1, "seq 2600000"))),
        _neighbour("patch", "patch of 10,000 lines", patch(100)),
        _neighbour("resume", "resume of 10,000 items", resume(10_000)),
    ],
    ("ours", "floor"),
)
