"""For long work in a thread, which shares the interpreter's lock with the event loop.

The loop loses that lock at each of its system calls, and gets it back 5 ms later. It waits far
longer if the thread makes short system calls of its own, since each of those restarts the 5 ms.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from time import monotonic, thread_time

import trio

STINT_SECONDS = 0.002
"""Of the thread's CPU time. Giving way to an idle loop costs a tenth of that."""
MAX_WAIT_SECONDS = 0.005
"""So that a loop that is never idle does not starve the thread."""
NEW_WORK_SECONDS = 0.05
"""A thread that has not called for this long has begun new work, which may be over in a stint."""
STRIDE = 128
"""How many light steps, such as lines of a text, to take between looks at the clock."""


class _Stint(threading.local):
    began = -math.inf
    """By the wall clock."""
    ends = 0.0
    """By the thread's CPU clock."""


class _Lull(trio.abc.Instrument):
    """Tells when the event loop is about to sleep, or when it is too late for that."""

    def __init__(self) -> None:
        self.begun = threading.Event()
        self._too_late = monotonic() + MAX_WAIT_SECONDS

    def watch(self) -> None:
        if trio.current_effective_deadline() == -math.inf:  # a cancelled caller awaits the thread
            self.begun.set()
        else:
            trio.lowlevel.add_instrument(self)

    def before_io_wait(self, timeout: float) -> None:
        if timeout or monotonic() > self._too_late:
            trio.lowlevel.remove_instrument(self)
            self.begun.set()


_stint = _Stint()


def give_way() -> None:
    """After each 2 ms of work, wait until the event loop has nothing to do.

    It does nothing outside a thread of `trio.to_thread`. Work that a cancelled caller has to wait
    for gives the loop only a pass or two.
    """
    if thread_time() < _stint.ends:
        return
    if monotonic() < _stint.began + NEW_WORK_SECONDS:
        with suppress(RuntimeError):
            lull = _Lull()
            trio.from_thread.run_sync(lull.watch)
            lull.begun.wait(MAX_WAIT_SECONDS)
    _stint.began, _stint.ends = monotonic(), thread_time() + STINT_SECONDS


def giving_way[T](values: Iterable[T]) -> Iterator[T]:
    """The same values, for a loop with a light body. It reads up to `STRIDE` of them ahead."""
    rest = iter(values)

    def next_stride() -> list[T]:
        give_way()
        return list(islice(rest, STRIDE))

    return chain.from_iterable(iter(next_stride, []))


def thread_checkpoint() -> None:
    """`give_way`, and `trio.from_thread.check_cancelled`."""
    give_way()
    trio.from_thread.check_cancelled()
