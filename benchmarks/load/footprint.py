"""Memory and descriptors, for very many sessions and over very many turns."""

import resource

from ..crowd import open_crowd
from ..cues import Cue, endless_stream
from ..memory import settled_memory
from ..procfs import descriptors_of
from ..samples import Sample
from ..worker import Bench

BATCH = 50
TURNS_IN_A_SESSION = 100
"""History must grow, so each session makes way for a new one."""
WARM_UP_SHARE = 5
"""The first fifth of the turns fills caches and pools."""


def idle_figure(sessions: int) -> str:
    return f"Memory of a process with {sessions:,} idle sessions"


def unopened_figure(sessions: int) -> str:
    return f"Of {sessions:,} idle sessions, those that the descriptor limit left no room for"


def growth_figures(turns: int) -> tuple[str, str]:
    return f"Memory gained over {turns:,} turns", f"Descriptors gained over {turns:,} turns"


async def hold_idle(sessions: int, bench: Bench) -> list[Sample]:
    """If they do not all fit, the memory is scaled up from those that do."""
    room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 4 * BATCH
    empty = await settled_memory(bench)
    async with open_crowd(bench, 0) as crowd:
        while len(crowd.members) < sessions and descriptors_of(bench.pid) < room:
            await crowd.grow(BATCH)
        opened, gained = len(crowd.members), await settled_memory(bench) - empty
        descriptors = descriptors_of(bench.pid) / opened
    return [
        Sample(idle_figure(sessions), bench.name, empty + gained * sessions / opened, "bytes"),
        Sample("Descriptors for each idle session", bench.name, descriptors, "count"),
        Sample(unopened_figure(sessions), bench.name, sessions - opened, "count"),
    ]


async def endure(turns: int, bench: Bench) -> list[Sample]:
    async def usage_after(count: int) -> tuple[int, int]:
        for _ in range(count // TURNS_IN_A_SESSION):
            await _live_one_session(bench)
        return await settled_memory(bench), descriptors_of(bench.pid)

    before = await usage_after(turns // WARM_UP_SHARE)
    after = await usage_after(turns - turns // WARM_UP_SHARE)
    memory, descriptors = growth_figures(turns)
    return [
        Sample(memory, bench.name, after[0] - before[0], "bytes"),
        Sample(descriptors, bench.name, after[1] - before[1], "count"),
    ]


async def _live_one_session(bench: Bench) -> None:
    """Of each ten turns, one has a tool step and one is interrupted."""
    async with open_crowd(bench, 1) as crowd:
        [member] = crowd.members
        for number in range(1, TURNS_IN_A_SESSION):
            if number % 10 == 1:
                await member.start_stream(endless_stream(1))
                await crowd.interrupt()
            else:
                await bench.converse(member.conversation, Cue(steps=int(number % 10 == 2)))
