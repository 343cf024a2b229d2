"""Workers, nodes and drivers that die."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import trio
from helpers import eventually, is_running, of_type, outline, until
from realtime_server import serve_realtime
from remote_tools import PATIENT, check_promises, hang, obedient, pid, read_until, refund

from trio_agent import (
    Hook,
    Limits,
    Realtime,
    RealtimeConversationStart,
    RefreshConfig,
    SessionClosed,
    Settings,
    SubAgents,
    ThreadNotFound,
    UserInput,
    open_session,
)
from trio_agent.cluster import ClusterError, WorkerLost, open_cluster
from trio_agent.cluster.calls import Calls
from trio_agent.cluster.mirror import SessionMirror

COUNT = """
SELECT count(*) FROM trio_agent_records JOIN trio_agent_threads ON thread = key
WHERE id = '%s' AND position('"%s"' IN record) > 0
"""


def stored(postgres, thread_id, kind):
    return postgres.execute(COUNT % (thread_id, kind))[0][0]


def kill(session):
    os.kill(session.worker_pid, signal.SIGKILL)


def block_the_loop_until(condition):
    """Meanwhile the driver makes no poll, and so hears nothing."""
    waiter = threading.Thread(target=trio.run, args=[eventually, condition])
    waiter.start()
    waiter.join()
    assert condition()


async def rest_of(turn):
    return [event async for event in turn]


def test_the_private_ray_is_on_loopback_and_has_no_usage_reporter(address):
    children = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended meanwhile
            if f"\nPPid:\t{os.getpid()}\n".encode() in (path / "status").read_bytes():
                children.append((path / "cmdline").read_text())

    assert address.startswith("127.0.0.1:")
    assert any("gcs_server" in each for each in children)
    assert not any("UsageStatsHead" in each for each in children)


async def test_what_cannot_travel_fails_one_call_and_is_named(cluster):
    class Unloadable:
        def __reduce__(self):
            return __import__, ("only_on_the_driver",)

    for value, cause in ((threading.Lock(), "cannot be sent"), (Unloadable(), "only_on_the")):
        with pytest.raises(ClusterError, match=cause):
            async with cluster.open_session(obedient(), tools=[value]):
                pass
        async with cluster.open_session(obedient()) as session:
            with pytest.raises(ClusterError, match=cause):
                await session.submit(value)
            assert (await session.run("Fine")).text == "Fine"


async def test_a_call_that_kills_each_worker_is_given_up():
    calls, sent = Calls(SessionMirror(Limits())), []
    pending = calls.begin("diff")
    for _ in range(4):
        calls.go_to(sent.append)
    await pending.done.wait()

    assert (len(sent), type(pending.error)) == (3, WorkerLost)


async def test_options_that_ray_refuses_are_named(file_cluster, file_store):
    with pytest.raises(ClusterError, match=r"actor_options.*nonsense"):
        async with open_cluster(store=file_store, actor_options={"nonsense": 1}):
            pass


async def test_one_death_and_all_that_its_sessions_were_doing(file_cluster, file_store, tmp_path):
    """They share the only worker, so they also have to wait for its replacement."""

    async def let_pass(event):
        await trio.lowlevel.checkpoint()

    async def note_prompt(event):
        await trio.Path(tmp_path / "hooked").touch()

    async def approver(request):
        try:
            await trio.sleep_forever()
        finally:
            withdrawn.set()

    log, withdrawn = tmp_path / "log", trio.Event()
    opening = partial(file_cluster.open_session, obedient(), tools=[hang, refund])
    async with (
        opening() as calling,
        opening(hooks=[Hook("UserPromptSubmit", let_pass)]) as streaming,
        opening(approver=approver) as asking,
        opening() as idle,
        opening() as compacting,
    ):
        await calling.run("Finished")
        await idle.run("Finished", settings=Settings(model="other"))
        idle.set_tools([pid])
        await idle.submit(RefreshConfig(hooks=[Hook("UserPromptSubmit", note_prompt)]))
        with idle.subscribe() as events:
            await idle.submit(RefreshConfig(hooks=["No hook"]))
            await until(events, "error")
        turns = {
            calling: (await calling.start_turn(f"hang {log}"), "tool_output_delta"),
            streaming: (await streaming.start_turn("stall"), "text_delta"),
            asking: (await asking.start_turn("call refund"), "request_opened"),
        }
        seen = {session: await read_until(*turn) for session, turn in turns.items()}
        for _ in range(2):
            await turns[calling][0].steer("Twice")
        await streaming.submit(UserInput("Not vetted"))
        dead = idle.worker_pid
        kill(idle)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(idle.run, "call pid")
            with pytest.raises(WorkerLost, match="compact"):
                await compacting.compact()
        assert (int(idle.history[-2].text), idle.settings.model) == (idle.worker_pid, "other")
        assert idle.worker_pid != dead
        assert (tmp_path / "hooked").exists()

        for session, (turn, _) in turns.items():
            result = await turn.result()
            assert result.status == "interrupted"
            assert "worker died" in result.warnings[0]
            assert session.active_turn is None
            await check_promises(session, file_store, seen[session] + await rest_of(turn))

    assert outline(calling.history)[:8] == [
        *("user: Finished", "agent: Finished", f"user: hang {log}", "call: hang", "unknown"),
        *("user: Twice", "user: Twice", "turn_aborted"),
    ]
    assert calling.history[4].text.endswith("so far")
    assert log.read_text() == f"{dead}\n"
    assert outline(streaming.history)[1:3] == ["partial: Half", "user: Not vetted"]
    assert streaming.history[2].withheld
    assert withdrawn.is_set()


async def test_a_conversation_and_a_sub_agent_end_with_their_worker(cluster):
    async def from_the_child(kind):
        while (event := (await until(events, "agent_event")).event).type != kind:
            pass
        return event

    async with serve_realtime(check=False) as peer:
        options = {"sub_agents": SubAgents(), "realtime": Realtime(base_url=peer.base_url)}
        async with cluster.open_session(obedient(), limits=PATIENT, **options) as session:
            events, voice = session.subscribe(), session.subscribe()
            await session.submit(RealtimeConversationStart())
            await until(voice, "realtime_started")
            await peer.call("c1", prompt="Tidy up")
            await until(voice, "turn_complete")
            await session.run("spawn stall")
            await from_the_child("text_delta")
            kill(session)

            assert isinstance((await until(voice, "realtime_closed")).error, WorkerLost)
            assert (await from_the_child("turn_aborted")).last_message == "Half"
            assert (await until(events, "agent_status")).status == "closed"
            assert [(each.path, each.status) for each in session.agents] == [("/root/a", "closed")]
            assert "Tidy up" in session.history[0].text


async def test_turns_that_the_database_missed_outlive_their_worker(cluster, store, postgres):
    async with cluster.open_session(obedient(), tools=[pid]) as session:
        await session.run("Stored")
        await trio.to_thread.run_sync(postgres.crash)
        try:
            assert (await session.run("call pid")).warnings
            turn = await session.start_turn("stall")
            events = await read_until(turn, "text_delta")
            before = session.history
            kill(session)
        finally:
            postgres.start()
        events += await rest_of(turn)

        assert session.history[: len(before)] == before
        assert outline(session.history[len(before) :]) == ["partial: Half", "turn_aborted"]
        await check_promises(session, store, events)


async def test_a_turn_that_only_the_store_saw_is_found_and_not_run_again(cluster, store, postgres):
    async with cluster.open_session(obedient(), tools=[pid]) as session:
        await session.run("First")
        turn = await session.start_turn("call pid")
        block_the_loop_until(lambda: stored(postgres, session.id, "turn_complete") == 2)
        kill(session)
        events = await rest_of(turn)

        assert ((await turn.result()).status, events[-1].last_message) == ("completed", "Done.")
        assert len(of_type(session.history, "tool_call")) == 1
        await check_promises(session, store, events)


async def test_a_frozen_worker_is_evicted_and_a_frozen_driver_is_left(file_cluster, store):
    """Both at once, so that the test waits out one timeout."""
    async with (
        open_cluster(store=store, timeout=8, actor_options={"num_cpus": 0}) as cluster,
        cluster.open_session(obedient()) as evicted,
        cluster.open_session(obedient()) as left,
    ):
        turns = {each: await each.start_turn("stall") for each in (evicted, left)}
        seen = {each: await read_until(turn, "text_delta") for each, turn in turns.items()}
        await turns[left].steer("Kept")
        os.kill(frozen := evicted.worker_pid, signal.SIGSTOP)
        try:
            block_the_loop_until(lambda: not is_running(left.worker_pid))
            for session, turn in turns.items():
                await turn.interrupt()
                await check_promises(session, store, seen[session] + await rest_of(turn))
        finally:
            with suppress(ProcessLookupError):
                os.kill(frozen, signal.SIGCONT)
        await eventually(lambda: not is_running(frozen))

    assert outline(left.history)[1:4] == ["partial: Half", "user: Kept", "turn_aborted"]


async def test_a_session_that_cannot_move_still_ends_its_turn(file_cluster, file_store):
    async def lose():
        async with file_cluster.open_session(obedient()) as session:
            turn = await session.start_turn("stall")
            await until(turn, "text_delta")
            file_store.path(session.id).unlink()
            kill(session)

            result = await turn.result()
            assert (result.text, "session is lost" in result.warnings[0]) == ("Half", True)
            with pytest.raises(SessionClosed):
                await session.run("Hi")

    with pytest.raises(ThreadNotFound):
        await lose()


DRIVER = """
import sys, trio
from remote_tools import hang, obedient
from trio_agent.cluster import open_cluster
from trio_agent.store import PostgresStore

