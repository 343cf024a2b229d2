"""Work out how to take back the file changes of some turns, without writing."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Literal

import trio

from nurseries import thread_checkpoint

from ..protocol.changes import FileChange
from ..protocol.errors import DiffUnavailable
from ..protocol.text import well_formed
from ..safety.permissions import Permissions, real_path
from .access import Guard, Route
from .disk import Disk, File
from .errors import PatchError
from .git_format import differs
from .git_reverse import Section, Version, parse_diff
from .obstacles import files_below
from .plan import MAX_PLAN_BYTES, Edit, Plan, display_diff
from .snapshot import State, Unread, take_snapshot

_LETTERS = {"add": "A", "update": "M", "delete": "D"}


async def undo_plan(diffs: Sequence[str], root: Path, permissions: Permissions) -> Plan:
    """Plan to put each file back as it was before the first of `diffs`.

    They are what `DiffTracker.diff` gave for successive turns in `root`, oldest first.

    Raises:
        PatchError: It names each file that is not as a turn left it. Or a diff is damaged.
    """
    root, sections, names = await trio.to_thread.run_sync(
        _parse, diffs, root, abandon_on_cancel=True
    )
    try:
        found = await take_snapshot(root, names, permissions)
    except DiffUnavailable as error:
        raise PatchError(f"Cannot undo the changes. {error}") from error
    return await trio.to_thread.run_sync(
        _plan, sections, found, root, permissions, abandon_on_cancel=True
    )


@contextmanager
def _reading_a_diff() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise PatchError(f"Cannot undo the changes: a diff is damaged ({error}).") from error


def _parse(diffs: Sequence[str], root: Path) -> tuple[Path, list[Section], set[str]]:
    with _reading_a_diff():
        sections = [section for diff in diffs for section in parse_diff(diff)]
    names = {side.name for section in sections for side in (section.old, section.new)}
    return real_path(root), sections, names.union(*map(_folders_above, names))


def _plan(
    sections: list[Section], found: Mapping[str, State], root: Path, permissions: Permissions
) -> Plan:
    rewind = _Rewind(found)
    for section in reversed(sections):
        thread_checkpoint()
        rewind.take_back(section)
    edits = rewind.edits()
    obstacles = rewind.find_obstacles(edits, root)
    if rewind.conflicts:
        listed = "".join(f"\n  {name}: {why}" for name, why in sorted(rewind.conflicts.items()))
        raise PatchError(f"Cannot undo the changes to these files, so none was undone:{listed}")
    paths = {root / name: edit for name, edit in edits.items()}
    refusals = map(Guard(permissions).why_not_write, (Route(path, path, path) for path in paths))
    emptied = {x for name in edits if not edits[name].after for x in _folders_above(name)}
    return Plan(
        changes=tuple(_change(path, edit) for path, edit in paths.items()),
        refusals=tuple(dict.fromkeys(filter(None, refusals))),
        summary=well_formed("".join(f"{_LETTERS[_kind(edits[x])]} {x}\n" for x in edits)),
        edits=paths,
        routes=(),  # no link was followed
        obstacles=tuple(root / name for name in sorted(obstacles)),
        emptied=tuple(root / name for name in sorted(emptied, reverse=True)),
    )


class _Rewind:
    """The files as they were at ever earlier moments."""

    def __init__(self, found: Mapping[str, State]) -> None:
        self._found = found
        self._files: dict[str, File | None] = {}
        self._unknown: set[str] = set()
        """Names that a conflict has made it impossible to judge any further."""
        self._growth = 0
        self.conflicts: dict[str, str] = {}

    def take_back(self, section: Section) -> None:
        old, new = section.old, section.new
        left = [new] if old.name == new.name else [new, Version(old.name, None, "0" * 40)]
        fits = [self._check(version) for version in left]
        if not all(fits):
            self._unknown |= {old.name, new.name}
            return
        file = self._files[new.name]
        with _reading_a_diff():
            earlier = section.reverse(file)
        self._files[new.name] = None
        self._files[old.name] = earlier
        self._growth += len(_data(earlier)) - len(_data(file))
        if self._growth > MAX_PLAN_BYTES:
            raise PatchError(f"The files to put back are over {MAX_PLAN_BYTES:,} bytes.")

    def _check(self, version: Version) -> bool:
        name = version.name
        if name in self._unknown:
            return False
        state = self._found.get(name, Unread("the permissions hide it"))
        if isinstance(state, Unread):
            self.conflicts[name] = f"cannot be read: {state.why}"
        elif not version.is_(self._files.setdefault(name, state)):
            self.conflicts[name] = "changed since the turn left it"
        return name not in self.conflicts

    def edits(self) -> dict[str, Edit]:
        edits = {
            name: Edit(now, self._files[name])
            for name in sorted(self._files)
            if not isinstance(now := self._found[name], Unread)
        }
        return {name: edit for name, edit in edits.items() if differs(edit)}

    def find_obstacles(self, edits: Mapping[str, Edit], root: Path) -> set[str]:
        """Files that stand where a folder was, and folders that stand where a file was."""
        obstacles = set()
        with Disk() as disk:
            for name in (x for x in edits if edits[x].after and not edits[x].before):
                for above in _folders_above(name):
                    if self._files.get(above, self._found.get(above)):
                        self.conflicts[name] = f"{above} is no longer a folder"
                    elif self._found.get(above):
                        obstacles.add(above)
                if (inside := files_below(disk, root / name)) is not None:
                    obstacles.add(name)
                    if any(f"{name}/{x}" not in edits for x in inside):
                        self.conflicts[name] = "is now a folder with other files in it"
        return obstacles


def _folders_above(name: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(name).parents[:-1]]


def _data(file: File | None) -> bytes:
    return file.data if file else b""


def _kind(edit: Edit) -> Literal["add", "update", "delete"]:
    if edit.before and edit.after:
        return "update"
    return "add" if edit.after else "delete"


def _change(path: Path, edit: Edit) -> FileChange:
    diff = display_diff(_data(edit.before), _data(edit.after))
    return FileChange(well_formed(str(path)), _kind(edit), diff)
