"""PostgresStore under rivals, restarts and lost replies."""

import math
import pickle
import subprocess
import sys
import tempfile
from contextlib import aclosing, suppress
from functools import partial

import psycopg
import pytest
import trio
from helpers import eventually, open_in_memory, outline

from trio_agent import StoreError, ThreadBusy, ThreadUnreadable, UserMessage, load_history
from trio_agent.store import PostgresStore
from trio_agent.testing import ScriptedModel

READY = b"Z\0\0\0\5I"
"""The server's word that a transaction is over."""


def user(text):
    return UserMessage(id="u", text=text)


def ignore(record):
    pass


def name_in(conninfo):
    return conninfo.rpartition("=")[2]


def count_connections(postgres, conninfo):
    query = f"SELECT count(*) FROM pg_stat_activity WHERE application_name = '{name_in(conninfo)}'"
    return postgres.execute(query)[0][0]


async def resume_once_free(store, thread_id):
    with trio.fail_after(20):
        while True:
            with suppress(ThreadBusy):
                return await store.resume(thread_id, ignore)


async def test_of_many_rivals_one_becomes_the_writer(conninfo):
    async def claim(open_log):
        with suppress(StoreError):
            logs.append(await open_log(PostgresStore(conninfo)))

    for open_log in (lambda store: store.create("t"), lambda store: store.resume("t", ignore)):
        logs = []
        async with trio.open_nursery() as nursery:
            for _ in range(6):
                nursery.start_soon(claim, open_log)
        [log] = logs
        await log.aclose()


async def test_an_evicted_writer_can_neither_append_nor_free_the_thread(conninfo):
    store = PostgresStore(conninfo)
    rival = pickle.loads(pickle.dumps(store))
    old = await store.create("t")
    await old.append([user("Before")])
    await rival.evict("t")
    async with aclosing(await rival.resume("t", ignore)) as new:
        with pytest.raises(ThreadBusy, match="taken over"):
            await old.append([user("Stale")])
        await old.aclose()
        await new.append([user("After")])

    assert await store.read("t") == [user("Before"), user("After")]


async def test_a_writer_that_lost_its_connections_is_fenced_by_the_next(postgres, conninfo):
    store = PostgresStore(conninfo)
    async with aclosing(await store.create("t")) as old:
        postgres.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            f"WHERE application_name = '{name_in(conninfo)}'"
        )
        await (await resume_once_free(PostgresStore(conninfo), "t")).aclose()
        with pytest.raises(ThreadBusy, match="taken over"):
            await old.append([user("Stale")])

    assert await store.read("t") == []


async def test_a_restart_costs_a_warning_and_no_record(postgres, conninfo):
    store, rival = PostgresStore(conninfo), PostgresStore(conninfo)
    closed_meanwhile = await store.create("other")
    async with open_in_memory(ScriptedModel(then="Yes."), store=store) as session:
        await session.run("Before")
        await trio.to_thread.run_sync(postgres.crash)
        try:
            [warning] = (await session.run("During")).warnings
            await closed_meanwhile.aclose()
        finally:
            postgres.start()

        assert "PostgreSQL failed" in warning
        assert (await session.run("After")).warnings == ()
        assert await load_history(rival, session.id) == session.history
        assert outline(session.history)[::2] == ["user: Before", "user: During", "user: After"]
        await (await rival.resume("other", ignore)).aclose()
        with pytest.raises(ThreadBusy):
            await rival.resume(session.id, ignore)


class Relay:
    """Stands before the server, and can hang up in place of passing on a commit's reply."""

    def __init__(self, socket_path):
        self.replies_to_lose = 0
        self._socket_path = socket_path

    async def serve(self, client):
        appending = False

        async def pump(source, sink):
            nonlocal appending
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    if source is client:
                        appending = b"WITH mine" in data
                    elif appending and self.replies_to_lose and data.endswith(READY):
                        self.replies_to_lose -= 1
                        break
                    await sink.send_all(data)
            nursery.cancel_scope.cancel()

        server = await trio.open_unix_socket(self._socket_path)
        async with server, trio.open_nursery() as nursery:
            nursery.start_soon(pump, client, server)
            await pump(server, client)


