"""Find the user's repository, and copy the little that is needed of it."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from weakref import WeakValueDictionary

import attrs

from ..protocol.paths import is_file
from ..safety.permissions import Permissions, pointed_at, real_path
from .disk import fingerprint

MAX_INDEX_BYTES = 256 * 2**20


class GitMissing(Exception):
    """There is a repository, but no `git` that is safe to run."""


@attrs.frozen
class Copy:
    data: bytes = attrs.field(repr=False)
    modified_ns: int
    """Git rereads the files that are as new as its index, so a copy must keep the time."""


_HELD = WeakValueDictionary[object, Copy]()
"""So that the sessions in one repository hold one copy of its index, which can be large."""


@attrs.frozen
class Repository:
    program: str
    top: Path
    shared_folder: Path
    """Holds the objects and the config. A linked worktree shares it with the main one."""
    files: Mapping[str, Copy]
    """The index and the excludes, by their names in a git folder."""
    hash_name: str = "sha1"
    user_excludes: str | None = None


def find_repository(root: Path, permissions: Permissions) -> Repository | None:
    """Git's own search is not used: it would take a workspace laid out as a bare repository."""
    for top in (root, *root.parents):
        if top != root and top in permissions.temp_folders:  # any command can write there
            break
        folder = pointed_at(top / ".git", "gitdir:") or top / ".git"
        if is_file(folder / "HEAD"):
            if (program := _find_git(permissions)) is None:
                raise GitMissing
            shared = pointed_at(folder / "commondir") or folder
            files = copy_index(folder) | _copies({"info/exclude": shared / "info/exclude"})
            return Repository(program, top, shared, files)
    return None


def copy_index(folder: Path) -> dict[str, Copy]:
    return _copies({path.name: path for path in (folder / "index", *folder.glob("sharedindex.*"))})


def _copies(paths: Mapping[str, Path]) -> dict[str, Copy]:
    copies = {}
    for name, path in paths.items():
        if is_file(path):
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                if status.st_size > MAX_INDEX_BYTES:
                    raise OSError(f"{path} is over {MAX_INDEX_BYTES:,} bytes")
                key = status.st_dev, status.st_ctime_ns, fingerprint(status)
                if (copy := _HELD.get(key)) is None:
                    copy = _HELD[key] = Copy(file.read(status.st_size), status.st_mtime_ns)
                copies[name] = copy
    return copies


def _find_git(permissions: Permissions) -> str | None:
    """Pass over a `git` that a sandboxed command could have put there, as in a virtualenv."""
    for folder in os.get_exec_path():
        if folder.startswith("/") and (found := shutil.which("git", path=folder)):
            places = {real_path(place) for place in (Path(found), *Path(found).parents)}
            unconfined = permissions.mode == "danger-full-access"
            if unconfined or all(map(permissions.why_not_write, places)):
                return str(real_path(found))
    return None
