"""Find what a piece of code left behind."""

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from types import AsyncGeneratorType
from typing import Any, Literal, NoReturn, get_args

import attrs
from trio.lowlevel import Task

from ..tasks import describe
from ._internals import idle_worker_threads, started_generators
from ._tree import walk

LeakKind = Literal["task", "generator", "coroutine", "thread", "process", "descriptor"]


@attrs.frozen
class Leak:
    kind: LeakKind
    what: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.what}"


class Leaked(AssertionError):
    """Code left something behind. `leaks` names each thing."""

    def __init__(self, leaks: Iterable[Leak]) -> None:
        self.leaks = tuple(leaks)
        super().__init__(self.leaks)

    def __str__(self) -> str:
        return "Left behind:" + "".join(f"\n  {leak}" for leak in self.leaks)


def known_kinds(kinds: Collection[str]) -> frozenset[str]:
    if not set(kinds) <= set(get_args(LeakKind)):
        raise ValueError(f"Expected a list of kinds from {get_args(LeakKind)}, not {kinds!r}")
    return frozenset(kinds)


@attrs.frozen
class Probe:
    kind: LeakKind
    find: Callable[[], Set[Any]]
    name: Callable[[Any], str | None]
    """Describes a find. None: on a closer look, it is no leak."""


def _tasks() -> set[Task]:
    return {task for task, _ in walk(faults=False)}


def _generators() -> set[AsyncGeneratorType[object, NoReturn]]:
    return {each for each in started_generators() if each.ag_frame and not each.ag_running}


def _name_generator(generator: AsyncGeneratorType[object, NoReturn]) -> str:
    frame = generator.ag_frame
    assert frame is not None
    return f"{generator.__qualname__}, not closed, at {frame.f_code.co_filename}:{frame.f_lineno}"


def busy_threads() -> set[threading.Thread]:
    return set(threading.enumerate()) - idle_worker_threads()


def _name_thread(thread: threading.Thread) -> str | None:
    frame = sys._current_frames().get(thread.ident or 0)
    if frame is None or isinstance(thread, threading._DummyThread):  # a dummy is never removed
        return None
    while frame.f_back and frame.f_globals.get("__name__") == "threading":
        frame = frame.f_back
    return f"{thread.name} at {frame.f_code.co_filename}:{frame.f_lineno}"


def _possible_children() -> set[str]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()  # the usual case, which spares listing every process
    return {entry for entry in os.listdir("/proc") if entry.isdigit()}  # noqa: PTH208


def _name_child(pid: str) -> str | None:
    with suppress(OSError):
        head, _, tail = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")
        state, parent = tail.split()[:2]
        if int(parent) == os.getpid():
            if state == "Z":
                return f"{head}), ended but never waited for"
            command = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")
            return f"{head}), still running: {command.strip()}"
    return None


def _descriptors() -> set[tuple[int, int]]:
    found = set()
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208 - Path is far slower
        try:
            found.add((number, os.fstat(number).st_ino))  # the inode shows a reused number
        except OSError:
            continue  # the listing's own
    return found


def _name_descriptor(descriptor: tuple[int, int]) -> str | None:
    with suppress(OSError):
        return f"{descriptor[0]} -> {Path(f'/proc/self/fd/{descriptor[0]}').readlink()}"
    return None


IN_TRIO = (Probe("task", _tasks, describe), Probe("generator", _generators, _name_generator))
IN_PROCESS = (
    Probe("thread", busy_threads, _name_thread),
    Probe("process", _possible_children, _name_child),
    Probe("descriptor", _descriptors, _name_descriptor),
)


class Census:
    """What exists now, to be compared with what exists later."""

    def __init__(self, probes: Iterable[Probe], allow: Collection[str]) -> None:
        self._before = [(probe, probe.find()) for probe in probes if probe.kind not in allow]

    def leaks(self) -> list[Leak]:
        return [
            Leak(probe.kind, what)
            for probe, before in self._before
            for what in sorted(filter(None, map(probe.name, probe.find() - before)))
        ]


@contextmanager
def no_leaks(*, allow: Collection[LeakKind] = ()) -> Iterator[None]:
    """Raise `Leaked` if anything that began during the block outlives it, however it ends.

    It looks at tasks in any nursery, async generators, threads, child processes and descriptors,
    whoever made them. It works in any trio task, in a sweep or not, and never waits.
    """
    census = Census(IN_TRIO + IN_PROCESS, known_kinds(allow))
    try:
        yield
    finally:
        if not isinstance(sys.exception(), KeyboardInterrupt) and (leaks := census.leaks()):
            raise Leaked(leaks)
