"""Reach files by their real paths without following a link, so that a swap leads nowhere."""

import errno
import os
import stat
from pathlib import Path
from typing import Self

import attrs

MAX_FILE_BYTES = 8 * 2**20
_MAX_OPEN_FOLDERS = 64
_MAX_DEPTH = 128
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@attrs.frozen
class File:
    data: bytes
    """For a link, its target."""
    mode: int | None = None
    """With the type bits. None for a new file, whose mode the umask decides."""

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode or 0)


class NotAFile(OSError):
    """A folder, FIFO, socket or device."""


def fingerprint(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns


def spare_name() -> str:
    return f".trio-agent-{os.urandom(8).hex()}.tmp"


class Disk:
    """Keeps the descriptors of the folders that it used last, until the block ends."""

    def __init__(self) -> None:
        self._folders: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._folders:
            os.close(self._folders.popitem()[1])

    def folder_of(self, path: Path) -> int:
        """A descriptor of the folder that holds `path`, good until the next call."""
        return self._open(str(path).rpartition("/")[0])

    def _open(self, folder: str) -> int:
        descriptor = self._folders.pop(folder, None)
        if descriptor is None:
            if folder.count("/") > _MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, f"it is over {_MAX_DEPTH} folders deep")
            above, _, name = folder.rpartition("/")
            parent = self._open(above) if folder else None
            descriptor = os.open(name or "/", _FOLDER_FLAGS, dir_fd=parent)
            if len(self._folders) >= _MAX_OPEN_FOLDERS:
                os.close(self._folders.pop(next(iter(self._folders))))
        self._folders[folder] = descriptor
        return descriptor

    def status(self, path: Path) -> os.stat_result | None:
        try:
            return os.stat(path.name or "/", dir_fd=self.folder_of(path), follow_symlinks=False)
        except FileNotFoundError:
            return None

    def read(self, path: Path, status: os.stat_result | None) -> File | None:
        """Read the file or link that `status` found at `path`."""
        if status is None:
            return None
        folder = self.folder_of(path)
        if stat.S_ISLNK(status.st_mode):
            return File(os.readlink(os.fsencode(path.name), dir_fd=folder), status.st_mode)
        _check(status)  # opening a device can have effects
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(path.name, flags, dir_fd=folder)
        try:
            _check(status := os.fstat(descriptor))
            data = b""
            while chunk := os.read(descriptor, status.st_size - len(data)):
                data += chunk
            return File(data, status.st_mode)
        finally:
            os.close(descriptor)


def _check(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a FIFO, socket or device"
        raise NotAFile(errno.EINVAL, f"it is {kind}")
    if status.st_size > MAX_FILE_BYTES:
        raise OSError(errno.EFBIG, f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
