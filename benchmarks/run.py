"""What a measure is, and what it has to work with."""

import random
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Literal

import attrs

from .goals import Goal
from .samples import Sample
from .subjects import Library
from .worker import Job, Worker, do_nothing, open_worker

Effort = Literal["many", "some", "few", "heavy", "once"]
Rounds = Mapping[Effort, tuple[int, int]]
"""The numbers of warm-up rounds and of rounds that count."""

FULL: Rounds = {"many": (1, 100), "some": (1, 12), "few": (1, 5), "heavy": (1, 3), "once": (0, 1)}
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
        absent = [library for library in self.contenders(*roles) if library not in self._workers]
        for library in absent:
            self._workers[library] = await self._start(library, self._exits)
        for library in absent:  # so that its imports disturb nobody's measurement
            await self._workers[library].ask(do_nothing)
        return [self._workers[library] for library in self.contenders(*roles)]

    async def in_fresh_processes(
        self, job: Job, roles: Sequence[str], patience: float = 120
    ) -> list[Sample]:
        """Once in each, side by side. So for several contenders it suits memory, and not time."""
        async with AsyncExitStack() as exits:
            workers = [await self._start(library, exits) for library in self.contenders(*roles)]
            for worker in workers:
                worker.tell(job)
            return [sample for worker in workers for sample in await worker.answer(patience)]

    async def _start(self, library: Library, exits: AsyncExitStack) -> Worker:
        opening = open_worker(library, self.base_url, self.new_folder())
        return await exits.enter_async_context(opening)

    async def dismiss_workers(self) -> None:
        self._workers.clear()
        await self._exits.aclose()

    async def alternate[T](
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
