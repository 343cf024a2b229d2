"""Empty folders to mount on, so that a command cannot create a protected path that is missing.

Removing one would undo the mount in every sandbox that uses it, so each user holds a shared lock
and the last one removes it. That holds across processes, and clears up after one that was killed.
"""

import errno
import fcntl
import os
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

import trio

from .errors import unavailable

_MARK = stat.S_IFDIR | 0o1700  # A mode that tells a placeholder from a folder of the user's.
_ATTEMPTS = 200
_PAUSE = 0.005


async def hold_place(path: Path, cleanup: ExitStack) -> None:
    """Keep something at `path` until `cleanup` exits, unless no command could create it either."""
    try:
        for _ in range(_ATTEMPTS):
            # Both errors mean that the last user is removing it just now.
            with suppress(BlockingIOError, _Removed):
                return _hold(path, cleanup)
            await trio.sleep(_PAUSE)
        problem = "another process keeps it locked"
    except OSError as error:
        if _beyond_commands(path, error):
            return None
        problem = error.strerror or str(error)
    raise unavailable(f"{path} cannot be protected ({problem})", "Create that folder")


class _Removed(Exception):
    pass


def _hold(path: Path, cleanup: ExitStack) -> None:
    with suppress(FileExistsError):
        path.mkdir(stat.S_IMODE(_MARK))
    with ExitStack() as held:
        try:
            if path.lstat().st_mode & ~stat.S_ISGID != _MARK:
                return
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except FileNotFoundError:
            raise _Removed from None
        held.callback(os.close, fd)
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        if not _still_at(path, fd):
            raise _Removed
        held.callback(_remove_if_unused, path, fd)
        cleanup.push(held.pop_all())


def _remove_if_unused(path: Path, fd: int) -> None:
    with suppress(OSError):  # Still in use, or somebody has put something in it.
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _still_at(path, fd):
            path.rmdir()


def _still_at(path: Path, fd: int) -> bool:
    try:
        return os.path.samestat(path.lstat(), os.fstat(fd))
    except FileNotFoundError:
        return False


def _beyond_commands(path: Path, error: OSError) -> bool:
    if error.errno == errno.EACCES:  # A command can change the mode of a folder that we own.
        owner = next(parent for parent in path.parents if os.path.lexists(parent)).lstat().st_uid
        return owner != os.geteuid()
    return error.errno in (errno.EROFS, errno.ENOTDIR, errno.ENOENT, errno.ELOOP)
