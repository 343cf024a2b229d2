"""Run one job at a time, and end each on time even if its code will not stop."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from .graceful import GracefulScope
from .groups import lone, open_lone_nursery, without_cancelled
from .tasks import describe, leaves

JobFunction = Callable[["Job"], Awaitable[object]]
logger = logging.getLogger("nurseries")

UNWIND = 0.004
"""Seconds that cancelled code gets to leave its `finally` blocks before it is fenced."""
UNWIND_PASSES = 16
"""Scheduler passes that it gets after that: a stall of the process can use up the seconds."""


class Fence:
    """Cuts code that has overstayed off from the state that it used to change."""

    def __init__(self) -> None:
        self.closed = False

    def guard[**P](self, action: Callable[P, object]) -> Callable[P, None]:
        """Wrap `action` so that it does nothing once the fence is closed."""

        def guarded(*args: P.args, **kwargs: P.kwargs) -> None:
            if not self.closed:
                action(*args, **kwargs)

        return guarded

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Let the owner use guarded actions. Never await in here: a straggler could run."""
        was_closed, self.closed = self.closed, False
        try:
            yield
        finally:
            self.closed = was_closed


class Job:
    """One piece of work in a `TaskSlot`."""

    def __init__(self, grace: float, ahead: Job | None) -> None:
        self._scope = GracefulScope(grace)
        self._ahead = ahead
        self._returned = trio.Event()
        self._ended = trio.Event()
        self._unhandled: BaseException | None = None
        self.token = self._scope.token
        self.fence = Fence()
        self.error: BaseException | None = None
        """What `run` raised."""
        self.stragglers: list[str] = []
        """The tasks that were still running when the fence closed, and where."""

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    async def wait(self) -> None:
        """Wait until the job's `finish` has returned."""
        await self._ended.wait()

    @trio.lowlevel.enable_ki_protection
    def stop(self) -> None:
        """Start the grace period, also for the jobs that this one waits behind."""
        job: Job | None = self
        while job is not None and not job.token.requested:
            job._scope.stop()
            job = job._ahead

    def _close_fence(self, workers: trio.Nursery) -> None:
        self.fence.closed = True
        if not self._returned.is_set():
            self.stragglers = sorted(
                describe(leaf) for task in workers.child_tasks for leaf in leaves(task)
            )

    async def _work(self, run: JobFunction) -> None:  # noqa: ASYNC910 - a task of its own
        try:
            with self._scope:
                await run(self)
        except BaseException as error:  # noqa: ASYNC103 - handed to `finish` or the nursery
            if (failure := without_cancelled(error)) is None:
                raise
            self._fail(lone(failure))
        self._returned.set()

    def _fail(self, error: BaseException) -> None:
        if not self.fence.closed:
            self.error = self._unhandled = error
        elif isinstance(error, Exception):
            logger.error("A fenced task failed", exc_info=error)
        else:
            self._unhandled = error

    async def _wait_for_run(self) -> None:
        with self.token.move_on_after_stop(self._scope.grace + UNWIND):
            await self._returned.wait()
        for _ in range(UNWIND_PASSES):
            if self._returned.is_set():
                break
            await trio.lowlevel.checkpoint()


class TaskSlot:
    """Runs jobs in `nursery`, one at a time and in order.

    A job is two async functions that take the `Job`. `run` does the work, in a
    `GracefulScope`. `finish` is called exactly once: when `run` has ended, or just after the
    grace period if it has not. Such a straggler is fenced and stays in `nursery`, while the
    slot goes on to the next job. Cancelling `nursery` cancels both functions; use
    `open_sheltered_nursery` where every job must get its `finish`.

    An error of `run` goes to `finish` as `job.error`. These are raised in `nursery`: an error
    of `finish`, one that no `finish` got to see, and `KeyboardInterrupt` and its like.
    """

    def __init__(self, nursery: trio.Nursery, *, grace: float = 0.1) -> None:
        self._nursery = nursery
        self._grace = grace
        self._jobs: list[Job] = []

    @property
    def latest(self) -> Job | None:
        """The newest job that has not ended, running or waiting."""
        return self._jobs[-1] if self._jobs else None

    @trio.lowlevel.enable_ki_protection
    def enqueue(self, run: JobFunction, finish: JobFunction, *, name: str | None = None) -> Job:
        """Start a job once those before it have ended.

        One that is stopped while it waits skips `run`, and still gets its `finish`.
        """
        job = Job(self._grace, self.latest)
        self._nursery.start_soon(self._supervise, job, run, finish, name)
        self._jobs.append(job)
        return job

    def replace(self, run: JobFunction, finish: JobFunction, *, name: str | None = None) -> Job:
        """Stop every job, and enqueue this one."""
        self.stop()
        return self.enqueue(run, finish, name=name)

    def stop(self) -> None:
        """Ask every job to stop."""
        if self._jobs:
            self._jobs[-1].stop()

    async def wait_idle(self) -> None:
        """Wait until every job has ended. Stragglers do not count."""
        await trio.lowlevel.checkpoint()
        while self._jobs:
            await self._jobs[-1].wait()

    @trio.lowlevel.enable_ki_protection
    async def _supervise(
        self, job: Job, run: JobFunction, finish: JobFunction, name: str | None
    ) -> None:
        try:
            async with open_lone_nursery() as workers:
                try:
                    if job._ahead is not None:
                        await job._ahead.wait()
                        job._ahead = None
                    if not job.token.requested:
                        workers.start_soon(job._work, run, name=name or run)
                        await job._wait_for_run()
                    job._close_fence(workers)
                    if isinstance(job.error, Exception):
                        job._unhandled = None  # it is for `finish` to handle
                    await finish(job)
                finally:
                    self._jobs.remove(job)
                    job._ended.set()
        finally:
            if job._unhandled is not None:
                raise job._unhandled
