"""Writes a session's records in the background, in order, for as long as it takes."""

from collections.abc import Callable

import trio

from ..protocol.errors import explain
from ..protocol.records import Record
from .base import ThreadLog

BATCH_SECONDS = 0.02
"""How long records that nobody waits for are held. Each write costs a trip to a thread."""
SYNC_DELAY_SECONDS = 0.003
"""So that starting a sync does not hold up the reader of the terminal event."""
FIRST_RETRY_SECONDS = 0.05
MAX_RETRY_SECONDS = 2.0


class StoreWriter:
    """Adding a record never waits. A failed write is repeated until it works."""

    def __init__(self, log: ThreadLog, warn: Callable[[str], None]) -> None:
        self._log = log
        self._warn = warn
        self._backlog: list[Record] = []
        self._added = 0
        self._written = 0
        self._wanted = 0
        self._attempts = 0
        self._failed_attempt = 0
        self._last_error: Exception | None = None
        self._syncs_wanted = 0
        self._syncs_done = 0
        self._settling = False
        self._write_wakeup = trio.lowlevel.ParkingLot()
        self._sync_wakeup = trio.lowlevel.ParkingLot()
        self._news = trio.lowlevel.ParkingLot()

    @property
    def problem(self) -> str | None:
        """Why records are still unwritten, if some are."""
        if not self._backlog:
            return None
        return explain(self._last_error) if self._last_error else "it has not answered in time"

    def add(self, record: Record) -> None:
        self._backlog.append(record)
        self._added += 1
        if len(self._backlog) == 1:
            self._write_wakeup.unpark()

    async def flush(self) -> bool:
        """Wait until all records so far are written (True) or a fresh attempt fails (False).

        The caller sets the time limit. With nothing to write, this is not a checkpoint.
        """
        wanted, attempts_before = self._added, self._attempts
        self._wanted = wanted
        while self._written < wanted:
            if self._failed_attempt > attempts_before:
                return False
            self._write_wakeup.unpark()  # cuts a batch or a backoff short
            await self._news.park()
        return True

    def sync_soon(self) -> None:
        self._syncs_wanted += 1
        self._sync_wakeup.unpark()

    async def settle(self) -> None:
        """Wait until everything is written and synced. The caller sets the time limit."""
        self._settling = True
        self._sync_wakeup.unpark()
        await self.flush()
        while self._backlog or self._syncs_done < self._syncs_wanted:
            await self._news.park()

    @trio.lowlevel.enable_ki_protection
    async def write_forever(self) -> None:
        backoff = FIRST_RETRY_SECONDS
        while True:
            while not self._backlog:
                await self._write_wakeup.park()
            if self._wanted <= self._written:
                with trio.move_on_after(BATCH_SECONDS):
                    await self._write_wakeup.park()
            batch = tuple(self._backlog)
            self._attempts += 1
            try:
                await self._log.append(batch)
            except Exception as error:
                self._failed_attempt, self._last_error = self._attempts, error
                self._news.unpark_all()
                with trio.move_on_after(backoff):
                    await self._write_wakeup.park()
                backoff = min(backoff * 2, MAX_RETRY_SECONDS)
                continue
            del self._backlog[: len(batch)]
            self._written += len(batch)
            if self._last_error is not None:
                self._last_error, backoff = None, FIRST_RETRY_SECONDS
                self.sync_soon()  # the turns in the backlog missed theirs
            self._news.unpark_all()

    @trio.lowlevel.enable_ki_protection
    async def sync_forever(self) -> None:
        """A task apart from the writes, so that the next interrupt never queues behind a sync."""
        while True:
            while self._syncs_done == self._syncs_wanted:
                await self._sync_wakeup.park()
            if not self._settling:
                with trio.move_on_after(SYNC_DELAY_SECONDS):
                    await self._sync_wakeup.park()
            wanted = self._syncs_wanted
            await self.flush()
            try:
                await self._log.sync()
            except Exception as error:
                self._warn(f"The thread is stored, but not synced to disk: {explain(error)}")
            self._syncs_done = wanted
            self._news.unpark_all()
