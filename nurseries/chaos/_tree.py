"""Walk the tasks of the current run."""

from collections.abc import Iterator

import trio
from trio.lowlevel import Task

from ..tasks import describe
from ._internals import CALLBACK_TASK

FAULT_TASK_PREFIX = "<fault> "


def walk(parent: Task | None = None, *, faults: bool = True) -> Iterator[tuple[Task, int]]:
    """Each task that is not trio's own, with its depth: parents first, siblings by name."""
    parent = parent or trio.lowlevel.current_root_task()
    assert parent is not None
    for nursery in reversed(parent.child_nurseries):
        for task in sorted(nursery.child_tasks, key=lambda task: task.name):
            if task.name == CALLBACK_TASK:
                continue
            if faults or not task.name.startswith(FAULT_TASK_PREFIX):
                yield task, 0
                for descendant, depth in walk(task, faults=faults):
                    yield descendant, depth + 1


def waits() -> str:
    """Where each task waits, as an indented tree."""
    return "\n".join("  " * (depth + 1) + describe(task) for task, depth in walk())
