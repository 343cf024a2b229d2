"""Every use of trio's private parts, so that a new trio can break only this file."""

import ctypes
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import AsyncGeneratorType
from typing import Any, NoReturn

import trio
from trio._core import _run, _thread_cache
from trio._core._mock_clock import MockClock  # trio.testing would import pytest
from trio.lowlevel import Task

_scheduler: Any = _run
_context: Any = _run.GLOBAL_RUN_CONTEXT

CALLBACK_TASK = "<TrioToken.run_sync_soon task>"


@contextmanager
def scheduled_by(order: random.Random) -> Iterator[None]:
    """Let `order` alone decide how each batch of runnable tasks is shuffled."""
    saved = _scheduler._r, _scheduler._ALLOW_DETERMINISTIC_SCHEDULING
    _scheduler._r, _scheduler._ALLOW_DETERMINISTIC_SCHEDULING = order, True
    try:
        yield
    finally:
        _scheduler._r, _scheduler._ALLOW_DETERMINISTIC_SCHEDULING = saved


def virtual_clock(on_idle: Callable[[], None]) -> MockClock:
    """A clock that calls `on_idle` where it would have jumped to the next deadline."""
    clock = MockClock(autojump_threshold=0)
    vars(clock)["_autojump"] = on_idle
    return clock


@contextmanager
def as_root_task() -> Iterator[None]:
    """Give code that runs between steps a current task, and one that is not the scenario's."""
    saved = getattr(_context, "task", None)
    _context.task = trio.lowlevel.current_root_task()
    try:
        yield
    finally:
        if saved is None:
            del _context.task
        else:
            _context.task = saved


def idle_worker_threads() -> set[threading.Thread]:
    return {worker._thread for worker in _thread_cache.THREAD_CACHE._idle_workers.copy()}


def started_generators() -> list[AsyncGeneratorType[object, NoReturn]]:
    return list(_context.runner.asyncgens.alive)


def cancel_through_shields(tasks: Iterable[Task]) -> None:
    """Cancel the main task and the system tasks, and lift every shield around `tasks`."""
    _context.runner.system_nursery.cancel_scope.cancel()
    for task in tasks:
        status: Any = task._cancel_status
        while status is not None:
            status._scope.shield = False
            status = status.parent


class _Abandoned(Exception):
    pass


class _BrokenClock:
    def current_time(self) -> NoReturn:
        raise _Abandoned


def abandon_run() -> None:
    """From `before_io_wait`: make `trio.run` raise `TrioInternalError`, its tasks unfinished."""
    runner = _context.runner
    runner.clock = _BrokenClock()
    runner.entry_queue.done = True  # so threads that end later are told that the run is over
    # Never collected: their `finally` blocks would run outside trio, in the midst of other tests.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(runner))
