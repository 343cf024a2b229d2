"""What a turn, a tool step and a delta cost the program that embeds a library."""

import time
from functools import partial
from statistics import median

import anyio
import attrs

from .child import BenchmarkFailed
from .cues import SHORT_ANSWER_DELTAS, Cue
from .subjects import Heard
from .worker import Bench, Worker

STEPS = 10
DELTAS = 1000
"""Too few for trio-agent to merge any, however far behind its reader is."""
PLAIN_TURNS = 3
ITEMS_PER_TURN = 2
SETTLE_SECONDS = 0.005
"""Time for what a library does after a turn's end, such as syncing a file."""

UNITS = ("turn", "tool step", "delta")


@attrs.frozen(kw_only=True)
class Cost:
    """One round's figure for one unit, in seconds."""

    library: str
    unit: str
    earlier_items: int
    wall: float
    cpu: float


async def run_round(worker: Worker, earlier_items: int) -> list[Cost]:
    async def time_turn(cue: Cue) -> tuple[float, float]:
        cue = attrs.evolve(cue, earlier_items=earlier_items)
        wall, cpu, heard = await worker.ask(partial(_time_turn, cue))
        if heard.deltas != cue.answer:
            raise BenchmarkFailed(
                f"{worker.name} did not deliver the {cue.deltas} deltas as they were sent: "
                f"{len(heard.deltas)} came, with {len(heard.text)} characters."
            )
        return wall, cpu

    plain = [await time_turn(Cue()) for _ in range(PLAIN_TURNS)]
    turn_wall, turn_cpu = map(median, zip(*plain, strict=True))

    async def marginal(cue: Cue, count: int) -> tuple[float, float]:
        wall, cpu = await time_turn(cue)
        return (wall - turn_wall) / count, (cpu - turn_cpu) / count

    figures = (
        (turn_wall, turn_cpu),
        await marginal(Cue(steps=STEPS), STEPS),
        await marginal(Cue(deltas=DELTAS), DELTAS - SHORT_ANSWER_DELTAS),
    )
    return [
        Cost(library=worker.name, unit=unit, earlier_items=earlier_items, wall=wall, cpu=cpu)
        for unit, (wall, cpu) in zip(UNITS, figures, strict=True)
    ]


async def _time_turn(cue: Cue, bench: Bench) -> tuple[float, float, Heard]:
    copied = cue.earlier_items - ITEMS_PER_TURN
    if copied and copied not in bench.snapshots:
        bench.snapshots[copied] = await _snapshot(bench, copied)
    async with bench.subject.open_conversation("echo", bench.snapshots.get(copied)) as conversation:
        # The last of the earlier turns. It also pays for the client and its connection.
        await conversation.run_turn(Cue().prompt, Heard())
        await anyio.sleep(SETTLE_SECONDS)
        prompt, heard = cue.prompt, Heard()
        cpu_before, started = time.process_time(), time.perf_counter()
        await conversation.run_turn(prompt, heard)
        wall = time.perf_counter() - started
        await anyio.sleep(SETTLE_SECONDS)
        return wall, time.process_time() - cpu_before, heard


async def _snapshot(bench: Bench, items: int) -> object:
    """A conversation of real turns, so that it holds whatever the library keeps of them."""
    async with bench.subject.open_conversation("echo", None) as conversation:
        for _ in range(items // ITEMS_PER_TURN):
            await conversation.run_turn(Cue().prompt, Heard())
        return await conversation.snapshot()
