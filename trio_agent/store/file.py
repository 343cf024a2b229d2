"""Threads as append-only files."""

import fcntl
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, TypeVar

import trio

from nurseries import QuickCalls

from ..protocol.errors import StoreError, ThreadNotFound
from ..protocol.events import TerminalEvent
from ..protocol.records import Record
from . import jsonl
from .base import ThreadLog, busy_error, check_thread_id, read_all
from .catalog import ThreadInfo, archived_error, clean_name, page
from .listing import SUFFIX, describe, list_folder
from .names import write_name

T = TypeVar("T")

BYTES_PER_SLICE = 32 * 2**10
SYNCS_AT_ONCE = 4
_SYNCING = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("syncing", default=None)


def home_folder() -> Path:
    """`$TRIO_AGENT_HOME`, by default `~/.trio-agent`."""
    name = os.environ.get("TRIO_AGENT_HOME") or "~/.trio-agent"
    try:
        return Path(name).expanduser()
    except RuntimeError as error:
        raise StoreError(f"There is no home folder for {name}. Set TRIO_AGENT_HOME.") from error


class FileStore:
    """Keeps each thread in `<folder>/<id>.jsonl`, readable by the owner alone.

    The default folder is `threads` in `$TRIO_AGENT_HOME`. A turn's records reach the operating
    system before its terminal event, and the disk right after it. With `sync_first` they
    reach the disk before it, which adds the disk's delay to each interrupt.
    """

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, *, sync_first: bool = False
    ) -> None:
        chosen = home_folder() / "threads" if folder is None else Path(folder).expanduser()
        self.folder = chosen.absolute()
        self._names = self.folder / "names"
        self._writes = QuickCalls()
        self._sync_first = sync_first

    def path(self, thread_id: str, *, archived: bool = False) -> Path:
        check_thread_id(thread_id)
        return self._folder_for(archived) / f"{thread_id}{SUFFIX}"

    async def create(self, thread_id: str) -> ThreadLog:
        async with self._claim(thread_id, create=True) as log:
            await log.write_header()
            return log

    async def resume(self, thread_id: str, take: Callable[[Record], None]) -> ThreadLog:
        async with self._claim(thread_id, create=False) as log:
            await log.continue_from(await self._decode(thread_id, take))
            return log

    async def replay(self, thread_id: str, take: Callable[[Record], None]) -> None:
        await self._decode(thread_id, take)

    async def read(self, thread_id: str) -> list[Record]:
        return await read_all(self, thread_id)

    async def _decode(self, thread_id: str, take: Callable[[Record], None]) -> jsonl.Decoder:
        decoder = jsonl.Decoder(f"{self.path(thread_id).name} under {self.folder}", take)
        at_end = False
        while not (at_end or decoder.mid_line):
            with self._translating(thread_id):
                lines = await _in_thread(lambda: self._read_slice(thread_id, decoder.size))
            at_end = sum(map(len, lines)) < BYTES_PER_SLICE
            for line in lines:
                decoder.feed(line)
        return decoder

    def _read_slice(self, thread_id: str, offset: int) -> list[bytes]:
        """Each slice opens the file anew, so that a cancelled reader has nothing to close."""
        with self._open_wherever(thread_id) as file:
            file.seek(offset)
            return BytesIO(file.read(BYTES_PER_SLICE) + file.readline()).readlines()

    def _open_wherever(self, thread_id: str) -> BinaryIO:
        for archived in (False, True):
            with suppress(FileNotFoundError):
                return self.path(thread_id, archived=archived).open("rb")
        return self.path(thread_id).open("rb")  # it may have been unarchived between the two

    async def archive(self, thread_id: str) -> None:
        with self._translating(thread_id):
            await _in_thread(lambda: self._move(thread_id, archived=True))

    async def unarchive(self, thread_id: str) -> None:
        with self._translating(thread_id):
            await _in_thread(lambda: self._move(thread_id, archived=False))

    async def rename(self, thread_id: str, name: str | None) -> None:
        with self._translating(thread_id):
            await _in_thread(lambda: self._rename(thread_id, clean_name(name)))

    async def delete(self, thread_id: str) -> None:
        with self._translating(thread_id):
            await _in_thread(lambda: self._delete(thread_id))

    async def thread_info(self, thread_id: str) -> ThreadInfo:
        def look() -> ThreadInfo:
            with self._open_wherever(thread_id) as file:
                return describe(Path(file.name), self._names, os.fstat(file.fileno()).st_mtime)

        with self._translating(thread_id):
            return await _in_thread(look)

    async def list(
        self, *, limit: int = 50, offset: int = 0, archived: bool = False, subagents: bool = False
    ) -> list[ThreadInfo]:
        folder, wanted = self._folder_for(archived), page(limit, offset)
        try:
            return await _in_thread(lambda: list_folder(folder, self._names, wanted, subagents))
        except OSError as error:
            raise StoreError(f"Cannot list the threads in {folder}: {error}") from error

    def _folder_for(self, archived: bool) -> Path:
        return self.folder / "archived" if archived else self.folder

    def _rename(self, thread_id: str, name: str | None) -> None:
        with self._open_wherever(thread_id) as file:
            make_private_folder(self._names)
            write_name(self._names / thread_id, name or "")
            if not os.fstat(file.fileno()).st_nlink:  # it was deleted meanwhile
                (self._names / thread_id).unlink(missing_ok=True)

    def _delete(self, thread_id: str) -> None:
        path = self.path(thread_id, archived=not self.path(thread_id).exists())
        with _locked(path, os.O_WRONLY):
            path.unlink()
        (self._names / thread_id).unlink(missing_ok=True)

    def _move(self, thread_id: str, *, archived: bool) -> None:
        source = self.path(thread_id, archived=not archived)
        target = self.path(thread_id, archived=archived)
        if target.exists() and not source.exists():
            return
        with _locked(source, os.O_WRONLY) as descriptor:
            try:
                if os.path.lexists(target):
                    raise StoreError(f"Cannot move {source}: {target} exists. Both were kept.")
                make_private_folder(target.parent)
                source.rename(target)
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child would hold on to it

    @asynccontextmanager
    async def _claim(self, thread_id: str, *, create: bool) -> AsyncIterator["_FileLog"]:
        """Lock a thread's file. It stays open only if the block succeeds."""
        log = _FileLog(self.path(thread_id), self._sync_first, self._writes)

        def open_unless_archived() -> None:
            if self.path(thread_id, archived=True).exists() and not self.path(thread_id).exists():
                raise archived_error(thread_id)
            log.open(create)

        try:
            with self._translating(thread_id):
                await _in_thread(open_unless_archived)
                yield log
        except BaseException:
            log.close()
            raise

    @contextmanager
    def _translating(self, thread_id: str) -> Iterator[None]:
        try:
            yield
        except BlockingIOError as error:
            raise busy_error(thread_id) from error
        except OSError as error:
            if isinstance(error, FileNotFoundError) and str(error.filename).endswith(SUFFIX):
                raise ThreadNotFound(f"There is no thread {thread_id} in {self.folder}.") from error
            raise StoreError(f"Cannot use {self.folder} for threads: {error}") from error


