"""One library in a process of its own, where it runs the jobs that it is sent."""

import pkgutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import attrs

from .child import BenchmarkFailed, Link, open_child
from .subjects import Library, Subject

ANSWER_SECONDS = 120


@attrs.define
class Bench:
    """What a job has to work with, in the library's process."""

    subject: Subject[Any]
    link: Link
    snapshots: dict[int, object] = attrs.field(factory=dict)
    """Conversations to copy, by their number of items."""


Job = Callable[[Bench], Awaitable[object]]


@attrs.frozen
class Worker:
    name: str
    _link: Link

    async def ask(self, message: Job | None) -> Any:
        """Start a job, or with `None` let a paused one go on. Return what it sends next."""
        try:
            self._link.send(message)
            with anyio.fail_after(ANSWER_SECONDS):
                return await self._link.receive()
        except TimeoutError:
            raise BenchmarkFailed(f"{self.name} was silent for {ANSWER_SECONDS} s.") from None
        except (EOFError, ConnectionError):
            raise BenchmarkFailed(f"{self.name} failed. Its traceback is above.") from None


@asynccontextmanager
async def open_worker(library: Library, base_url: str, folder: Path) -> AsyncIterator[Worker]:
    main = partial(_run_jobs, library.adapter, base_url, folder)
    async with open_child(main, library.backend) as link:
        worker = Worker(library.name, link)
        await worker.ask(_do_nothing)  # so that its imports disturb nobody's measurement
        yield worker


async def _do_nothing(_: Bench) -> None:
    pass


async def _run_jobs(adapter: str, base_url: str, folder: Path, link: Link) -> None:
    bench = Bench(pkgutil.resolve_name(adapter)(base_url, folder), link)
    while True:
        job: Job = await link.receive()
        link.send(await job(bench))
