"""Interrupt latency among many streams, at rising rates."""

import gc
import itertools
import time
from random import Random

import trio

from ..crowd import Crowd, Member, open_crowd
from ..cues import Cue, endless_stream
from ..interrupts import sleep_until
from ..samples import Sample, p99, values
from ..worker import Bench
from .collector import timing_collections

SESSIONS, RATE, LIMIT_SECONDS = 1000, 5, 0.02
RATES = (1, 2, 3, RATE, 7, 10, 15, 20, 30, 50)
INTERRUPTS_A_SECOND = 40
KEPT_UP = 0.95
"""The share of the scheduled deltas that must arrive."""
HIGHEST_RATE = "The highest rate that holds, in deltas a second for each session"
TUNED_THRESHOLD = 100_000
_TUNED = " (collector tuned)"


def rate_figure(sessions: int, rate: int, *, tuned: bool = False) -> str:
    return f"One of {sessions:,} streams, each at {rate} deltas a second{_TUNED * tuned}"


async def climb(
    sessions: int, rates: tuple[int, ...], interrupts: int, seed: int, tuned: bool, bench: Bench
) -> list[Sample]:
    """Up to the goal's rate in any case, and then until one does not hold."""
    samples, highest, holding = [], 0, True
    if tuned:
        gc.set_threshold(TUNED_THRESHOLD)
    async with open_crowd(bench, sessions) as crowd:
        for rate in rates:
            if (rate > RATE or tuned) and not holding:
                break
            found, causes = await _at_rate(crowd, rate, interrupts, Random(seed), bench.name, tuned)
            samples += found + causes * (rate == RATE)
            tail = p99(values(found)) or max(values(found))
            holding &= tail <= LIMIT_SECONDS and all(found[0].checks.values())
            highest = rate if holding else highest
    return [*samples, Sample(HIGHEST_RATE + _TUNED * tuned, bench.name, highest, "count")]


async def interrupt_at(due: float, member: Member) -> float:
    """The latency counts from when it was due, so that a loop that is held up cannot hide it."""
    await sleep_until(due)
    member.interrupt()
    return await member.ending() - due


async def _at_rate(
    crowd: Crowd, rate: int, interrupts: int, chance: Random, name: str, tuned: bool
) -> tuple[list[Sample], list[Sample]]:
    """The latencies, and what explains them."""
    cue, latencies = endless_stream(rate), list[float]()
    await _start_spread_out(crowd, cue)
    members = chance.sample(crowd.members, sessions := len(crowd.members))
    victims, others = members[:interrupts], members[interrupts:]

    async def stop_and_restart(due: float, member: Member) -> None:
        latencies.append(await interrupt_at(due, member))
        await member.start_stream(cue)

    began, deltas_before = time.monotonic(), sum(member.deltas for member in others)
    cpu_before = time.thread_time()
    waits = (chance.expovariate(INTERRUPTS_A_SECOND) for _ in victims)
    with timing_collections() as pauses:
        async with trio.open_nursery() as nursery:
            for wait, member in zip(itertools.accumulate(waits), victims, strict=True):
                nursery.start_soon(stop_and_restart, began + 0.1 + wait, member)
    busy = (time.thread_time() - cpu_before) / (time.monotonic() - began)
    arrived = sum(member.deltas for member in others) - deltas_before
    checks = {
        "Deltas arrived": arrived >= KEPT_UP * rate * len(others) * (time.monotonic() - began)
    }
    await crowd.interrupt()
    figure, load = rate_figure(sessions, rate, tuned=tuned), None if tuned else rate * sessions
    return [Sample(figure, name, each, checks=checks, load=load) for each in latencies], [
        Sample(f"{figure}: the longest garbage collection", name, max(pauses, default=0)),
        Sample(f"{figure}: the loop's share of a core, in %", name, 100 * busy, "count"),
    ]


async def _start_spread_out(crowd: Crowd, cue: Cue) -> None:
    """Over two seconds, so that at any rate the deltas come one by one and not in waves."""

    async def start_after(seconds: float, member: Member) -> None:
        await trio.sleep(seconds)
        await member.start_stream(cue)

    async with trio.open_nursery() as nursery:
        for number, member in enumerate(crowd.members):
            nursery.start_soon(start_after, 2 * number / len(crowd.members), member)
