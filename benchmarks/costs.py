"""What a turn, a step and a delta cost."""

import time
from collections.abc import Sequence
from functools import partial
from statistics import median
from typing import Any

import anyio
import attrs

from .cues import Cue
from .procfs import cpu_seconds_of
from .run import Effort, Run
from .samples import Sample
from .subjects import Conversation, Heard
from .worker import Bench

PLAIN_TURNS = 3
SETTLE_SECONDS = 0.005
"""Time for what a library does after a turn's end, such as syncing a file."""

TURN = Cue(earlier_items=2)
STEPS = attrs.evolve(TURN, steps=10)
DELTAS = attrs.evolve(TURN, deltas=1000)
"""Too few for trio-agent to merge any, however far behind its reader is."""


def on_the_cpu(figure: str) -> str:
    return f"{figure} (CPU)"


@attrs.frozen
class Cost:
    """Of a whole turn, or of each step or delta that it has beyond a plain turn's."""

    figure: str
    cue: Cue
    effort: Effort = "some"
    kind: str = ""
    """Of conversation, if that is not named after the cue's tool."""

    async def take(self, run: Run, roles: Sequence[str]) -> list[Sample]:
        workers = await run.workers(*roles)
        return await run.alternate(self.effort, workers, lambda each: each.ask(self.run_round))

    async def run_round(self, bench: Bench) -> list[Sample]:
        cue, plain = self.cue, Cue(earlier_items=self.cue.earlier_items)
        if has_commands := cue.tool == "exec_command":
            plain = attrs.evolve(cue, steps=1)  # what a turn pays once has a row of its own
        units = cue.steps - plain.steps or cue.deltas - plain.deltas
        async with bench.open_conversation(self.kind or cue.tool, cue.earlier_items) as opened:
            time_turn = partial(_time_turn, bench, opened)
            if has_commands:  # and so has what a thread pays once
                await time_turn(plain)
            await anyio.sleep(SETTLE_SECONDS)
            repeats = PLAIN_TURNS if plain == TURN else 1
            turns = [await time_turn(plain) for _ in range(repeats)]
            wall, cpu = map(median, zip(*turns, strict=True))
            if units:
                whole_wall, whole_cpu = await time_turn(cue)
                wall, cpu = (whole_wall - wall) / units, (whole_cpu - cpu) / units
            if cue.steps:  # untimed: whether a strict server accepts what the steps left
                await bench.converse(opened, Cue(strict=True))
        return [
            Sample(self.figure, bench.name, wall),
            Sample(on_the_cpu(self.figure), bench.name, cpu),
        ]


async def _time_turn(
    bench: Bench, conversation: Conversation[Any], cue: Cue
) -> tuple[float, float]:
    prompt, heard = cue.prompt, Heard()
    cpu_before, started = cpu_seconds_of(bench.pid), time.perf_counter()
    await conversation.run_turn(prompt, heard)
    wall = time.perf_counter() - started
    await anyio.sleep(SETTLE_SECONDS)
    cpu = cpu_seconds_of(bench.pid) - cpu_before
    bench.check_answer(cue, heard)
    return wall, cpu
