"""One Ray of two nodes, one PostgreSQL, and one trio loop for all the tests."""

import inspect
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest
import trio
from postgres_server import run_postgres
from remote_tools import PATIENT

from trio_agent import FileStore, open_session
from trio_agent.cluster import open_cluster
from trio_agent.store import PostgresStore

TEST_SECONDS = 120

if Path("/proc/net/route").read_text().count("\n") > 1:
    raise pytest.UsageError("These tests must have no network. Start them with run.py.")


class Loop:
    def __init__(self):
        ready = Future()

        async def live():
            async with trio.open_nursery() as self._nursery:
                ready.set_result(trio.lowlevel.current_trio_token())
                await trio.sleep_forever()

        threading.Thread(target=trio.run, args=[live], daemon=True).start()
        self._token = ready.result()

    def run(self, function):
        async def in_time():
            with trio.fail_after(TEST_SECONDS):
                return await function()

        return trio.from_thread.run(in_time, trio_token=self._token)

    @contextmanager
    def entered(self, manager):
        leave, left = trio.Event(), trio.Event()

        async def host(task_status):
            async with manager as value:
                task_status.started(value)
                await leave.wait()
            left.set()

        async def finish():
            leave.set()
            await left.wait()

        yield self.run(partial(self._nursery.start, host))
        self.run(finish)


LOOP = Loop()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    LOOP.run(partial(pyfuncitem.obj, **{name: pyfuncitem.funcargs[name] for name in names}))
    return True


@pytest.fixture(scope="session")
def file_store(tmp_path_factory):
    return FileStore(tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="session")
def file_cluster(file_store):
    """One worker, on the Ray that `open_cluster` starts by default. It is the head of the two."""
    with LOOP.entered(open_cluster(workers=1, store=file_store)) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def address(file_cluster):
    import ray

    return ray.get_runtime_context().gcs_address


@pytest.fixture(scope="session")
def second_node(address):
    """Its process. `cluster` waits until it has joined."""
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", f"--address={address}"]
    command += ["--num-cpus=1", "--object-store-memory=100000000", "--disable-usage-stats"]
    command += ["--dashboard-agent-listen-port=0", "--block"]
    may_join = {**os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    with subprocess.Popen(command, env=may_join, process_group=0) as node:
        try:
            yield node
        finally:
            with suppress(ProcessLookupError):
                os.killpg(node.pid, signal.SIGKILL)


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def store(postgres):
    return PostgresStore(postgres.conninfo)


@pytest.fixture(scope="session")
def cluster(store, second_node):
    """A worker on each node. Ray may pass over a wish to spread, but not a need for a resource."""
    seated = {"resources": {"seat": 1}, "num_cpus": 0}
    with LOOP.entered(open_cluster(workers=2, store=store, actor_options=seated)) as cluster:
        yield cluster


@pytest.fixture(params=["local", "remote"])
def opener(request, store):
    if request.param == "local":
        return partial(open_session, store=store, limits=PATIENT)
    return partial(request.getfixturevalue("cluster").open_session, limits=PATIENT)
