"""What trio-agent's own features cost: `python -m benchmarks.features`. It needs bubblewrap.

The model is in process and answers at once, so each figure is the runtime's alone.
"""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from statistics import median
from typing import Any

import trio

from trio_agent import (
    AgentMessage,
    FileStore,
    RetryPolicy,
    Session,
    ToolCall,
    UserMessage,
    Workspace,
    open_session,
)
from trio_agent.models import Completed, ItemDone, Prompt, TextChunk
from trio_agent.models.base import OnEvent
from trio_agent.models.responses_request import RequestEncoder

ROUNDS = 21
LONG_THREAD, THREADS, PATCH_LINES = 10_000, 10_000, 10_000
BUBBLEWRAP = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--unshare-all", "--proc", "/proc"]
TRUE = ["bash", "-c", "true"]


class Obedient:
    """Takes `stall`, or a tool's name and its arguments. It encodes each request, for the cost."""

    name, retry = "obedient", RetryPolicy()

    def __init__(self) -> None:
        self._encoder = RequestEncoder()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["Obedient"]:
        yield self

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        await self._encoder.encode(prompt)
        last = prompt.items[-1]
        name, _, arguments = (
            last.text.partition(" ") if isinstance(last, UserMessage) else ("",) * 3
        )
        if arguments:
            on_event(ItemDone(ToolCall(id="", name=name, arguments=arguments)))
        else:
            on_event(TextChunk("m", "Done."))
        if name == "stall":
            await trio.sleep_forever()
        on_event(Completed())


def opening(folder: Path, **options: Any) -> AbstractAsyncContextManager[Session]:
    return open_session(Obedient(), store=FileStore(folder / "threads"), **options)


async def p50(measure: Callable[[], Awaitable[float]]) -> float:
    await measure()
    return median([await measure() for _ in range(ROUNDS)]) * 1000


async def timed(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def time_a_call(session: Session, name: str, arguments: str) -> float:
    """From the call's `item_started` to its `item_completed`."""
    started = taken = 0.0
    async for event in await session.start_turn(f"{name} {arguments}"):
        if event.type == "item_started" and isinstance(event.item, ToolCall):
            started = time.perf_counter()
        elif event.type == "item_completed" and event.output is not None:
            taken = time.perf_counter() - started
            if event.output.status != "completed":
                raise RuntimeError(event.output.text)
    return taken


async def time_an_interrupt(session: Session, prompt: str, cue: str) -> float:
    turn = await session.start_turn(prompt)
    async for event in turn:
        if event.type == cue:
            await trio.sleep(0.03)
            return await timed(turn.interrupt())
    raise RuntimeError(f"The turn ended with no {cue}.")


async def bare(argv: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(argv, check=True)  # noqa: ASYNC221 - the floor has no event loop in its way
    await trio.lowlevel.checkpoint()
    return time.perf_counter() - started


async def commands(folder: Path, mode: Any, floor: list[str]) -> dict[str, float]:
    sleep = "exec_command " + json.dumps({"cmd": "echo up; sleep 9"})
    async with opening(folder, workspace=Workspace(folder / "work", sandbox_mode=mode)) as session:
        ours = await p50(lambda: time_a_call(session, "exec_command", '{"cmd": "true"}'))
        stop = await p50(lambda: time_an_interrupt(session, sleep, "tool_output_delta"))
    return {
        f"A command, {mode}": ours,
        f"The same by `subprocess` and `{floor[0]}` alone": await p50(lambda: bare(floor)),
        f"Interrupting a command, {mode}": stop,
    }


async def patch(folder: Path, files: int) -> dict[str, float]:
    lines = "".join(f"+line {number}\n" for number in range(PATCH_LINES // files))
    body = "".join(f"*** Add File: new/{number}\n{lines}" for number in range(files))

    async def measure() -> float:
        shutil.rmtree(folder / "work" / "new", ignore_errors=True)
        return await time_a_call(session, "apply_patch", f"*** Begin Patch\n{body}*** End Patch")

    async with opening(folder, workspace=Workspace(folder / "work")) as session:
        return {f"A patch that adds {PATCH_LINES:,} lines in {files} file(s)": await p50(measure)}


async def thread_of(folder: Path, items: int) -> dict[str, float]:
    store, thread_id = FileStore(folder / "threads"), f"of-{items}"
    log = await store.create(thread_id)
    kinds = (UserMessage, AgentMessage)
    await log.append([kinds[n % 2](id=str(n), text="word " * 100) for n in range(items)])
    await log.aclose()

    async def resume() -> None:
        async with opening(folder, resume=thread_id):
            pass

    figures = {f"Resuming {items:,} items of 500 bytes": await p50(lambda: timed(resume()))}
    async with opening(folder, resume=thread_id) as session:
        figures[f"A turn after {items:,} items"] = await p50(lambda: timed(session.run("hi")))
        stop = await p50(lambda: time_an_interrupt(session, "stall", "text_delta"))
    return figures | {f"An interrupt after {items:,} items": stop}


async def listing(folder: Path) -> dict[str, float]:
    store = FileStore(folder / "threads")
    for number in range(THREADS):
        shutil.copy(store.path("of-10"), store.path(f"copy-{number}"))
    return {f"Listing the newest 50 of {THREADS:,} threads": await p50(lambda: timed(store.list()))}


async def main(folder: Path) -> None:
    (folder / "work").mkdir()
    print("| Work | Median (ms) |\n|---|---|")
    for measure in (
        lambda: commands(folder, "danger-full-access", TRUE),
        lambda: commands(folder, "workspace-write", [*BUBBLEWRAP, *TRUE]),
        lambda: patch(folder, 1),
        lambda: patch(folder, 100),
        lambda: thread_of(folder, 10),
        lambda: thread_of(folder, LONG_THREAD),
        lambda: listing(folder),
    ):
        for name, milliseconds in (await measure()).items():
            print(f"| {name} | {milliseconds:.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch))
