"""One run: a server, a process for each library, and their measurements in turn."""

import random
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import attrs

from .child import open_child
from .costs import Cost, run_round
from .interrupts import DELAY_SECONDS, PHASES, Phase, Trial, run_trial
from .server import serve_cues
from .subjects import Library
from .worker import Worker, open_worker


@attrs.frozen(kw_only=True)
class Plan:
    libraries: Sequence[Library]
    phases: Sequence[Phase] = PHASES
    history_sizes: Sequence[int] = (2, 200)
    """The numbers of earlier items at which costs are measured."""
    trials: int = 100
    slow_trials: int = 8
    rounds: int = 7
    warm_ups: int = 1
    seed: int = 0


@attrs.frozen
class Results:
    trials: list[Trial] = attrs.field(factory=list)
    costs: list[Cost] = attrs.field(factory=list)


OnProgress = Callable[[float], None]
"""Takes the share of the run that is done."""
_Step = Callable[[Results, Worker], Awaitable[None]]


async def run_suite(plan: Plan, on_progress: OnProgress = lambda _: None) -> Results:
    results, chance = Results(), random.Random(plan.seed)
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="benchmarks-")))
        server = await stack.enter_async_context(open_child(serve_cues, "trio"))
        base_url = await server.receive()
        workers = [
            await stack.enter_async_context(open_worker(library, base_url, scratch))
            for library in plan.libraries
        ]
        steps = list(_steps(plan, chance, scratch))
        total, done = sum(weight for *_, weight in steps), 0
        for step, counts, weight in steps:
            for worker in chance.sample(workers, len(workers)):
                await step(results if counts else Results(), worker)
            done += weight
            on_progress(done / total)
    return results


def _steps(plan: Plan, chance: random.Random, scratch: Path) -> Iterator[tuple[_Step, bool, int]]:
    """What each library does next, whether it counts, and its rough length."""
    for number in range(-plan.warm_ups, plan.rounds):
        for size in plan.history_sizes:
            yield partial(_add_round, size), number >= 0, 8
    for phase in plan.phases:
        for number in range(-plan.warm_ups, plan.slow_trials if phase.slow else plan.trials):
            step = partial(_add_trial, phase, chance.uniform(*DELAY_SECONDS), scratch)
            yield step, number >= 0, 3 if phase.slow else 1


async def _add_round(size: int, results: Results, worker: Worker) -> None:
    results.costs.extend(await run_round(worker, size))


async def _add_trial(
    phase: Phase, delay: float, scratch: Path, results: Results, worker: Worker
) -> None:
    results.trials.append(await run_trial(worker, phase, delay, scratch))
