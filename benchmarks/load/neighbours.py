"""How long one session's heavy work delays another's interrupt."""

import itertools
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median

import trio

from ..crowd import Crowd, open_crowd
from ..cues import endless_stream
from ..features.fronts import library
from ..features.work import Place, Work
from ..samples import Sample
from ..worker import Bench
from .streams import interrupt_at

VICTIMS = 20
GAP_SECONDS = 0.002
"""From one interrupt's end to the next, so that no longer stall can fall between them."""
QUIET_SECONDS = 0.2
_STREAM = endless_stream(1)


def control_of(figure: str) -> str:
    return f"{figure} (control)"


async def time_delays(
    figure: str, work: Work, rounds: int, folder: Path, bench: Bench
) -> list[Sample]:
    """Each round's worst latency beside the work, less the usual latency without it."""
    await work.set_up(place := Place(folder))
    samples = []
    async with open_crowd(bench, VICTIMS) as crowd, library(work, place, bench.base_url) as ready:
        await crowd.start_streams(_STREAM)
        for number in range(-1, rounds):
            outcomes = []
            async with ready(await work.prepare(place)) as act:
                quiet = await _latencies_during(partial(trio.sleep, QUIET_SECONDS), crowd, [])
                beside = await _latencies_during(act, crowd, outcomes)
            work.check(place, *outcomes)
            if number >= 0:
                samples += [
                    Sample(figure, bench.name, max(beside) - median(quiet)),
                    Sample(control_of(figure), bench.name, max(quiet) - median(quiet)),
                ]
        await crowd.interrupt()
    return samples


async def _latencies_during(
    act: Callable[[], Awaitable[object]], crowd: Crowd, outcomes: list[object]
) -> list[float]:
    async def work() -> None:
        outcomes.append(await act())

    latencies = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(work)
        for member in itertools.cycle(crowd.members):
            latencies.append(await interrupt_at(time.monotonic() + GAP_SECONDS, member))
            nursery.start_soon(member.start_stream, _STREAM)
            if outcomes:
                break
    return latencies
