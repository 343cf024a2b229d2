"""The tools that are the same on trio and asyncio."""

import time

import anyio

from ..trail import TICK_SECONDS, Trail

WORK_TICKS = 50
"""A count rather than a deadline, so that a stalled process cannot skip the work."""


async def shout(text: str) -> str:  # noqa: ASYNC124 - a sync tool would run in a thread
    """Return the text in capitals."""
    return text.upper()


async def ordinary(folder: str) -> str:
    """Work for a while."""
    trail = Trail(folder)
    try:
        for _ in range(WORK_TICKS):
            trail.tick()
            await anyio.sleep(TICK_SECONDS)
    finally:
        trail.note_end()
    return "done"


def blocking(folder: str) -> str:
    """Work for a while, in a thread."""
    trail = Trail(folder)
    for _ in range(WORK_TICKS):
        trail.tick()
        time.sleep(TICK_SECONDS)
    return "done"
