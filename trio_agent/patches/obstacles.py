"""Make room for a file where a folder stands, or for a folder where a file stands."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .disk import Disk, spare_name
from .errors import PatchError
from .plan import Edit, Plan


@contextmanager
def obstacles_aside(plan: Plan) -> Iterator[Mapping[Path, Edit]]:
    """Give each obstacle a spare name, and yield the edits with their removals following it.

    If the block fails, the obstacles get their names back.
    """
    edits = dict(plan.edits)
    with Disk() as disk, ExitStack() as stack:
        for path in plan.obstacles:
            spare = stack.enter_context(_aside(disk, path))
            for removed in [x for x in edits if not edits[x].after and x.is_relative_to(path)]:
                edits[spare / removed.relative_to(path)] = edits.pop(removed)
            if any(spare / name not in edits for name in files_below(disk, spare) or ()):
                raise PatchError(f"{path} has gained a file since it was checked.")
        yield edits


def files_below(disk: Disk, path: Path) -> list[str] | None:
    """The relative names of all but folders below `path`, or None if it is not a folder."""
    try:
        entries = _entries(disk, path)
    except OSError:
        return None
    names = []
    for name in entries:
        inside = files_below(disk, path / name)
        names += [name] if inside is None else [f"{name}/{x}" for x in inside]
    return names


def remove_if_empty(disk: Disk, folders: Iterable[Path]) -> None:
    for path in folders:
        with suppress(OSError):
            os.rmdir(path.name, dir_fd=disk.folder_of(path))


@contextmanager
def _aside(disk: Disk, path: Path) -> Iterator[Path]:
    spare = path.with_name(spare_name())
    _move(disk, path, spare)
    try:
        yield spare
    except BaseException:
        _move(disk, spare, path)
        raise
    remove_if_empty(disk, _folders_deepest_first(disk, spare))


def _move(disk: Disk, path: Path, to: Path) -> None:
    try:
        if disk.status(to):
            raise PatchError(f"Cannot move {path} to {to.name}: the name is taken.")
        folder = disk.folder_of(path)
        os.rename(path.name, to.name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError as error:
        raise PatchError(f"Cannot move {path} to {to.name}: {error.strerror}.") from error


def _folders_deepest_first(disk: Disk, path: Path) -> Iterator[Path]:
    with suppress(OSError):
        for name in _entries(disk, path):
            yield from _folders_deepest_first(disk, path / name)
        yield path


def _entries(disk: Disk, path: Path) -> list[str]:
    descriptor = os.open(".", os.O_RDONLY, dir_fd=disk.folder_of(path / "child"))
    try:
        return [entry.name for entry in os.scandir(descriptor)]
    finally:
        os.close(descriptor)
