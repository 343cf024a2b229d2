"""A few connections to PostgreSQL, shared by any number of sessions.

psycopg's async API needs asyncio, so each job runs in a thread. The pool is our own because
its connections stand for its process, and so must be open for just as long as a thread is.
"""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psycopg
import psycopg.conninfo
import trio

from ..protocol.errors import StoreError
from . import postgres_sql as sql

Connection = psycopg.Connection[tuple[Any, ...]]

_LONGEST_MILLISECONDS = 2**31 - 1
_NOTICE_A_DEAD_SERVER = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 20_000,
}


class Pool:
    """Each connection holds an advisory lock on `owner`, by which others see that we live."""

    def __init__(self, conninfo: str, size: int, timeout: float) -> None:
        try:
            given = psycopg.conninfo.conninfo_to_dict(conninfo)
        except psycopg.Error:  # whose message may quote a password
            raise ValueError(
                "This is no PostgreSQL connection string. One looks like "
                "'postgresql://user@host/database'."
            ) from None
        self.owner = secrets.randbits(63)
        self._parameters: dict[str, Any] = {
            "fallback_application_name": "trio-agent",
            **_NOTICE_A_DEAD_SERVER,
            **given,
            "client_encoding": "utf8",
        }
        self._timeout = timeout
        self._limiter = trio.CapacityLimiter(size)
        self._guard = threading.Lock()
        self._idle: list[Connection] = []
        self._users: set[object] = set()
        self._unreleased: dict[int, str] = {}

    async def run[T](self, job: Callable[[Connection], T]) -> T:
        """A job may run twice, and may finish after this was cancelled."""
        try:
            with trio.move_on_after(self._timeout):
                return await trio.to_thread.run_sync(
                    self._run, job, abandon_on_cancel=True, limiter=self._limiter
                )
        except psycopg.Error as error:
            raise StoreError(f"PostgreSQL failed: {' '.join(str(error).split())}") from error
        raise StoreError(f"PostgreSQL has not answered in {self._timeout:g} s.")

    def hold(self, user: object) -> None:
        """Keep the connections open, and with them our claims."""
        with self._guard:
            self._users.add(user)

    def let_go(self, user: object) -> None:
        with self._guard:
            self._users.discard(user)
            while self._idle and not self._users:
                self._idle.pop().close()

    def release_soon(self, thread_id: str, writer: int) -> None:
        """Give up a claim with the next job that reaches the database."""
        with self._guard:
            self._unreleased[writer] = thread_id

    def _run[T](self, job: Callable[[Connection], T]) -> T:
        self.hold(user := object())
        try:
            while (connection := self._take_idle()) is not None:
                try:
                    return self._use(connection, job)
                except psycopg.Error:
                    if not connection.closed:  # or else it is from before a restart
                        raise
            return self._use(self._connect(), job)
        finally:
            self.let_go(user)

    def _take_idle(self) -> Connection | None:
        with self._guard:
            return self._idle.pop() if self._idle else None

    def _use[T](self, connection: Connection, job: Callable[[Connection], T]) -> T:
        try:
            self._send_releases(connection)
            return job(connection)
        finally:
            with suppress(psycopg.Error):  # those that came up meanwhile
                self._send_releases(connection)
            if not connection.closed:
                with self._guard:
                    self._idle.append(connection)

    def _send_releases(self, connection: Connection) -> None:
        while claim := self._take_unreleased():
            writer, thread_id = claim
            try:
                connection.execute(sql.RELEASE, {"id": thread_id, "writer": writer})
            except psycopg.Error:
                self.release_soon(thread_id, writer)
                raise

    def _take_unreleased(self) -> tuple[int, str] | None:
        with self._guard:
            return self._unreleased.popitem() if self._unreleased else None

    def _connect(self) -> Connection:
        connection = psycopg.connect(autocommit=True, **self._parameters)
        try:
            limit = str(round(min(max(self._timeout * 1000, 1), _LONGEST_MILLISECONDS)))
            connection.execute(sql.GREET, {"owner": self.owner, "milliseconds": limit})
            if connection.execute(sql.HAS_TABLES).fetchone() != (True,):
                with connection.transaction():
                    connection.execute(sql.CREATE_TABLES)
        except BaseException:
            connection.close()
            raise
        return connection
