"""Many conversations in one process."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskGroup, TaskStatus

from .child import BenchmarkFailed
from .cues import Cue
from .subjects import Conversation, Heard
from .worker import Bench


class _Deltas(list[str]):
    """Tells of the first one, since polling for it would add to the load."""

    def __init__(self) -> None:
        self.begun = anyio.Event()

    def append(self, delta: str) -> None:
        if not self:
            self.begun.set()
        super().append(delta)


class Member:
    def __init__(self, conversation: Conversation[Any], tasks: TaskGroup) -> None:
        self.conversation = conversation
        self._tasks = tasks
        self._heard = Heard()
        self._over = anyio.Event()
        self._over.set()
        self._ended = 0.0

    @property
    def deltas(self) -> int:
        return len(self._heard.deltas)

    async def start_stream(self, cue: Cue) -> None:
        """Return once its first delta has come."""
        self._heard, self._over = Heard(deltas := _Deltas()), anyio.Event()
        self._tasks.start_soon(self._run, cue.prompt, deltas)
        await deltas.begun.wait()
        self._check_running()

    def interrupt(self) -> None:
        self._check_running()
        self.conversation.interrupt()

    async def stop(self) -> None:
        """Untimed. It asks again, since a peer can miss a cancellation."""
        while not self._over.is_set():
            self.conversation.interrupt()
            with anyio.move_on_after(1):
                await self._over.wait()

    async def ending(self) -> float:
        """When the turn ended, by `time.monotonic`."""
        await self._over.wait()
        return self._ended

    def _check_running(self) -> None:
        if self._over.is_set():
            raise BenchmarkFailed("A stream ended unasked.")

    async def _run(self, prompt: str, deltas: _Deltas) -> None:
        await self.conversation.run_turn(prompt, self._heard)
        self._ended = time.monotonic()
        deltas.begun.set()
        self._over.set()


class Crowd:
    def __init__(self, bench: Bench, tasks: TaskGroup) -> None:
        self.members: list[Member] = []
        self.dismissed = anyio.Event()
        self._bench = bench
        self._tasks = tasks

    async def grow(self, count: int) -> None:
        """By conversations that have each had one turn."""
        for _ in range(count):
            self.members.append(Member(await self._tasks.start(self.host), self._tasks))

    async def start_streams(self, cue: Cue) -> None:
        """One after another, which spreads their deltas over time."""
        for member in self.members:
            await member.start_stream(cue)

    async def interrupt(self) -> float:
        """All at once. Return when the last one ended."""
        for member in self.members:
            member.interrupt()
        return max([await member.ending() for member in self.members])

    async def host(self, task_status: TaskStatus[Conversation[Any]]) -> None:
        async with self._bench.open_conversation() as conversation:
            task_status.started(conversation)
            await self.dismissed.wait()


@asynccontextmanager
async def open_crowd(bench: Bench, size: int) -> AsyncIterator[Crowd]:
    async with anyio.create_task_group() as tasks:
        crowd = Crowd(bench, tasks)
        await crowd.grow(size)
        yield crowd
        crowd.dismissed.set()
