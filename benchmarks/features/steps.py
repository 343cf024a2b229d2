"""A tool step on each wire, against the length of the history."""

import time
from itertools import pairwise
from statistics import median

from trio_agent import open_session, tool

from ..child import BenchmarkFailed
from ..cues import Cue
from ..samples import Sample
from ..subjects.common_tools import shout
from ..subjects.trio_agent import store_thread
from ..trail import Trail
from ..worker import Bench
from .fronts import model_on
from .work import Place, Wire, history_of

STEPS = 20


def step_figure(wire: Wire, items: int) -> str:
    name = {"sse": "SSE", "websocket": "WebSocket", "chat": "Chat"}[wire]
    return f"A step over {name}, after {items:,} items"


async def time_steps(wire: Wire, items: int, trail: str, bench: Bench) -> list[Sample]:
    """From one call of the tool to the next, which leaves out the turn's first request."""
    called_at = []

    async def timed_shout(text: str) -> str:
        """Return the text in capitals."""
        called_at.append(time.perf_counter())
        return await shout(text)

    store, figure = Place(bench.folder).store, step_figure(wire, items)
    async with open_session(
        model_on(wire, bench.base_url),
        tools=[tool(timed_shout, name="shout")],
        store=store,
        resume=await store_thread(store, history_of(items)),
    ) as session:
        result = await session.run(Cue(steps=STEPS, earlier_items=items, trail=trail).prompt)
    if result.text != "".join(Cue().answer) or result.warnings:  # one tells of a fall back to SSE
        raise BenchmarkFailed(f"{figure}: {result} {result.warnings}")
    gaps = [after - before for before, after in pairwise(called_at)]
    return [
        Sample(figure, "library", median(gaps)),
        Sample(f"{figure} (sent)", "library", Trail(trail).last_request_size(), "bytes"),
    ]
