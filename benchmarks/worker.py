"""One library in a process of its own, where it runs the jobs that it is sent."""

import logging
import os
import pkgutil
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import attrs

from .child import BenchmarkFailed, Link, open_child
from .cues import Cue
from .subjects import Conversation, Heard, Library, Subject

ITEMS_PER_TURN = 2


@attrs.define
class Bench:
    """What a job has to work with, in the library's process."""

    name: str
    subject: Subject[Any]
    link: Link
    base_url: str
    folder: Path
    _snapshots: dict[int, object] = attrs.field(factory=dict)

    @property
    def pid(self) -> int:
        """Of the process that does the contender's work."""
        return getattr(self.subject, "pid", os.getpid())

    @asynccontextmanager
    async def open_conversation(
        self, tool: str = "shout", earlier_items: int = ITEMS_PER_TURN
    ) -> AsyncIterator[Conversation[Any]]:
        """Its last earlier turn is run now, and so pays for the client and its connection."""
        copied = max(0, earlier_items - ITEMS_PER_TURN)
        is_new = bool(copied) and copied not in self._snapshots
        if is_new:
            async with self.open_conversation() as original:
                self._snapshots[copied] = await original.snapshot(copied // ITEMS_PER_TURN)
        async with self.subject.open_conversation(tool, self._snapshots.get(copied)) as opened:
            if earlier_items:
                await self.converse(opened, Cue(earlier_items=copied, strict=is_new))
            yield opened

    async def converse(self, conversation: Conversation[Any], cue: Cue) -> None:
        await conversation.run_turn(cue.prompt, heard := Heard())
        self.check_answer(cue, heard)

    def check_answer(self, cue: Cue, heard: Heard) -> None:
        if heard.deltas != cue.answer:
            raise BenchmarkFailed(
                f"{self.name} did not deliver the {cue.deltas} deltas as they were sent: "
                f"{len(heard.deltas)} came, with {len(heard.text)} characters."
            )


Job = Callable[[Bench], Awaitable[object]]


@attrs.frozen
class Worker:
    name: str
    _link: Link

    async def ask(self, message: Job | None, patience: float = 120) -> Any:
        """Start a job, or with `None` let a paused one go on. Return what it sends next."""
        self.tell(message)
        return await self.answer(patience)

    def tell(self, message: Job | None) -> None:
        with suppress(ConnectionError):  # `answer` reports it
            self._link.send(message)

    async def answer(self, patience: float = 120) -> Any:
        try:
            with anyio.fail_after(patience):
                return await self._link.receive()
        except TimeoutError:
            raise BenchmarkFailed(f"{self.name} was silent for {patience} s.") from None
        except EOFError, ConnectionError:
            raise BenchmarkFailed(f"{self.name} failed. Its traceback is above.") from None


@asynccontextmanager
async def open_worker(library: Library, base_url: str, folder: Path) -> AsyncIterator[Worker]:
    async with open_child(partial(_run_jobs, library, base_url, folder), library.backend) as link:
        yield Worker(library.name, link)


async def do_nothing(_: Bench) -> None:
    pass


def _log_each_message_once() -> None:
    """Under load, a thousand sessions may give the same warning."""
    times_seen: Counter[str] = Counter()

    def is_new(record: logging.LogRecord) -> bool:
        times_seen[record.getMessage()] += 1
        return times_seen[record.getMessage()] == 1

    assert logging.lastResort is not None
    logging.lastResort.addFilter(is_new)


async def _run_jobs(library: Library, base_url: str, folder: Path, link: Link) -> None:
    _log_each_message_once()
    subject = pkgutil.resolve_name(library.adapter)(base_url, folder)
    bench = Bench(library.name, subject, link, base_url, folder)
    async with subject if isinstance(subject, AbstractAsyncContextManager) else nullcontext():
        while True:
            job: Job = await link.receive()
            link.send(await job(bench))
