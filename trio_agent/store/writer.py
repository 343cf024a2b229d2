"""Writes a session's records in the background, in order, for as long as it takes."""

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


class _Alarm:
    """It can be set, or brought forward, without waking the task that waits for it."""

    def __init__(self) -> None:
        self._scope = trio.CancelScope()

    def set(self, seconds: float) -> None:
        if (due := trio.current_time() + seconds) < self._scope.deadline:
            self._scope.deadline = due

    async def wait(self) -> None:
        with self._scope:
            await trio.lowlevel.ParkingLot().park()
        self._scope = trio.CancelScope()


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
        self._hurry_follows = False
        self._alarm = _Alarm()
        self._idle = trio.lowlevel.ParkingLot()
        self._backing_off = trio.lowlevel.ParkingLot()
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
        if not self._hurry_follows:
            self._alarm.set(BATCH_SECONDS)

    def expect_a_hurry(self) -> None:
        """Until it comes, records start no batch of their own."""
        self._hurry_follows = True

    def hurry(self) -> int:
        """Have all records so far written at once. Return what `written` will then be."""
        self._wanted, self._hurry_follows = self.added, False
        if self._backlog:
            self._idle.unpark()
            self._backing_off.unpark()
        return self._wanted

    def problem_before(self, count: int) -> str | None:
        """Why some of the first `count` records are still unwritten, if they are."""
        return self.problem if self.written < count else None

    async def flush(self) -> None:
        """Wait until all records so far are written, or a fresh attempt fails.

        The caller sets the time limit. With nothing to write, this is not a checkpoint.
        """
        wanted, attempts_before = self.added, self._attempts
        while self.written < wanted and self._failed_attempt <= attempts_before:
            self.hurry()
            await self._news.park()

    def sync_soon(self) -> None:
        self._syncs_wanted += 1
        self._alarm.set(SYNC_DELAY_SECONDS)

    async def settle(self) -> None:
        """Wait until everything is written and synced. The caller sets the time limit."""
        await self.flush()
        while self._backlog or self._syncs_done < self._syncs_wanted:
            self._alarm.set(0)
            await self._news.park()

    @trio.lowlevel.enable_ki_protection
    async def write_forever(self) -> None:
        backoff = FIRST_RETRY_SECONDS
        while True:
            while self._wanted <= self.written:
                await self._idle.park()
            batch = tuple(self._backlog)
            self._attempts += 1
            try:
                await self._log.append(batch)
            except Exception as error:
                self._failed_attempt, self._last_error = self._attempts, error
                self._news.unpark_all()
                with trio.move_on_after(backoff):
                    await self._backing_off.park()
                backoff = min(backoff * 2, MAX_RETRY_SECONDS)
                continue
            del self._backlog[: len(batch)]
            self.written += len(batch)
            if self._last_error is not None:
                self._last_error, backoff = None, FIRST_RETRY_SECONDS
                self.sync_soon()  # the turns in the backlog missed theirs
            self._news.unpark_all()

    @trio.lowlevel.enable_ki_protection
    async def keep_time_forever(self) -> None:
        """Starts each batch, and syncs. It is a task apart, so no interrupt waits for a sync."""
        while True:
            await self._alarm.wait()
            if self._backlog:
                self._wanted = self.added
                self._idle.unpark()
            if self._syncs_done < (wanted := self._syncs_wanted):
                await self.flush()
                try:
                    await self._log.sync()
                except Exception as error:
                    self._warn(f"The thread is stored, but not synced to disk: {explain(error)}")
                self._syncs_done = wanted
                self._news.unpark_all()
