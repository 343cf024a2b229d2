"""The peers' tools."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .common_tools import blocking, ordinary, shout


async def ignoring(folder: str) -> str:
    """Work for a while, and swallow any cancellation."""
    work = asyncio.ensure_future(ordinary(folder))
    while not work.done():
        with suppress(asyncio.CancelledError):
            await asyncio.shield(work)
    return await work


async def shielded(folder: str) -> str:
    """Work for a while, behind a shield."""
    return await asyncio.shield(ordinary(folder))


async def exec_command(cmd: str, login: bool = False, yield_time_ms: int = 0) -> str:
    """Run a shell command, and get its output. The server sends the other two for Codex."""
    process = await asyncio.create_subprocess_shell(
        cmd, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT, process_group=0
    )
    try:
        output, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
    return output.decode(errors="replace")


TOOLS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (shout, ordinary, ignoring, shielded, blocking, exec_command)
}
