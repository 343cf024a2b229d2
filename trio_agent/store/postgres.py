"""Threads in PostgreSQL, for processes on any number of machines."""

import secrets
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson
import trio

from ..protocol.codec import record_from_json, to_json
from ..protocol.errors import StoreError, ThreadBusy, ThreadNotFound, ThreadUnreadable
from ..protocol.events import TurnStarted
from ..protocol.items import UserMessage
from ..protocol.records import Record
from . import postgres_sql as sql
from .base import ThreadLog, busy_error, check_thread_id, read_all
from .catalog import SUBAGENT_MARK, ThreadInfo, archived_error, clean_name, page, preview_of
from .jsonl import FORMAT_VERSION, check_format

if TYPE_CHECKING:
    from .postgres_pool import Connection, Pool

RECORDS_PER_STATEMENT = 500
BYTES_PER_SLICE = 256 * 2**10
RELEASE_SECONDS = 1


class _Row(NamedTuple):
    key: int
    format: int
    length: int
    archived: bool
    owner: int | None
    writer: int | None


class PostgresStore:
    """Keeps threads in two tables, which it creates on first use.

    `conninfo` is a libpq URL or keyword string. All sessions share at most `connections`, which
    are open only while a thread is, so there is nothing to close. A call that takes more than
    `timeout` seconds raises `StoreError`.
    """

    def __init__(self, conninfo: str = "", *, connections: int = 8, timeout: float = 30) -> None:
        if connections < 1 or not timeout > 0:
            raise ValueError(
                f"connections and timeout must be positive, not {connections} and {timeout}."
            )
        try:
            from .postgres_pool import Pool
        except ImportError as error:
            raise StoreError(
                "PostgresStore needs psycopg. Install trio-agent with its `postgres` extra."
            ) from error
        self._pool = Pool(conninfo, connections, timeout)
        self._copy = partial(type(self), conninfo, connections=connections, timeout=timeout)

    def __reduce__(self) -> tuple[Callable[[], PostgresStore], tuple[()]]:
        """A copy has connections and claims of its own."""
        return self._copy, ()

    async def create(self, thread_id: str) -> ThreadLog:
        async with self._new_log(thread_id) as log:
            await self._pool.run(log.create)
            return log

    async def resume(self, thread_id: str, take: Callable[[Record], None]) -> ThreadLog:
        async with self._new_log(thread_id) as log:
            await self._replay(thread_id, await self._pool.run(log.claim), take)
            return log

    async def replay(self, thread_id: str, take: Callable[[Record], None]) -> None:
        check_thread_id(thread_id)
        self._pool.hold(reader := object())  # or each slice would connect anew
        try:
            row = await self._pool.run(lambda connection: _find(connection, sql.FIND, thread_id))
            await self._replay(thread_id, row, take)
        finally:
            self._pool.let_go(reader)

    async def read(self, thread_id: str) -> list[Record]:
        return await read_all(self, thread_id)

    async def evict(self, thread_id: str) -> None:
        """Free a thread whose writer is presumed dead. That writer can never append again."""
        await self._change(sql.EVICT, thread_id)

    async def archive(self, thread_id: str) -> None:
        await self._change(sql.ARCHIVE, thread_id, unless_busy=True)

    async def unarchive(self, thread_id: str) -> None:
        await self._change(sql.UNARCHIVE, thread_id)

    async def rename(self, thread_id: str, name: str | None) -> None:
        await self._change(sql.RENAME, thread_id, name=clean_name(name))

    async def delete(self, thread_id: str) -> None:
        await self._change(sql.DELETE, thread_id, unless_busy=True)

    async def thread_info(self, thread_id: str) -> ThreadInfo:
        check_thread_id(thread_id)
        return _info(await self._pool.run(partial(_row_of, sql.DESCRIBE, thread_id)))

    async def list(
        self, *, limit: int = 50, offset: int = 0, archived: bool = False, subagents: bool = False
    ) -> list[ThreadInfo]:
        page(limit, offset)
        wanted = {"limit": limit, "offset": offset, "archived": archived, "subagents": subagents}
        rows = await self._pool.run(
            lambda connection: connection.execute(sql.LIST, wanted).fetchall()
        )
        return [*map(_info, rows)]

    async def _change(
        self, statement: str, thread_id: str, *, unless_busy: bool = False, name: str | None = None
    ) -> None:
        def change(connection: Connection) -> None:
            with connection.transaction():
                row = _find(connection, sql.LOCK, thread_id)
                if unless_busy:
                    _check_free(connection, row, thread_id)
                connection.execute(statement, {"id": thread_id, "name": name})

        check_thread_id(thread_id)
        await self._pool.run(change)

    @asynccontextmanager
    async def _new_log(self, thread_id: str) -> AsyncIterator[_PostgresLog]:
        """It stays open only if the block succeeds."""
        check_thread_id(thread_id)
        await trio.lowlevel.checkpoint_if_cancelled()
        log = _PostgresLog(self._pool, thread_id)
        try:
            yield log
        except BaseException:
            await log.aclose()  # noqa: ASYNC102 - it frees the thread even if cancelled
            raise

    async def _replay(self, thread_id: str, row: _Row, take: Callable[[Record], None]) -> None:
        check_format(row.format, f"Thread {thread_id}")
        position = 0
        while position < row.length:
            found = await self._pool.run(partial(_read_slice, row, position))
            if not found:
                raise ThreadNotFound(f"Thread {thread_id} was deleted while it was being read.")
            for data in found:
                take(_decode(data, position, thread_id))
                position += 1