class _FileLog:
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
        with _locked(self._path, flags) as descriptor, self._guard:
            if not self._closed:
                self._descriptor = os.dup(descriptor)

    async def write_header(self) -> None:
        await self._append(lambda: jsonl.header(self._path.stem, time.time()))

    async def continue_from(self, decoded: jsonl.Decoder) -> None:
        """Get ready to append to a file that has been read to its end."""
        self._size, self._torn = decoded.size, decoded.torn
        if not decoded.has_header:
            await self.write_header()
        elif decoded.mid_line and not decoded.torn:
            await self._append(lambda: b"\n")

    async def append(self, records: Sequence[Record]) -> None:
        sync = self._sync_first and any(isinstance(record, TerminalEvent) for record in records)
        await self._append(lambda: jsonl.encode(records), sync)

    async def sync(self) -> None:
        await _in_thread(partial(self._with_descriptor, self._sync), _syncing())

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

    async def _append(self, encode: Callable[[], bytes], sync: bool = False) -> None:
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

        run = _in_thread if sync else self._writes.run
        await run(partial(self._with_descriptor, write))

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
def _locked(path: Path, flags: int) -> Iterator[int]:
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


async def _in_thread(action: Callable[[], T], limiter: trio.CapacityLimiter | None = None) -> T:
    # A limiter of its own: the default one may be full of the host program's work.
    return await trio.to_thread.run_sync(
        action, abandon_on_cancel=True, limiter=limiter or trio.CapacityLimiter(1)
    )
