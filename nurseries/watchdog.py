"""Name the code that blocks trio's event loop."""

import logging
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from types import FrameType
from typing import Self

import attrs
import trio
from trio.lowlevel import Task

from .tasks import describe

_KEPT_STALLS = 100
_BYSTANDERS = sys.stdlib_module_names | {"trio"}

_Step = tuple[float, Task, int]  # its start, task and thread; a plain tuple, for speed


@attrs.frozen(kw_only=True)
class Stall:
    """A task that ran for too long without giving way to the others."""

    task: str
    seconds: float
    """How long it had run when it was caught. It may have gone on for longer."""
    place: str | None
    """`file:line` of the innermost code outside trio and the standard library, if it was seen."""
    stack: str

    def __str__(self) -> str:
        where = f" at {self.place}" if self.place else ""
        headline = f"Task {self.task} blocked the event loop for {self.seconds:.3f} s or more"
        return f"{headline}{where}\n{self.stack}".rstrip()


def _log(stall: Stall) -> None:
    logging.getLogger(__name__).warning("%s", stall)


class Watchdog(trio.abc.Instrument):
    """An instrument that reports each task step longer than `limit` seconds.

    Its thread runs for the length of a `with` block, in which it can serve any number of
    `trio.run` calls, one at a time. `on_stall` is called once for each stall, as a rule from that
    thread and while the loop is still blocked. `stalls` keeps the latest hundred.
    """

    def __init__(self, limit: float = 0.1, on_stall: Callable[[Stall], object] = _log) -> None:
        if not limit > 0:
            raise ValueError(f"limit must be a positive number of seconds, not {limit}")
        self.limit = limit
        self.stalls: deque[Stall] = deque(maxlen=_KEPT_STALLS)
        self._on_stall = on_stall
        self._step: _Step | None = None
        self._last_reported_start = 0.0
        self._reporting = threading.Lock()

    def __enter__(self) -> Self:
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._patrol, name="watchdog", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closed.set()
        self._thread.join()

    @property
    def blocked_for(self) -> float:
        """Seconds since the current task step began; 0 between steps."""
        step = self._step
        return monotonic() - step[0] if step else 0.0

    # A step ends where the next thing begins, which spares trio a second hook on every step.
    def before_task_step(self, task: Task) -> None:
        now = monotonic()
        previous, self._step = self._step, (now, task, threading.get_ident())
        if previous and now - previous[0] >= self.limit:
            self._report_unseen(previous)

    def before_io_wait(self, timeout: float) -> None:
        previous, self._step = self._step, None
        if previous and monotonic() - previous[0] >= self.limit:
            self._report_unseen(previous)

    def after_run(self) -> None:
        self.before_io_wait(0)

    def _report_unseen(self, step: _Step) -> None:
        """The thread misses a stall when it cannot get the GIL before the step is over."""
        started, task, _ = step
        self._report(started, task, f"  Afterwards: {describe(task)}")

    def _patrol(self) -> None:
        pause = self.limit
        while not self._closed.wait(min(pause, threading.TIMEOUT_MAX)):
            step = self._step
            pause = self.limit - self.blocked_for
            if pause > 0 or step is None:
                continue
            pause = self.limit
            started, task, thread = step
            frames = _task_frames(sys._current_frames().get(thread))
            if self._step is step:  # or else the frames belong to some other step
                stack = "".join(traceback.StackSummary.extract(reversed(frames)).format())
                self._report(started, task, stack, _culprit(frames))

    def _report(self, started: float, task: Task, stack: str, place: str | None = None) -> None:
        with self._reporting:
            if started <= self._last_reported_start:
                return
            self._last_reported_start = started
            stall = Stall(task=task.name, seconds=monotonic() - started, place=place, stack=stack)
            self.stalls.append(stall)
        try:
            self._on_stall(stall)
        except Exception:  # it would end the thread, and with it all later reports
            logging.getLogger(__name__).exception("on_stall failed")


def _task_frames(innermost: FrameType | None) -> list[tuple[FrameType, int]]:
    """The frames above trio's scheduler, innermost first."""
    frames = []
    for frame, line in traceback.walk_stack(innermost) if innermost else ():
        if frame.f_code.co_name == "unrolled_run":
            break
        frames.append((frame, line))
    return frames


def _culprit(frames: list[tuple[FrameType, int]]) -> str | None:
    for frame, line in frames:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _BYSTANDERS:
            return f"{frame.f_code.co_filename}:{line}"
    return None


@contextmanager
def watch_event_loop(
    limit: float = 0.1, on_stall: Callable[[Stall], object] = _log
) -> Iterator[Watchdog]:
    """Watch the running trio loop for the length of the block. Stalls are logged by default."""
    with Watchdog(limit, on_stall) as watchdog:
        trio.lowlevel.add_instrument(watchdog)
        watchdog.before_task_step(trio.lowlevel.current_task())  # this step is under way
        try:
            yield watchdog
        finally:
            watchdog.after_run()
            trio.lowlevel.remove_instrument(watchdog)