class _PostgresLog:
    def __init__(self, pool: Pool, thread_id: str) -> None:
        self._pool = pool
        self._id = thread_id
        self._writer = secrets.randbits(63)
        self._claim = {"id": thread_id, "owner": pool.owner, "writer": self._writer}
        self._length = 0
        self._closed = False
        self._claim_in_flight = threading.Lock()
        pool.hold(self)

    def create(self, connection: Connection) -> None:
        values = {**self._claim, "format": FORMAT_VERSION}
        with self._claiming():
            if not connection.execute(sql.CREATE, values).rowcount:
                raise StoreError(f"Thread {self._id} exists already.")

    def claim(self, connection: Connection) -> _Row:
        with self._claiming(), connection.transaction():
            row = _find(connection, sql.LOCK, self._id)
            if row.archived:
                raise archived_error(self._id)
            if row.writer != self._writer:  # or else this is a repeat
                _check_free(connection, row, self._id)
            connection.execute(sql.CLAIM, self._claim)
        self._length = row.length
        return row

    @contextmanager
    def _claiming(self) -> Iterator[None]:
        """A claim goes on when its caller is cancelled, so the release has to wait for it."""
        with self._claim_in_flight:
            self._check_open()
            yield
            if self._closed:  # `aclose` may have tired of waiting
                self._pool.release_soon(self._id, self._writer)

    def _release(self, connection: Connection) -> None:
        with self._claim_in_flight:
            connection.execute(sql.RELEASE, self._claim)

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError(f"Thread {self._id} is closed.")

    async def append(self, records: Sequence[Record]) -> None:
        self._check_open()
        await trio.lowlevel.checkpoint_if_cancelled()
        for first in range(0, len(records), RECORDS_PER_STATEMENT):
            batch = records[first : first + RECORDS_PER_STATEMENT]
            await self._pool.run(partial(self._insert, batch, self._length + first))
        self._length += len(records)

    def _insert(self, records: Sequence[Record], start: int, connection: Connection) -> None:
        message = next((each for each in records if isinstance(each, UserMessage)), None)
        turn = next((each for each in records if isinstance(each, TurnStarted)), None)
        values = {
            **self._claim,
            "start": start,
            "records": [orjson.dumps(to_json(record)) for record in records],
            "is_subagent": start == 0 and records[0].type == SUBAGENT_MARK,
            "preview": orjson.dumps(preview_of(message.text)) if message else None,
            "first_cwd": orjson.dumps(turn.cwd) if turn else None,
        }
        if connection.execute(sql.APPEND, values).rowcount:
            return
        if _find(connection, sql.FIND, self._id).writer != self._writer:
            raise ThreadBusy(f"Thread {self._id} was taken over, so this session cannot write it.")
        raise StoreError(f"PostgreSQL has lost records of thread {self._id} that it had committed.")

    async def sync(self) -> None:
        await trio.lowlevel.checkpoint()  # each append is a commit

    async def aclose(self) -> None:
        if not self._closed:
            self._closed, released = True, False
            try:
                # Shielded, so that a cancelled session can be resumed at once.
                with trio.move_on_after(RELEASE_SECONDS, shield=True), suppress(StoreError):
                    await self._pool.run(self._release)
                    released = True
            finally:
                if not released:
                    self._pool.release_soon(self._id, self._writer)
                self._pool.let_go(self)
        await trio.lowlevel.checkpoint()


def _find(connection: Connection, statement: str, thread_id: str) -> _Row:
    return _Row(*_row_of(statement, thread_id, connection))


def _row_of(statement: str, thread_id: str, connection: Connection) -> Sequence[Any]:
    if (row := connection.execute(statement, [thread_id]).fetchone()) is None:
        raise ThreadNotFound(f"There is no thread {thread_id} in this database.")
    return tuple(row)


def _info(row: Sequence[Any]) -> ThreadInfo:
    thread_id, created, updated, text, cwd, name = row
    return ThreadInfo(thread_id, created, updated, _from_json(text) or "", _from_json(cwd), name)


def _check_free(connection: Connection, row: _Row, thread_id: str) -> None:
    if row.owner is not None and connection.execute(sql.IS_ALIVE, [row.owner]).rowcount:
        raise busy_error(thread_id)


def _read_slice(row: _Row, start: int, connection: Connection) -> list[bytes]:
    stop = min(row.length, start + RECORDS_PER_STATEMENT)
    wanted = {"key": row.key, "start": start, "stop": stop, "bytes": BYTES_PER_SLICE}
    return [data for (data,) in connection.execute(sql.READ, wanted, binary=True)]


def _decode(data: bytes, position: int, thread_id: str) -> Record:
    try:
        return record_from_json(orjson.loads(data))
    except ValueError as error:
        raise ThreadUnreadable(
            f"Position {position} of thread {thread_id} holds no record ({error})."
        ) from error


def _from_json(data: bytes | None) -> str | None:
    return None if data is None else orjson.loads(data)
