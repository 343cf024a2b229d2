"""What files hold at one moment."""

import errno
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs
import trio

from nurseries import thread_checkpoint

from ..protocol.errors import DiffUnavailable
from ..safety.permissions import Permissions
from .access import Guard, Resolver
from .disk import MAX_FILE_BYTES, Disk, File, NotAFile, fingerprint

MAX_SNAPSHOT_FILES = 20_000
MAX_SNAPSHOT_BYTES = 64 * 2**20


@attrs.frozen
class Unread:
    """A file whose content is not to be had. That matters only if it changes."""

    why: str = attrs.field(eq=False)
    fingerprint: tuple[int, ...] = ()


State = File | Unread | None


async def take_snapshot(
    top: Path,
    names: Iterable[str],
    permissions: Permissions,
    earlier: Mapping[str, State] | None = None,
) -> dict[str, State]:
    """Read files below `top`, and leave out those that `permissions` hides.

    What was read for `earlier` has room again, and what was not is passed over again. Otherwise a
    file that had not changed could be read on one side only.
    """
    names = sorted(names)
    if len(names) > MAX_SNAPSHOT_FILES:
        raise DiffUnavailable(f"Over {MAX_SNAPSHOT_FILES:,} files are changed or untracked.")
    return await trio.to_thread.run_sync(_snapshot, top, names, permissions, earlier or {})


def _snapshot(
    top: Path, names: list[str], permissions: Permissions, earlier: Mapping[str, State]
) -> dict[str, State]:
    states: dict[str, State] = {}
    guard, resolver = Guard(permissions), Resolver()
    room = MAX_SNAPSHOT_BYTES + sum(map(_size, earlier.values()))
    with Disk() as disk:
        for name in names:
            thread_checkpoint()
            path = top / name
            if not guard.why_not_read(resolver.route(path)):
                passed_over = isinstance(earlier.get(name), Unread)
                states[name] = _read(disk, path, 0 if passed_over else room)
                room -= _size(states[name])
    return states


def _size(state: State) -> int:
    return len(state.data) if isinstance(state, File) else 0


def _read(disk: Disk, path: Path, room: int) -> State:
    status: os.stat_result | None = None
    try:
        status = disk.status(path)
        if status and room < status.st_size <= MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, f"the changed files are over {MAX_SNAPSHOT_BYTES:,} bytes")
        return disk.read(path, status)
    except NotAFile, NotADirectoryError, FileNotFoundError:
        return None
    except OSError as error:
        return Unread(str(error.strerror), fingerprint(status) if status else ())
