"""Writes a session's records in the background, in order, for as long as it takes."""

import math
from collections.abc import Callable

import trio

from ..protocol.errors import explain
from ..protocol.records import Record
from .base import ThreadLog

BATCH_SECONDS = 0.02
"""How long records that nobody waits for are held. Each write costs a trip to a thread."""
SYNC_DELAY_SECONDS = 0.004
"""So that starting a sync does not hold up the reader of the terminal event."""
FIRST_RETRY_SECONDS = 0.05
MAX_RETRY_SECONDS = 2.0


class _Sleeper:
    """Sleeps until it is woken, or until an alarm, which can be set without waking it."""

    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()
        self._scope: trio.CancelScope | None = None

    def wake(self) -> None:
        self._lot.unpark()

    def wake_in(self, seconds: float) -> None:
        if self._scope is not None and self._scope.deadline == math.inf:
            self._scope.relative_deadline = seconds

    async def sleep(self, seconds: float = math.inf) -> None:
        with trio.CancelScope(relative_deadline=seconds) as self._scope:
            await self._lot.park()
        self._scope = None


class StoreWriter:
    """Adding a record never waits. A failed write is repeated until it works."""

    def __init__(self, log: ThreadLog, warn: Callable[[str], None]) -> None:
        self._log = log
        self._warn = warn
        self._backlog: list[Record] = []
        self.added = 0
        self.written = 0
        self._wanted = 0
        self._attempts = 0
        self._failed_attempt = 0
        self._last_error: Exception | None = None
        self._syncs_wanted = 0
        self._syncs_done = 0
        self._write_wakeup = _Sleeper()
        self._sync_wakeup = _Sleeper()
        self._news = trio.lowlevel.ParkingLot()

    @property
    def problem(self) -> str | None:
        """Why records are still unwritten, if some are."""
        if not self._backlog:
            return None
        return explain(self._last_error) if self._last_error else "it has not answered in time"

    def add(self, record: Record) -> None:
        self._backlog.append(record)
        self.added += 1
        if len(self._backlog) == 1:
            self._write_wakeup.wake_in(BATCH_SECONDS)

    async def flush(self) -> bool:
        """Wait until all records so far are written (True) or a fresh attempt fails (False).

        The caller sets the time limit. With nothing to write, this is not a checkpoint.
        """
        wanted, attempts_before = self.added, self._attempts
        self._wanted = wanted
        while self.written < wanted:
            if self._failed_attempt > attempts_before:
                return False
            self._write_wakeup.wake()  # cuts a batch or a backoff short
            await self._news.park()
        return True

    def sync_soon(self) -> None:
        self._syncs_wanted += 1
        self._sync_wakeup.wake_in(SYNC_DELAY_SECONDS)

    async def settle(self) -> None:
        """Wait until everything is written and synced. The caller sets the time limit."""
        await self.flush()
        while self._backlog or self._syncs_done < self._syncs_wanted:
            self._sync_wakeup.wake()
            await self._news.park()

    @trio.lowlevel.enable_ki_protection
    async def write_forever(self) -> None:
        backoff = FIRST_RETRY_SECONDS
        while True:
            if self._wanted <= self.written:
                await self._write_wakeup.sleep(BATCH_SECONDS if self._backlog else math.inf)
            if not self._backlog:
                continue
            batch = tuple(self._backlog)
            self._attempts += 1
            try:
                await self._log.append(batch)
            except Exception as error:
                self._failed_attempt, self._last_error = self._attempts, error
                self._news.unpark_all()
                await self._write_wakeup.sleep(backoff)
                backoff = min(backoff * 2, MAX_RETRY_SECONDS)
                continue
            del self._backlog[: len(batch)]
            self.written += len(batch)
            if self._last_error is not None:
                self._last_error, backoff = None, FIRST_RETRY_SECONDS
                self.sync_soon()  # the turns in the backlog missed theirs
            self._news.unpark_all()

    @trio.lowlevel.enable_ki_protection
    async def sync_forever(self) -> None:
        """A task apart from the writes, so that the next interrupt never queues behind a sync."""
        while True:
            if self._syncs_done == self._syncs_wanted:
                await self._sync_wakeup.sleep()
            if self._syncs_done == self._syncs_wanted:
                continue
            wanted = self._syncs_wanted
            await self.flush()
            try:
                await self._log.sync()
            except Exception as error:
                self._warn(f"The thread is stored, but not synced to disk: {explain(error)}")
            self._syncs_done = wanted
            self._news.unpark_all()
