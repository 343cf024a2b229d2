"""What each further conversation takes."""

import gc
from collections.abc import Sequence
from functools import partial

import anyio

from .crowd import open_crowd
from .cues import endless_stream
from .procfs import memory_of
from .run import Run
from .samples import Sample
from .worker import Bench

IDLE = "Memory for each idle session"
STREAMING = "Memory for each streaming session"
SETTLE_SECONDS = 0.3


async def take_memory(run: Run, roles: Sequence[str]) -> list[Sample]:
    job = partial(_weigh_crowd, 20 if run.plan.quick else 100)
    return await run.in_fresh_processes(job, roles)


async def settled_memory(bench: Bench) -> int:
    await anyio.sleep(SETTLE_SECONDS)
    gc.collect()
    return memory_of(bench.pid)


async def _weigh_crowd(size: int, bench: Bench) -> list[Sample]:
    stream = endless_stream(1)
    async with open_crowd(bench, 2) as warm_up, open_crowd(bench, 0) as crowd:
        await warm_up.start_streams(stream)
        before = await settled_memory(bench)
        await crowd.grow(size)
        idle = await settled_memory(bench)
        await crowd.start_streams(stream)
        streaming = await settled_memory(bench)
        for member in (*crowd.members, *warm_up.members):
            await member.stop()
    return [
        Sample(IDLE, bench.name, (idle - before) / size, "bytes"),
        Sample(STREAMING, bench.name, (streaming - before) / size, "bytes"),
    ]
