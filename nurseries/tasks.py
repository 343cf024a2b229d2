"""Say where trio tasks are waiting."""

from collections.abc import Iterator

from trio.lowlevel import Task

_MACHINERY = frozenset({"contextlib", "nurseries", "trio"})


def leaves(task: Task) -> Iterator[Task]:
    """The tasks at or below `task` that have no children, and so hold up the rest."""
    children = [child for nursery in task.child_nurseries for child in nursery.child_tasks]
    if not children:
        yield task
    for child in children:
        yield from leaves(child)


def describe(task: Task) -> str:
    """The task's name, with the innermost line of its own code at which it waits."""
    place = ""
    for frame, line in task.iter_await_frames():
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _MACHINERY:
            place = f" at {frame.f_code.co_filename}:{line}"
    return f"{task.name}{place}"
