"""How long one session's heavy work delays another's interrupt."""

import itertools
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median

import attrs
import trio

from ..crowd import Crowd, open_crowd
from ..cues import endless_stream
from ..features.fronts import Ready, configured, library, served_by
from ..features.work import Place, Work
from ..samples import Sample
from ..worker import Bench
from .collector import timing_collections
from .streams import interrupt_at

VICTIMS = 20
GAP_SECONDS = 0.002
"""From one interrupt's end to the next, so that no longer stall can fall between them."""
QUIET_SECONDS = 0.2
_STREAM = endless_stream(1)


async def in_the_library(
    figure: str, work: Work, rounds: int, folder: Path, bench: Bench
) -> list[Sample]:
    await work.set_up(place := Place(folder))
    async with library(work, place, bench.base_url) as ready:
        samples, pauses = await _time_delays(figure, work, rounds, place, ready, bench)
    longest = max(pauses, default=0)
    return [*samples, Sample(f"{figure} (the longest garbage collection)", bench.name, longest)]


async def in_the_server(
    figure: str, work: Work, rounds: int, folder: Path, bench: Bench
) -> list[Sample]:
    await work.set_up(place := Place(folder))
    program = configured(work, place, bench.base_url)
    async with program, served_by(program, work) as ready:
        bench = attrs.evolve(bench, subject=program)
        return (await _time_delays(figure, work, rounds, place, ready, bench))[0]


async def _time_delays(
    figure: str, work: Work, rounds: int, place: Place, ready: Ready, bench: Bench
) -> tuple[list[Sample], list[float]]:
    """Each round's worst latency beside the work, less the usual latency without it.

    With them come the garbage collections that ran beside the work.
    """
    samples, collections = [], []
    async with open_crowd(bench, VICTIMS) as crowd:
        await crowd.start_streams(_STREAM)
        for number in range(-1, rounds):
            outcomes = []
            async with ready(await work.prepare(place)) as act:
                quiet = await _latencies_during(partial(trio.sleep, QUIET_SECONDS), crowd, [])
                with timing_collections() as pauses:
                    beside = await _latencies_during(act, crowd, outcomes)
            work.check(place, *outcomes)
            if number >= 0:
                collections += pauses
                samples += [
                    Sample(figure, bench.name, max(beside) - median(quiet)),
                    Sample(f"{figure} (control)", bench.name, max(quiet) - median(quiet)),
                ]
        await crowd.interrupt()
    return samples, collections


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
