"""One run: a server, and each measure in turn."""

import random
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import attrs

from .child import BenchmarkFailed, open_child
from .goals import Verdict
from .run import Measure, Part, Plan, Run
from .samples import Sample
from .server import serve_cues

OnProgress = Callable[[str, float], None]
"""Takes a measure's name, and the share of it that is done."""


@attrs.define
class Results:
    """Of one part."""

    name: str
    title: str
    samples: list[Sample] = attrs.field(factory=list)
    verdicts: list[Verdict] = attrs.field(factory=list)
    failures: dict[str, str] = attrs.field(factory=dict)
    seconds: dict[str, float] = attrs.field(factory=dict)
    """How long each measure took."""


async def run_suite(
    plan: Plan, parts: Sequence[Part], on_progress: OnProgress = lambda *_: None
) -> list[Results]:
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    found, chance = [], random.Random(plan.seed)
    with tempfile.TemporaryDirectory(
        prefix="benchmarks-", dir=plan.folder, ignore_cleanup_errors=True
    ) as scratch:
        async with open_child(serve_cues, "asyncio") as server:
            run = Run(plan, await server.receive(), Path(scratch).resolve(), chance, lambda _: None)
            for part in parts:
                found.append(results := Results(part.name, part.title))
                try:
                    for measure in part.measures:
                        run.on_progress = partial(on_progress, measure.name)
                        await _take(measure, run, results)
                finally:
                    await run.dismiss_workers()  # noqa: ASYNC102 - each exit has its own shield
    return found


async def _take(measure: Measure, run: Run, results: Results) -> None:
    """A measure that fails gives no figures, and the run goes on."""
    run.on_progress(0)
    started, samples = time.monotonic(), []
    try:
        samples = await measure.take(run)
    except BenchmarkFailed as error:
        results.failures[measure.name] = str(error)
        await run.dismiss_workers()
    results.samples += samples
    results.verdicts += [goal.judge(samples) for goal in measure.goals]
    results.seconds[measure.name] = round(time.monotonic() - started, 1)
    run.on_progress(1)
