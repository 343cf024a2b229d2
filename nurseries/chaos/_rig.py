"""Run a scenario again and again, with every check around each run."""

import inspect
import signal
import threading
import time
from annotationlib import Format
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Self

import attrs
import trio

from ..watchdog import Stall, Watchdog
from ._faults import Chaos
from ._leaks import IN_PROCESS, Census, Leak, Leaked, busy_threads
from ._litter import watch_litter
from ._options import Settings
from ._plans import Plan, Trigger
from ._run import Blocked, Run, is_interrupt

Scenario = Callable[[Chaos], Awaitable[object]] | Callable[[], Awaitable[object]]

_THREAD_GRACE_SECONDS = 0.25
_BREAK_SIGNAL = signal.SIGVTALRM  # SIGALRM belongs to pytest-timeout


class _BrokenOff(BaseException):
    """Raised inside code that has blocked the event loop for the whole `timeout`."""


@attrs.frozen(kw_only=True)
class Outcome:
    plan: Plan
    """The faults that did fire."""
    scenes: list[str]
    error: BaseException | None
    windows: dict[str, range]
    """For each fault, the steps at which it was on offer after the last that fired."""
    span: int


class Rig:
    """Holds what is too costly to set up for each run."""

    def __init__(self, scenario: Scenario, settings: Settings) -> None:
        if trio.lowlevel.in_trio_run():
            raise RuntimeError("A sweep calls trio.run itself, so call it from sync code")
        self.name = _name(scenario)
        self._scenario = _taking_chaos(scenario)
        self._settings = settings
        self._watchdog = Watchdog(min(settings.block_limit, settings.timeout), self._outwait)
        self._on_main_thread = threading.current_thread() is threading.main_thread()
        self._broken_off = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self._on_main_thread:
                stack.enter_context(_handling(_BREAK_SIGNAL, self._break_off))
            stack.enter_context(self._watchdog)
            self._litter = stack.enter_context(watch_litter())
            self._threads = busy_threads()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    def run(self, seed: int, trigger: Trigger) -> Outcome:
        outcome = self._run_once(seed, trigger)
        if isinstance(outcome.error, Blocked) and not self._broken_off:
            # A busy machine or a first import stalls a step too, but not twice.
            return self._run_once(seed, outcome.plan)
        return outcome

    def _run_once(self, seed: int, trigger: Trigger) -> Outcome:
        self._watchdog.stalls.clear()
        self._broken_off = False
        census = Census(IN_PROCESS, self._settings.allow_leaks)
        run = Run(self._settings, seed, trigger, self._watchdog, self._threads_at_work)
        run.execute(self._scenario, self.name)
        errors, injector = run.errors, run.injector
        if any(map(is_interrupt, errors)):
            raise KeyboardInterrupt
        first = injector.steps_at_last_fault
        outcome = Outcome(
            plan=Plan(seed, tuple(injector.injections)),
            scenes=injector.scenes,
            error=None,
            windows={name: range(first.get(name, 0), end) for name, end in injector.steps.items()},
            span=injector.span,
        )
        del run, injector  # the faults' actions hold the scenario's objects
        error = self._verdict(errors, census)
        return attrs.evolve(outcome, error=error) if error else outcome

    def _threads_at_work(self) -> bool:
        return bool(busy_threads() - self._threads)

    def _verdict(self, errors: list[BaseException], census: Census) -> BaseException | None:
        litter = [
            leak for leak in self._litter.collect() if leak.kind not in self._settings.allow_leaks
        ]
        if not self._broken_off:
            if errors:
                return errors[0] if len(errors) == 1 else BaseExceptionGroup("Several", errors)
            if leaks := litter + _lasting(census):
                return Leaked(leaks)
        return Blocked(self._watchdog.stalls[-1]) if self._watchdog.stalls else None

    def _outwait(self, stall: Stall) -> None:
        """In the watchdog's thread: break off a step that lasts as long as a whole run may."""
        while (seconds := self._watchdog.blocked_for) >= self._watchdog.limit:
            if seconds >= self._settings.timeout and self._on_main_thread:
                signal.pthread_kill(threading.main_thread().ident or 0, _BREAK_SIGNAL)
            time.sleep(0.02)

    def _break_off(self, *signal_and_frame: object) -> None:
        if self._watchdog.blocked_for >= self._settings.timeout:
            self._broken_off = True
            raise _BrokenOff


def _lasting(census: Census) -> list[Leak]:
    """A thread cannot be cancelled, so an abandoned one gets a moment to end."""
    deadline = time.monotonic() + _THREAD_GRACE_SECONDS
    while True:
        leaks = census.leaks()
        if all(leak.kind != "thread" for leak in leaks) or time.monotonic() > deadline:
            return leaks
        time.sleep(0.001)


@contextmanager
def _handling(number: signal.Signals, handler: Callable[..., None]) -> Iterator[None]:
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def _name(scenario: object) -> str:
    while isinstance(scenario, partial):
        scenario = scenario.func
    return getattr(scenario, "__name__", type(scenario).__name__)


def _taking_chaos(
    scenario: Callable[..., Awaitable[object]],
) -> Callable[[Chaos], Awaitable[object]]:
    if not callable(scenario):
        raise TypeError(f"A scenario is an async function, not {scenario!r}")
    try:
        inspect.signature(scenario, annotation_format=Format.FORWARDREF).bind()
    except TypeError:
        return scenario
    return lambda chaos: scenario()
