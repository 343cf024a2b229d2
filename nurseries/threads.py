"""Blocking calls that are nearly always quick, and must not hold up the loop if they stall."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import trio

if TYPE_CHECKING:
    import outcome

T = TypeVar("T")


class QuickCalls:
    """Runs calls of one kind, such as writes to a disk, each in a thread.

    While they have been quick, the event loop stands still for each, `patience` seconds at most.
    That spares the passes of `trio.to_thread`, and on a busy loop the thread's wait for the
    interpreter's lock. After a slow call the loop waits for none, until one was quick again.
    """

    def __init__(self, patience: float = 0.001) -> None:
        self._patience = patience
        self._quick = True

    async def run(self, function: Callable[[], T]) -> T:
        """Cancelling abandons the thread. A quick call checks for that first, and never yields."""
        await trio.lowlevel.checkpoint_if_cancelled()
        loop, done = trio.lowlevel.current_trio_token(), threading.Lock()
        results: list[outcome.Outcome[T]] = []
        late: list[trio.Event] = []

        def timed() -> T:
            started = time.monotonic()
            try:
                return function()
            finally:
                self._quick = time.monotonic() - started < self._patience

        def deliver(result: "outcome.Outcome[T]") -> None:
            results.append(result)
            done.release()
            if late:
                with suppress(trio.RunFinishedError):
                    loop.run_sync_soon(late[0].set)

        patient = self._quick
        done.acquire()
        trio.lowlevel.start_thread_soon(timed, deliver)  # naming it would double the cost
        if not (patient and done.acquire(timeout=self._patience)):
            late.append(trio.Event())
            if not results:  # so `deliver` has yet to look at `late`
                self._quick &= not patient
                await late[0].wait()
        return results[0].unwrap()