async def main(address, conninfo, log):
    store, options = PostgresStore(conninfo), {"num_cpus": 0}
    async with (
        open_cluster(workers=1, store=store, address=address, actor_options=options) as cluster,
        cluster.open_session(obedient(), tools=[hang]) as session,
    ):
        async for event in await session.start_turn(f"hang {log}"):
            if event.type == "tool_output_delta":
                print("Thread:", session.id, flush=True)

trio.run(main, *sys.argv[1:])
"""


async def test_the_turns_of_a_dead_driver_stop(address, postgres, store, tmp_path):
    log = tmp_path / "log"
    command = [sys.executable, "-c", DRIVER, address, postgres.conninfo, log]
    async with trio.open_nursery() as nursery:
        run = partial(trio.run_process, command, stdout=subprocess.PIPE, check=False)
        driver = await nursery.start(run)
        printed = b""  # Ray may print there too
        while not (found := re.search(rb"Thread: (\S+)\n", printed)):
            printed += await anext(driver.stdout)
        thread_id = found[1].decode()
        await eventually(lambda: stored(postgres, thread_id, "tool_call"))
        driver.kill()
    await eventually(lambda: not is_running(int(log.read_text().split()[0])))
    await store.evict(thread_id)  # its connections may be a moment behind

    async with open_session(obedient(), store=store, resume=thread_id) as session:
        assert outline(session.history)[1:] == ["call: hang", "unknown", "turn_aborted"]


async def test_sessions_are_spread_and_outlive_a_node(cluster, second_node, store):
    """The last test, since the node stays dead."""
    await eventually(lambda: len(cluster.workers) == 2)
    opening = partial(cluster.open_session, obedient(), tools=[pid], limits=PATIENT)
    async with opening() as first, opening() as second:
        turns, seen = {}, {}
        for session in (first, second):
            await session.run("call pid")
            turns[session] = await session.start_turn("stall")
            seen[session] = await read_until(turns[session], "text_delta")
        nodes = {worker.pid: worker.node_id for worker in cluster.workers}
        assert len({nodes[int(each.history[2].text)] for each in turns}) == 2

        os.killpg(second_node.pid, signal.SIGKILL)
        await eventually(lambda: first.worker_pid == second.worker_pid is not None)
        for session, turn in turns.items():
            await turn.interrupt()
            await check_promises(session, store, seen[session] + await rest_of(turn))
