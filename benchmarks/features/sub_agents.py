"""Stopping a tree of sub-agents."""

import time
from collections.abc import AsyncIterable

import attrs
import trio

from trio_agent import Event, SubAgents, open_session, tool

from ..cues import Cue, endless_stream
from ..interrupts import count_stopped
from ..samples import Sample
from ..trail import Trail
from ..worker import Bench
from .fronts import model_on
from .work import Place

FAN_OUTS = {100: (4, 4, 5), 1000: (10, 9, 10)}
"""By the number of sub-agents that they add up to."""
START_SECONDS = 100


def tree_figure(size: int, stubborn: bool) -> str:
    return f"{size:,} sub-agents, {'each in a stubborn tool' if stubborn else 'streaming'}"


async def stop_tree(size: int, stubborn: bool, folder: str, bench: Bench) -> list[Sample]:
    """The root does the same work as its sub-agents, once it has spawned them."""
    trail, working = Trail(folder), set[object]()

    async def stubborn_tool(folder: str) -> str:
        """Never look at the request to stop."""
        working.add(task := trio.lowlevel.current_task())
        try:
            await trio.sleep_forever()
        finally:
            working.remove(task)

    each = Cue("call", tool="stubborn") if stubborn else endless_stream(1, folder)
    cue = attrs.evolve(each, fan_out=",".join(map(str, FAN_OUTS[size])))
    async with open_session(
        model_on("sse", bench.base_url),
        tools=[tool(stubborn_tool, name="stubborn", graceful=True)],
        store=Place(bench.folder).store,
        sub_agents=SubAgents(max_running=size, max_open=size),
    ) as session:
        with trio.fail_after(START_SECONDS):
            with session.subscribe() as events:
                await session.start_turn(cue.prompt)
                await (
                    _until_all_in(working, size) if stubborn else _until_all_stream(events, size)
                )
        await trio.sleep(0.1)
        asked = time.monotonic()
        await session.interrupt_tree()
        ended, left_working = time.monotonic(), len(working)
        statuses = [agent.status for agent in session.agents]
        closed = await count_stopped(trail, ended)
    checks = {
        "Stopped": not left_working if stubborn else closed == size + 1,
        "All interrupted": statuses == ["interrupted"] * size,
    }
    return [Sample(tree_figure(size, stubborn), bench.name, ended - asked, checks=checks)]


async def _until_all_in(working: set[object], sub_agents: int) -> None:
    while len(working) <= sub_agents:  # noqa: ASYNC110 - untimed
        await trio.sleep(0.01)


async def _until_all_stream(events: AsyncIterable[Event], sub_agents: int) -> None:
    streaming = set()
    async for event in events:
        if event.type == "agent_event" and event.event.type == "text_delta":
            streaming.add(event.agent)
            if len(streaming) == sub_agents:
                return
