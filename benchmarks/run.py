"""What a measure is, and what it has to work with."""

import random
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Literal, TypeVar

import attrs

from .goals import Goal
from .samples import Sample
from .subjects import Library
from .worker import Job, Worker, open_worker

T = TypeVar("T")

Effort = Literal["many", "some", "few", "heavy", "once"]
Rounds = Mapping[Effort, tuple[int, int]]
"""The numbers of warm-up rounds and of rounds that count."""

FULL: Rounds = {"many": (1, 100), "some": (1, 20), "few": (1, 5), "heavy": (1, 3), "once": (0, 1)}
QUICK: Rounds = {"many": (1, 5), "some": (1, 2), "few": (0, 1), "heavy": (0, 1), "once": (0, 1)}


@attrs.frozen(kw_only=True)
class Plan:
    libraries: Sequence[Library]
    rounds: Rounds = FULL
    quick: bool = False
    """Loads are smaller too."""
    seed: int = 0
    folder: Path | None = None
    """Where the run makes its own. By default the temporary one."""


@attrs.define
class Run:
    plan: Plan
    base_url: str
    scratch: Path
    chance: random.Random
    on_progress: Callable[[float], None]
    """Takes the share of the present measure that is done."""
    _workers: dict[Library, Worker] = attrs.field(factory=dict)
    _exits: AsyncExitStack = attrs.field(factory=AsyncExitStack)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def contenders(self, *roles: str) -> list[Library]:
        return [library for library in self.plan.libraries if library.role in roles]

    async def workers(self, *roles: str) -> list[Worker]:
        """They stay for the next measure."""
        for library in self.contenders(*roles):
            if library not in self._workers:
                opening = self.fresh_worker(library)
                self._workers[library] = await self._exits.enter_async_context(opening)
        return [self._workers[library] for library in self.contenders(*roles)]

    def fresh_worker(self, library: Library) -> AbstractAsyncContextManager[Worker]:
        return open_worker(library, self.base_url, self.new_folder())

    async def in_fresh_process(
        self, job: Job, library: Library, patience: float = 120
    ) -> list[Sample]:
        async with self.fresh_worker(library) as worker:
            return list(await worker.ask(job, patience))

    async def dismiss_workers(self) -> None:
        self._workers.clear()
        await self._exits.aclose()

    async def alternate(
        self,
        effort: Effort,
        contenders: Sequence[T],
        attempt: Callable[[T], Awaitable[Iterable[Sample]]],
    ) -> list[Sample]:
        """One contender works at a time, in a new order each round."""
        warm_ups, rounds = self.plan.rounds[effort]
        samples: list[Sample] = []
        for number in range(warm_ups + rounds):
            for contender in self.chance.sample(contenders, len(contenders)):
                found = await attempt(contender)
                samples += found if number >= warm_ups else ()
            self.on_progress((number + 1) / (warm_ups + rounds))
        return samples


@attrs.frozen
class Measure:
    name: str
    take: Callable[[Run], Awaitable[list[Sample]]]
    goals: Sequence[Goal] = ()
    groups: Sequence[str] = ()
    """More names that choose it."""
    by_default: bool = True


@attrs.frozen
class Part:
    name: str
    title: str
    measures: Sequence[Measure]
    roles: Sequence[str] = ("ours",)
    """Of the libraries that it runs."""
