"""Work out all that a patch would do, without writing."""

import errno
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path

import attrs
import trio

from nurseries import thread_checkpoint

from ..protocol.changes import FileChange
from ..protocol.text import well_formed
from ..safety.permissions import Permissions
from .access import Guard, Resolver, Route
from .disk import MAX_FILE_BYTES, Disk, File
from .errors import PatchError
from .hunks import apply_hunks
from .syntax import Add, Delete, Operation, Update, parse_patch
from .unified import unified_hunks

MAX_OPERATIONS = 5_000
MAX_PLAN_BYTES = 64 * 2**20


@attrs.frozen
class Edit:
    """None stands for no file."""

    before: File | None
    after: File | None


@attrs.frozen
class Plan:
    changes: tuple[FileChange, ...]
    """One for each operation, with real absolute paths."""
    refusals: tuple[str, ...]
    """Why the permissions forbid it. `apply_plan` leaves that decision to its caller."""
    summary: str
    """A line for each operation: A, M or D, and the path as the patch gives it."""
    edits: Mapping[Path, Edit] = attrs.field(repr=False)
    """The net effect, by real path."""
    routes: tuple[Route, ...] = attrs.field(repr=False)
    obstacles: tuple[Path, ...] = attrs.field(default=(), repr=False)
    """Files and folders that the edits remove, and whose names the other kind needs."""
    emptied: tuple[Path, ...] = attrs.field(default=(), repr=False)
    """Folders to remove if the edits leave them empty, deepest first."""


async def plan_patch(text: str, cwd: Path, permissions: Permissions) -> Plan:
    """Parse a patch and match it against the files, in a thread that a cancellation abandons.

    Raises:
        PatchError: It is malformed, does not fit the files, or names one that may not be read.
    """
    return await trio.to_thread.run_sync(_plan, text, cwd, permissions, abandon_on_cancel=True)


def _plan(text: str, cwd: Path, permissions: Permissions) -> Plan:
    operations = parse_patch(text)
    if len(operations) > MAX_OPERATIONS:
        raise PatchError(f"The patch names over {MAX_OPERATIONS:,} files. Split it up.")
    with Disk() as disk:
        return _Planner(cwd.absolute(), Guard(permissions), disk).plan(operations)


class _Planner:
    """Each operation sees the files as the earlier ones leave them."""

    def __init__(self, cwd: Path, guard: Guard, disk: Disk) -> None:
        self._cwd = cwd
        self._guard = guard
        self._disk = disk
        self._resolver = Resolver()
        self._routes: dict[str, Route] = {}
        self._before: dict[Path, File | None] = {}
        self._after: dict[Path, File | None] = {}
        self._bytes_read = 0

    def plan(self, operations: list[Operation]) -> Plan:
        changes, summary = [], []
        for operation in operations:
            thread_checkpoint()
            match operation:
                case Add(path):
                    changes.append(self._add(operation))
                    summary.append(f"A {path}\n")
                case Delete(path):
                    changes.append(self._delete(operation))
                    summary.append(f"D {path}\n")
                case Update(path, move_to):
                    changes.append(self._update(operation))
                    summary.append(f"M {move_to or path}\n")
        routes = tuple(self._routes.values())
        refusals = dict.fromkeys(filter(None, map(self._guard.why_not_write, routes)))
        edits = {
            path: Edit(self._before[path], after)
            for path, after in self._after.items()
            if after != self._before[path]
        }
        _check_no_file_is_a_folder(edits)
        return Plan(tuple(changes), tuple(refusals), "".join(summary), edits, routes)

    def _add(self, add: Add) -> FileChange:
        file = File(add.text.encode())
        return FileChange(self._create(add.path, file), "add", display_diff(b"", file.data))

    def _delete(self, delete: Delete) -> FileChange:
        path = self._route(delete.path).entry
        file = self._existing(delete.path, path)
        self._after[path] = None
        return FileChange(well_formed(str(path)), "delete", display_diff(file.data, b""))

    def _update(self, update: Update) -> FileChange:
        route = self._route(update.path)
        link_is_gone = route.entry in self._after
        path = route.entry if link_is_gone else route.target
        old = self._existing(update.path, path)
        if old.is_link:
            raise PatchError(f"Cannot update {update.path}: it is a loop of links.")
        new = File(apply_hunks(update, old.data, thread_checkpoint), old.mode)
        moved_to = None
        if update.move_to is None or self._route(update.move_to).entry == route.entry:
            self._put(update.path, path, new)
        elif path != route.entry:
            raise PatchError(f"Cannot move {update.path}: it is a link. Move it with a command.")
        else:
            moved_to = self._create(update.move_to, new)
            self._after[path] = None
        return FileChange(
            well_formed(str(path)), "update", display_diff(old.data, new.data), moved_to
        )

    def _create(self, name: str, file: File) -> str:
        path = self._route(name).entry
        if self._current(name, path) is not None:
            raise PatchError(
                f"Cannot create {name}: it already exists. "
                "Update it, or delete it earlier in the same patch."
            )
        self._put(name, path, file)
        return well_formed(str(path))

    def _put(self, name: str, path: Path, file: File) -> None:
        if len(file.data) > MAX_FILE_BYTES:
            raise PatchError(f"{name} would be over the limit of {MAX_FILE_BYTES:,} bytes.")
        self._after[path] = file

    def _existing(self, name: str, path: Path) -> File:
        if (file := self._current(name, path)) is None:
            raise PatchError(f"Cannot patch {name}: there is no file at {path}.")
        return file

    def _current(self, name: str, path: Path) -> File | None:
        if path not in self._before:
            try:
                self._before[path] = self._disk.read(path, self._disk.status(path))
            except OSError as error:
                why = "a part of it is a file" if error.errno == errno.ENOTDIR else error.strerror
                raise PatchError(f"Cannot patch {name}: {why}.") from error
        file = self._after.get(path, self._before[path])
        self._bytes_read += len(file.data) if file else 0
        if self._bytes_read > MAX_PLAN_BYTES:
            raise PatchError(f"The patch's files are over {MAX_PLAN_BYTES:,} bytes. Split it up.")
        return file

    def _route(self, name: str) -> Route:
        if name not in self._routes:
            if "\0" in str(self._cwd):
                raise PatchError("The folder's name cannot hold a NUL byte.")
            route = self._resolver.route(self._cwd / name)
            if refusal := self._guard.why_not_read(route):
                raise PatchError(refusal)
            self._routes[name] = route
        return self._routes[name]


def _check_no_file_is_a_folder(edits: Mapping[Path, Edit]) -> None:
    added = sorted(f"{path}/" for path, edit in edits.items() if edit.before is None)
    for first, second in pairwise(added):
        if second.startswith(first):
            raise PatchError(f"The patch makes {first[:-1]} both a file and a folder.")


def display_diff(before: bytes, after: bytes) -> str:
    if b"\0" in before:
        return "" if before == after else "Binary file\n"
    return unified_hunks(before, after).decode(errors="replace")
