"""Blocking calls that are nearly always quick, and must not hold up the loop if they stall."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Self

import outcome
import trio

CROWDED_SECONDS = 0.0005
"""A call that comes this soon after the last one is taken for one of many."""
SLOW_CALLS_IN_A_CROWD = 3
"""The loop stands still through this many. A hiccup is no reason for a thousand threads."""
FEW_CALLS = 16
"""After a slow call, up to this many get a thread each at once."""


class _Call[T]:
    def __init__(self, function: Callable[[], T]) -> None:
        self.function = function
        self.result: outcome.Outcome[T] | None = None
        self._waiter: tuple[trio.lowlevel.TrioToken, trio.Event] | None = None

    def make(self) -> None:
        self.result = outcome.capture(self.function)

    def wake_the_caller(self) -> None:
        if self._waiter is not None:
            loop, done = self._waiter
            with suppress(trio.RunFinishedError):
                loop.run_sync_soon(done.set)

    async def wait(self) -> T:
        if self.result is None:
            self._waiter = trio.lowlevel.current_trio_token(), (done := trio.Event())
            if self.result is None:  # so the thread has yet to look for a waiter
                await done.wait()
        assert self.result is not None
        return self.result.unwrap()


def _taking(calls: list[_Call[Any]]) -> Iterator[_Call[Any]]:
    with suppress(IndexError):  # another thread may take some too
        while calls:
            yield calls.pop()


class _Trip:
    """A thread that makes calls from a list until that is empty, and says how long each took."""

    def __init__(self, calls: list[_Call[Any]], note: Callable[[float], None]) -> None:
        self._done = done = threading.Lock()
        self._latest_start = monotonic()
        done.acquire()
        work = partial(self._work, calls, note)
        try:
            trio.lowlevel.start_thread_soon(work, lambda _: done.release())  # a name costs as much
        except RuntimeError as error:  # there is no thread to be had, for any of them
            for call in _taking(calls):
                call.result = outcome.Error(error)
                call.wake_the_caller()
            done.release()

    def ends_quickly(self, patience: float) -> bool:
        """Block until it has ended, or one call has taken `patience` seconds."""
        while not self._done.acquire(timeout=max(0, self._latest_start + patience - monotonic())):
            if monotonic() >= self._latest_start + patience:  # or it has gone on to a further call
                return False
        return True

    def _work(self, calls: list[_Call[Any]], note: Callable[[float], None]) -> None:
        for call in _taking(calls):
            self._latest_start = monotonic()
            call.make()
            note(monotonic() - self._latest_start)
            call.wake_the_caller()


class QuickCalls:
    """Runs calls of one kind, such as writes to a disk, in a thread.

    While they have been quick, the event loop stands still for each, `patience` seconds at most.
    That spares the passes of `trio.to_thread`, and on a busy loop the thread's wait for the
    interpreter's lock. After a slow call the loop waits for none, until one was quick again.
    Calls that come in a crowd share one trip to a thread, for as long as they are quick.
    """

    def __init__(self, patience: float = 0.001) -> None:
        self._patience = patience
        self._quick = True
        self._crowded_until = 0.0
        self._gathered: list[_Call[Any]] = []

    def __reduce__(self) -> tuple[type[Self], tuple[float]]:
        return type(self), (self._patience,)

    async def run[T](self, function: Callable[[], T]) -> T:
        """Cancelling abandons the thread. A lone quick call checks for that, and never yields."""
        await trio.lowlevel.checkpoint_if_cancelled()
        call = _Call(function)
        if monotonic() < self._crowded_until:
            self._gathered.append(call)
            self._crowded_until = monotonic() + CROWDED_SECONDS
            await trio.lowlevel.cancel_shielded_checkpoint()
            self._send_off([*_taking(self._gathered)])
        else:
            self._send_off([call])
            self._crowded_until = monotonic() + CROWDED_SECONDS
        return await call.wait()

    def _send_off(self, calls: list[_Call[Any]]) -> None:
        if self._quick or len(calls) > FEW_CALLS:
            for _ in range(min(len(calls), SLOW_CALLS_IN_A_CROWD)):
                if calls and not _Trip(calls, self._note).ends_quickly(self._patience):
                    self._quick = False
        for call in _taking(calls):
            _Trip([call], self._note)

    def _note(self, seconds: float) -> None:
        self._quick = seconds < self._patience