async def test_an_append_whose_reply_was_lost_is_kept_once(postgres, conninfo):
    relay = Relay(postgres.folder / ".s.PGSQL.5432")
    with tempfile.TemporaryDirectory() as folder, trio.socket.socket(trio.socket.AF_UNIX) as door:
        await door.bind(f"{folder}/.s.PGSQL.5432")
        door.listen()
        async with trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, relay.serve, [trio.SocketListener(door)])
            async with aclosing(
                await PostgresStore(f"{conninfo} host={folder}").create("t")
            ) as log:
                relay.replies_to_lose = 2  # the store itself tries again once
                with pytest.raises(StoreError):
                    await log.append([user("One")])
                assert await PostgresStore(conninfo).read("t") == [user("One")]
                await log.append([user("One"), user("Two")])
            nursery.cancel_scope.cancel()

    assert await PostgresStore(conninfo).read("t") == [user("One"), user("Two")]


async def test_a_thousand_writers_share_a_few_connections_and_leave_none(postgres, conninfo):
    store, logs = PostgresStore(conninfo, connections=3), []

    async def write(thread_id):
        logs.append(log := await store.create(thread_id))
        await log.append([user(thread_id)])

    async with trio.open_nursery() as nursery:
        for number in range(1000):
            nursery.start_soon(write, str(number))
    assert count_connections(postgres, conninfo) == 3
    assert sum(each.preview == each.id for each in await store.list(limit=2000)) == 1000

    async with trio.open_nursery() as nursery:
        for log in logs:
            nursery.start_soon(log.aclose)
    await eventually(lambda: count_connections(postgres, conninfo) == 0)


async def test_a_claim_that_lands_after_its_caller_has_left_is_given_up(postgres, conninfo):
    store = PostgresStore(conninfo)
    await (await store.create("t")).aclose()
    async with aclosing(await store.create("other")):  # which keeps the store connected
        with psycopg.connect(conninfo) as blocker:
            blocker.execute("SELECT FROM trio_agent_threads WHERE id = 't' FOR UPDATE")
            async with trio.open_nursery() as nursery:
                nursery.start_soon(store.resume, "t", ignore)
                await eventually(
                    partial(postgres.execute, "SELECT 1 FROM pg_locks WHERE NOT granted")
                )
                nursery.cancel_scope.cancel()

        await (await resume_once_free(PostgresStore(conninfo), "t")).aclose()


async def test_a_database_that_does_not_answer_is_an_error(conninfo):
    await PostgresStore(conninfo, timeout=math.inf).list()
    with psycopg.connect(conninfo) as blocker:
        blocker.execute("LOCK trio_agent_threads")
        with pytest.raises(StoreError, match=r"not answered|statement timeout"):
            await PostgresStore(conninfo, timeout=0.1).list()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [("threads SET format = 99", "format 99"), ("records SET record = '?'", "Position 0")],
)
async def test_a_thread_that_cannot_be_read_is_named(postgres, conninfo, damage, cause):
    store = PostgresStore(conninfo)
    async with aclosing(await store.create("t")) as log:
        await log.append([user("Hi")])
    postgres.execute(f"UPDATE {name_in(conninfo)}.trio_agent_{damage}")

    with pytest.raises(ThreadUnreadable, match=cause):
        await store.resume("t", ignore)


def test_a_bad_connection_string_is_not_quoted():
    with pytest.raises(ValueError, match="connection string") as caught:
        PostgresStore("hunter2")

    assert "hunter2" not in str(caught.value)


def test_without_psycopg_the_extra_is_named():
    code = (
        "import sys; sys.modules['psycopg'] = None; import trio_agent.store as s; s.PostgresStore()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert done.stderr.endswith("Install trio-agent with its `postgres` extra.\n")
