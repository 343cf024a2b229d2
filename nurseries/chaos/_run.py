"""One run of a scenario: its steps, its clock, and its end if it hangs."""

import math
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from trio.lowlevel import Task

from ..watchdog import Watchdog
from . import _internals
from ._faults import Chaos, Injector
from ._leaks import IN_TRIO, Census, Leaked
from ._options import Settings
from ._plans import CANCEL_ALL, Trigger
from ._tree import waits, walk

_UNWIND_SECONDS = 0.25
_POLL_SECONDS = 0.0002
_DEADLOCK_SECONDS = 0.25  # a trio thread counts as idle a moment before it delivers its result


class Hung(AssertionError):
    """A run did not end. The message says where each task waited."""


class Blocked(AssertionError):
    """A task kept the event loop to itself. The message names the code."""


class _RealClock(trio.abc.Clock):
    def __init__(self, sleep_time: Callable[[float], float]) -> None:
        self._sleep_time = sleep_time
        self._start = time.perf_counter()

    def start_clock(self) -> None:
        self._start = time.perf_counter()

    def current_time(self) -> float:
        return time.perf_counter() - self._start

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return self._sleep_time(deadline - self.current_time())  # asked only when no task can run


class Run(trio.abc.Instrument):
    """A step is the moment before a task runs, or a stretch in which every task sleeps."""

    def __init__(
        self,
        settings: Settings,
        seed: int,
        trigger: Trigger,
        watchdog: Watchdog,
        others_at_work: Callable[[], bool],
    ) -> None:
        self.errors: list[BaseException] = []
        self._order = random.Random(seed)
        self.injector = Injector(trigger, self._order, self._stop)
        self._settings = settings
        self._watchdog = watchdog
        self._others_at_work = others_at_work
        self._virtual = _internals.virtual_clock(self._sleep_in_virtual_time)
        self._task_steps = 0
        self._task_steps_at_last_sleep = 0
        self._quiet = 0, 0.0  # the count of task steps, and since when nothing could raise it
        self._next_task = ""
        self._deadline = time.monotonic() + settings.timeout
        self._stopping = False
        self._abandoned = False

    def __dir__(self) -> list[str]:
        # Trio searches dir() for hooks. The full list would cost a twentieth of a short run.
        return ["before_task_step", "before_io_wait"]

    def execute(self, scenario: Callable[[Chaos], Awaitable[object]], name: str) -> None:
        real = self._settings.clock == "real"
        clock = _RealClock(self._sleep_in_real_time) if real else self._virtual
        try:
            with _internals.scheduled_by(self._order):
                trio.run(self._main, scenario, name, clock=clock, instruments=[self])
        except trio.TrioInternalError as error:  # also what a crashed system task comes out as
            if not self._abandoned:
                self.errors.append(error)
        finally:
            self._watchdog.after_run()

    async def _main(self, scenario: Callable[[Chaos], Awaitable[object]], name: str) -> None:
        __tracebackhide__ = True
        trio.lowlevel.current_task().name = name
        census = Census(IN_TRIO, self._settings.allow_leaks)
        try:
            with trio.CancelScope() as whole:
                self.injector.offer(CANCEL_ALL, whole.cancel)
                await trio.lowlevel.cancel_shielded_checkpoint()  # step 0: cancelled from the start
                await scenario(Chaos(self.injector))
            await self.injector.calm()
        except BaseException as error:  # noqa: ASYNC103 - pytest's outcomes are no Exceptions
            self.injector.offered.clear()
            if not self._stopping or is_interrupt(error):
                self.errors.append(error)
        if not self.errors and (leaks := census.leaks()):
            self.errors.append(Leaked(leaks))

    def before_task_step(self, task: Task) -> None:
        self._watchdog.before_task_step(task)  # cheaper than a second instrument
        self._task_steps += 1
        if self.injector.offered and task.name != _internals.CALLBACK_TASK:
            self._next_task = task.name
            self.injector.step(self._name_next_task)

    def _name_next_task(self) -> str:
        return f"t={trio.current_time():g} s, just before {self._next_task} ran"

    def _step_asleep(self, advance: Callable[[], None] = lambda: None) -> bool:
        def prepare() -> str:
            advance()
            return f"t={trio.current_time():g} s, with every task asleep"

        if self._task_steps_at_last_sleep == self._task_steps or not self.injector.offered:
            return False
        self._task_steps_at_last_sleep = self._task_steps
        return self.injector.step(prepare)

    def _sleep_in_real_time(self, seconds: float) -> float:
        if seconds > 0 and self._step_asleep():
            return 0
        return min(seconds, self._deadline - time.monotonic())

    def _sleep_in_virtual_time(self) -> None:
        statistics = trio.lowlevel.current_statistics()
        gap = max(0, statistics.seconds_to_next_deadline)
        if gap < math.inf:
            if not self._step_asleep(lambda: self._virtual.jump(gap / 2)):
                self._virtual.jump(gap)
        elif not self._step_asleep():
            self._wait_for_the_outside(statistics)

    def _wait_for_the_outside(self, statistics: trio.lowlevel.RunStatistics) -> None:
        """With no timer set, only I/O or a thread can wake a task."""
        steps, since = self._quiet
        if steps != self._task_steps or _waits_for_io(statistics) or self._others_at_work():
            self._quiet = self._task_steps, time.monotonic()
        elif time.monotonic() - since > _DEADLOCK_SECONDS:
            self._hang("Deadlock: every task waits, and no timer is set.")
        time.sleep(_POLL_SECONDS)

    def before_io_wait(self, timeout: float) -> None:
        self._watchdog.before_io_wait(timeout)
        overdue = time.monotonic() >= self._deadline
        if self._stopping and overdue:
            self._abandoned = True
            _internals.abandon_run()
        elif self._stopping:
            self._unwind()
        elif overdue:
            self._hang(f"Still running after timeout={self._settings.timeout:g} s of real time.")
        elif self._task_steps > self._settings.max_steps:
            self._hang(f"Still running after max_steps={self._settings.max_steps} steps.")

    def _hang(self, reason: str) -> None:
        self._stop(Hung(f"{reason} The tasks were:\n{waits()}"))

    def _stop(self, error: BaseException) -> None:
        """Fail the run from outside the scenario. What it raises while it unwinds is noise."""
        if not self._stopping:
            self._stopping = True
            self._deadline = time.monotonic() + _UNWIND_SECONDS
            self.errors.append(error)
            self._unwind()

    def _unwind(self) -> None:
        self.injector.offered.clear()
        _internals.cancel_through_shields([task for task, _ in walk()])
        with suppress(trio.RunFinishedError):  # the loop may have decided to sleep already
            trio.lowlevel.current_trio_token().run_sync_soon(lambda: None)


def _waits_for_io(statistics: trio.lowlevel.RunStatistics) -> bool:
    io = statistics.io_statistics
    return io.tasks_waiting_read + io.tasks_waiting_write > 1  # one is trio's own wake-up socket


def is_interrupt(error: BaseException) -> bool:
    return BaseExceptionGroup("", [error]).subgroup(KeyboardInterrupt) is not None
