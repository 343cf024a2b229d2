"""Threads as append-only files."""

import fcntl
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from time import monotonic
from typing import BinaryIO

import trio

from nurseries import QuickCalls

from ..protocol.errors import StoreError, ThreadNotFound
from ..protocol.events import TurnStarted
from ..protocol.paths import exists
from ..protocol.records import Record
from . import jsonl
from .base import ThreadLog, busy_error, check_thread_id, read_all
from .catalog import ThreadInfo, archived_error, clean_name, page
from .file_log import FileLog, in_thread, locked, make_private_folder
from .listing import SUFFIX, describe, list_folder
from .names import write_name
from .tail import latest_turn_in

BYTES_PER_SLICE = 64 * 2**10
SECONDS_PER_PASS = 0.0003
"""Another session's interrupt takes some ten passes of the scheduler, and waits in each."""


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
                lines = await in_thread(lambda: self._read_slice(thread_id, decoder.size))
            at_end = sum(map(len, lines)) < BYTES_PER_SLICE
            began = monotonic()
            for line in lines:
                decoder.feed(line)
                if monotonic() > began + SECONDS_PER_PASS:
                    await trio.lowlevel.checkpoint()
                    began = monotonic()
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
            await in_thread(lambda: self._move(thread_id, archived=True))

    async def unarchive(self, thread_id: str) -> None:
        with self._translating(thread_id):
            await in_thread(lambda: self._move(thread_id, archived=False))

    async def rename(self, thread_id: str, name: str | None) -> None:
        with self._translating(thread_id):
            await in_thread(lambda: self._rename(thread_id, clean_name(name)))

    async def delete(self, thread_id: str) -> None:
        with self._translating(thread_id):
            await in_thread(lambda: self._delete(thread_id))

    async def thread_info(self, thread_id: str) -> ThreadInfo:
        def look() -> ThreadInfo:
            with self._open_wherever(thread_id) as file:
                return describe(Path(file.name), self._names, os.fstat(file.fileno()).st_mtime)

        with self._translating(thread_id):
            return await in_thread(look)

    async def latest_turn(self, thread_id: str) -> TurnStarted | None:
        def look() -> TurnStarted | None:
            with self._open_wherever(thread_id) as file:
                return latest_turn_in(file)

        with self._translating(thread_id):
            return await in_thread(look)

    async def list(
        self, *, limit: int = 50, offset: int = 0, archived: bool = False, subagents: bool = False
    ) -> list[ThreadInfo]:
        folder, wanted = self._folder_for(archived), page(limit, offset)
        try:
            return await in_thread(lambda: list_folder(folder, self._names, wanted, subagents))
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
        path = self.path(thread_id, archived=not exists(self.path(thread_id)))
        with locked(path, os.O_WRONLY):
            path.unlink()
        (self._names / thread_id).unlink(missing_ok=True)

    def _move(self, thread_id: str, *, archived: bool) -> None:
        source = self.path(thread_id, archived=not archived)
        target = self.path(thread_id, archived=archived)
        if exists(target) and not exists(source):
            return
        with locked(source, os.O_WRONLY) as descriptor:
            try:
                if os.path.lexists(target):
                    raise StoreError(f"Cannot move {source}: {target} exists. Both were kept.")
                make_private_folder(target.parent)
                source.rename(target)
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child would hold on to it

    @asynccontextmanager
    async def _claim(self, thread_id: str, *, create: bool) -> AsyncIterator[FileLog]:
        """Lock a thread's file. It stays open only if the block succeeds."""
        log = FileLog(self.path(thread_id), self._sync_first, self._writes)

        def open_unless_archived() -> None:
            if not exists(self.path(thread_id)) and exists(self.path(thread_id, archived=True)):
                raise archived_error(thread_id)
            log.open(create)

        try:
            with self._translating(thread_id):
                await in_thread(open_unless_archived)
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
