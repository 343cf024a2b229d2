"""Adopt, find, signal and reap the descendants of this process."""

import os
import signal
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from .kernel import become_subreaper, open_pidfd, signal_pidfd

CAN_ADOPT = sys.platform == "linux"
SWEEP_INTERVAL = 0.02  # Adopting an orphan raises no signal, so whoever is killing looks again.

_KERNEL_LISTS_CHILDREN = os.access(f"/proc/self/task/{os.getpid()}/children", os.R_OK)


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own, so that none can leave."""
    if CAN_ADOPT:
        become_subreaper()


def reap(*, resume: Collection[int] = ()) -> tuple[dict[int, int], bool]:
    """Return the exit status of each child that has died, and whether any child is left.

    Children in `resume` are continued if they have been stopped.
    """
    statuses: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        except ChildProcessError:
            return statuses, False
        if pid == 0:
            return statuses, True
        if not os.WIFSTOPPED(status):
            statuses[pid] = os.waitstatus_to_exitcode(status)
        elif pid in resume:
            os.kill(pid, signal.SIGCONT)


def children() -> list[int]:
    return _child_finder()(os.getpid()) if CAN_ADOPT else []


def signal_trees(roots: Collection[int], *signals: int, spare: int | None = None) -> None:
    """Signal `roots`, which are unreaped children of this process, and all below them, once."""
    # An unreaped child keeps its group's id from being reused, and a group signal misses no fork.
    groups = {group for root in roots if root != spare and (group := _group_of(root))}
    groups.discard(os.getpgrp())  # A child that was only just forked is still in ours.
    # List first: once parents die, their children move.
    below = {pid: _group_of(pid) for pid in _descendants(roots)}
    for group in groups:
        for signum in signals:
            signal_group(group, signum)

    family = {os.getpid(), *roots}
    for pid, group_id in below.items():
        if group_id in groups or _signal_if_child_of(family, pid, signals):
            family.add(pid)


def signal_group(group: int, signum: int) -> bool:
    """Return whether any process got the signal."""
    try:
        os.killpg(group, signum)
    except ProcessLookupError, PermissionError:
        return False
    return True


def _signal_if_child_of(parents: Collection[int], pid: int, signals: Iterable[int]) -> bool:
    pidfd = open_pidfd(pid)  # Before the check, so that the process checked is the one signalled.
    try:
        if _parent_of(pid) not in parents:
            return False
        with suppress(ProcessLookupError, PermissionError):
            for signum in signals:
                if pidfd is None:
                    os.kill(pid, signum)
                else:
                    signal_pidfd(pidfd, signum)
        return True
    finally:
        if pidfd is not None:
            os.close(pidfd)


def _descendants(roots: Iterable[int]) -> list[int]:
    """Return every process below `roots`, parents first."""
    children_of = _child_finder()
    found = [child for root in roots for child in children_of(root)]
    for pid in found:  # It grows as we go.
        found.extend(children_of(pid))
    return found


def _child_finder() -> Callable[[int], list[int]]:
    if _KERNEL_LISTS_CHILDREN:
        return _listed_children
    by_parent: dict[int | None, list[int]] = {}
    for pid in _numbered_entries("/proc"):
        by_parent.setdefault(_parent_of(pid), []).append(pid)
    return lambda pid: by_parent.pop(pid, [])


def _listed_children(pid: int) -> list[int]:
    return [
        int(child)
        for thread in _numbered_entries(f"/proc/{pid}/task")
        for child in _read(f"/proc/{pid}/task/{thread}/children").split()
    ]


def _parent_of(pid: int) -> int | None:
    after_name = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(after_name[1]) if after_name else None


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


# Any process can vanish from /proc at any moment. Paths are strings, as pathlib is slow to import.


def _numbered_entries(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]  # noqa: PTH208
    except OSError:
        return []


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""
