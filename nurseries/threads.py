"""Blocking calls that are nearly always quick, and must not hold up the loop if they stall."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, Generic, Self, TypeVar

import outcome
import trio

T = TypeVar("T")

CROWDED_SECONDS = 0.0005
"""A call that comes this soon after the last one is taken for one of many."""
FREE_SECONDS = 0.01
"""How long the loop runs freely after a slow call of a crowd, in case the next are slow too."""


class _Call(Generic[T]):
    def __init__(self, function: Callable[[], T]) -> None:
        self.function = function
        self.result: outcome.Outcome[T] | None = None
        self._waiter: tuple[trio.lowlevel.TrioToken, trio.Event] | None = None

    def make(self) -> None:
        self.result = outcome.capture(self.function)

    def wake_the_caller(self) -> None:
        if self._waiter is not None:
            loop, done = self._waiter
            _tell(loop, done.set)

    async def wait(self) -> T:
        if self.result is None:
            self._waiter = trio.lowlevel.current_trio_token(), (done := trio.Event())
            if self.result is None:  # so the thread has yet to look for a waiter
                await done.wait()
        assert self.result is not None
        return self.result.unwrap()


class QuickCalls:
    """Runs calls of one kind, such as writes to a disk, in a thread.

    While they have been quick, the event loop stands still for each, `patience` seconds at most.
    That spares the passes of `trio.to_thread`, and on a busy loop the thread's wait for the
    interpreter's lock. After a slow call the loop waits for none, until one was quick again.
    Quick calls that come in a crowd share one trip to a thread.
    """

    def __init__(self, patience: float = 0.001) -> None:
        self._patience = patience
        self._quick = True
        self._crowded_until = 0.0
        self._gathered: list[_Call[Any]] = []

    def __reduce__(self) -> tuple[type[Self], tuple[float]]:
        return type(self), (self._patience,)

    async def run(self, function: Callable[[], T]) -> T:
        """Cancelling abandons the thread. A lone quick call checks for that, and never yields."""
        await trio.lowlevel.checkpoint_if_cancelled()
        call = _Call(function)
        if self._quick and monotonic() < self._crowded_until:
            self._gathered.append(call)
            self._crowded_until = monotonic() + CROWDED_SECONDS
            await trio.lowlevel.cancel_shielded_checkpoint()
            if batch := self._take_the_gathered():
                self._send_off(batch)
        else:
            self._send_off([call])
            self._crowded_until = monotonic() + CROWDED_SECONDS
        return await call.wait()

    def _take_the_gathered(self) -> list[_Call[Any]]:
        batch = []
        with suppress(IndexError):  # another thread's trio run may take some too
            while self._gathered:
                batch.append(self._gathered.pop(0))
        return batch

    def _send_off(self, batch: list[_Call[Any]]) -> None:
        done, loop = threading.Lock(), trio.lowlevel.current_trio_token()
        patient, started = self._quick, 0.0
        free_until = math.inf if patient else monotonic() + FREE_SECONDS

        def work() -> None:
            nonlocal started, free_until
            for call in batch:
                if monotonic() >= free_until and call is not batch[0]:
                    free_until = math.inf  # a busy loop would leave this thread one call in 5 ms
                    _tell(loop, stand_still)
                started = monotonic()
                call.make()
                self._quick = monotonic() - started < self._patience
                call.wake_the_caller()

        def stand_still() -> None:
            nonlocal started, free_until
            started = monotonic()
            while not done.acquire(timeout=max(0, started + self._patience - monotonic())):
                if monotonic() >= started + self._patience:  # or it has gone on to a further call
                    self._quick, free_until = False, monotonic() + FREE_SECONDS
                    return

        done.acquire()
        try:
            trio.lowlevel.start_thread_soon(work, lambda _: done.release())  # a name costs as much
        except RuntimeError as error:  # there is no thread to be had, for any of them
            for call in batch:
                call.result = outcome.Error(error)
            return
        if patient:
            stand_still()


def _tell(loop: trio.lowlevel.TrioToken, callback: Callable[[], None]) -> None:
    with suppress(trio.RunFinishedError):
        loop.run_sync_soon(callback)
