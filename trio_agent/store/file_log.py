"""The one writer of a thread's file."""

import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import trio

from nurseries import QuickCalls, giving_way

from ..protocol.errors import StoreError
from ..protocol.events import TerminalEvent
from ..protocol.records import Record
from . import jsonl

QUICK_RECORDS = 1000
"""More than these, as in a fork, take long to encode. An abort's few hundred must not give way."""
SYNCS_AT_ONCE = 4
_SYNCING = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("syncing", default=None)


class FileLog:
    """All file work is done in threads that can be abandoned, since a disk can stall."""

    def __init__(self, path: Path, sync_first: bool, writes: QuickCalls) -> None:
        self._writes = writes
        self._path = path
        self._sync_first = sync_first
        self._guard = threading.Lock()
        self._descriptor: int | None = None
        self._closed = False
        self._users = 0
        self._size = 0
        self._torn = False
        self._name_synced = False

    def open(self, create: bool) -> None:
        if create:
            make_private_folder(self._path.parent)
        flags = os.O_WRONLY | os.O_APPEND | (os.O_CREAT | os.O_EXCL if create else 0)
        with locked(self._path, flags) as descriptor, self._guard:
            if not self._closed:
                self._descriptor = os.dup(descriptor)

    async def write_header(self) -> None:
        await self._writes.run(self._writing(lambda: jsonl.header(self._path.stem, time.time())))

    async def continue_from(self, decoded: jsonl.Decoder) -> None:
        """Get ready to append to a file that has been read to its end."""
        self._size, self._torn = decoded.size, decoded.torn
        if not decoded.has_header:
            await self.write_header()
        elif decoded.mid_line and not decoded.torn:
            await self._writes.run(self._writing(lambda: b"\n"))

    async def append(self, records: Sequence[Record]) -> None:
        sync = self._sync_first and any(isinstance(record, TerminalEvent) for record in records)
        if sync or len(records) > QUICK_RECORDS:
            await in_thread(self._writing(lambda: jsonl.encode(giving_way(records)), sync))
        else:
            await self._writes.run(self._writing(lambda: jsonl.encode(records)))

    async def sync(self) -> None:
        await in_thread(partial(self._with_descriptor, self._sync), _syncing())

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    def close(self) -> None:
        with self._guard:
            self._closed = True
            self._release_if_unused()

    def _release_if_unused(self) -> None:
        """An abandoned thread keeps the lock, and must never meet a reused descriptor."""
        if self._closed and not self._users and self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a forked child would hold on to it
            os.close(self._descriptor)
            self._descriptor = None

    def _writing(self, encode: Callable[[], bytes], sync: bool = False) -> Callable[[], None]:
        def write(descriptor: int) -> None:
            data = encode()  # here, since a backlog can be large
            if self._torn:
                os.ftruncate(descriptor, self._size)
            self._torn = True
            written = 0
            while written < len(data):
                written += os.write(descriptor, data[written:])
            if sync:
                self._sync(descriptor)
            self._size += written
            self._torn = False

        return partial(self._with_descriptor, write)

    def _sync(self, descriptor: int) -> None:
        os.fsync(descriptor)
        if not self._name_synced:
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
            self._name_synced = True

    def _with_descriptor(self, action: Callable[[int], None]) -> None:
        with self._guard:
            if self._closed or (descriptor := self._descriptor) is None:
                raise StoreError(f"{self._path} is closed.")
            self._users += 1
        try:
            action(descriptor)
        finally:
            with self._guard:
                self._users -= 1
                self._release_if_unused()


@contextmanager
def locked(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        path.stat()  # the last holder of the lock may have moved the file
        yield descriptor
    finally:
        os.close(descriptor)


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)  # `parents=True` would ignore the mode
        folder.mkdir(mode=0o700, exist_ok=True)


def _syncing() -> trio.CapacityLimiter:
    """Or a thousand turns that end together would start a thousand threads."""
    if (limiter := _SYNCING.get()) is None:
        _SYNCING.set(limiter := trio.CapacityLimiter(SYNCS_AT_ONCE))
    return limiter


async def in_thread[T](action: Callable[[], T], limiter: trio.CapacityLimiter | None = None) -> T:
    # A limiter of its own: the default one may be full of the host program's work.
    return await trio.to_thread.run_sync(
        action, abandon_on_cancel=True, limiter=limiter or trio.CapacityLimiter(1)
    )
