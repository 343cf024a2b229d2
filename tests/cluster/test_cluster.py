"""Runs the tests in isolated/ in one process, and checks what needs no Ray."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import trio
from helpers import eventually
from store.postgres_server import find_programs

from trio_agent import FileStore, MemoryStore
from trio_agent.cluster import ClusterError, open_cluster

RUN = Path(__file__).with_name("isolated") / "run.py"
NO_NAMESPACE = 77


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def processes_with(variable):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            found += [int(path.parent.name)] * (variable.encode() in path.read_bytes().split(b"\0"))
    return found


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="Ray has no build for this Python.")
async def test_on_a_real_ray_and_postgres(tmp_path):
    if find_programs() is None:
        give_up("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    (home := tmp_path / "home").mkdir()
    command = [sys.executable, RUN, f"--basetemp={tmp_path / 'inner'}"]
    try:
        with trio.fail_after(400):
            done = await trio.run_process(command, env={**os.environ, "HOME": home}, check=False)
        if done.returncode == NO_NAMESPACE:
            give_up("Ray is only tested without a network, and `unshare -rn` does not work here.")

        assert done.returncode == 0, "The captured output says which test failed."
        await eventually(lambda: not processes_with(f"HOME={home}"))
        assert list(home.iterdir()) == []
    finally:
        for pid in processes_with(f"HOME={home}"):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"store": MemoryStore()}, ClusterError, "cannot share"),
        ({"workers": 0}, ValueError, "at least 1"),
        ({}, ClusterError, "with its `cluster` extra"),
    ],
)
async def test_a_cluster_that_cannot_work_is_refused(options, error, cause, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(error, match=cause):
        async with open_cluster(**{"store": FileStore(tmp_path), **options}):
            pass
