"""Starts a private Ray, or joins one."""

import logging
import os
import secrets
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import trio

from ..protocol.errors import explain
from .errors import ClusterError

START_SECONDS = 120
STOP_SECONDS = 30
OBJECT_STORE_BYTES = 256 * 2**20

_PRIVATE = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what keeps a Ray on loopback, on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


async def wait_for(future: Future[Any]) -> None:
    """Ray's own way to wait needs asyncio."""
    done, loop = trio.Event(), trio.lowlevel.current_trio_token()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            loop.run_sync_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()


@asynccontextmanager
async def open_ray(address: str | None, cpus: int) -> AsyncIterator[None]:
    """A Ray that the program has initialized already is used, and left running."""
    if find_spec("ray") is None:
        raise ClusterError(
            "open_cluster needs Ray. Install trio-agent with its `cluster` extra, on Python 3.14."
        )
    started, stopped, leave = Future[None](), Future[None](), threading.Event()

    def hold() -> None:
        try:
            with _connected(address, cpus):
                started.set_result(None)
                leave.wait()
        except Exception as error:
            if not started.done():
                started.set_exception(error)
        finally:
            stopped.set_result(None)

    # A thread for the whole time, since Ray's processes die with the one that started them.
    threading.Thread(target=hold, name="ray", daemon=True).start()
    try:
        with trio.move_on_after(START_SECONDS):
            await wait_for(started)
        failure = started.exception() if started.done() else TimeoutError(f"{START_SECONDS} s")
        if failure is not None:
            where = "start a local Ray" if address is None else f"join the Ray at {address}"
            raise ClusterError(f"Cannot {where}: {explain(failure)}") from failure
        yield
    finally:
        leave.set()
        with trio.move_on_after(STOP_SECONDS, shield=True):  # so that no process is left
            await wait_for(stopped)


@contextmanager
def _connected(address: str | None, cpus: int) -> Iterator[None]:
    import ray
    from ray._private import ray_constants

    with ExitStack() as stack:
        if not ray.is_initialized():
            # Under `uv run`, Ray would upload the working folder, and build an environment for it.
            stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
            if address is None:
                stack.enter_context(_private_ray(cpus))
            else:
                stack.callback(ray.shutdown)
                ray.init(address, logging_level=logging.ERROR)
        yield


@contextmanager
def _private_ray(cpus: int) -> Iterator[None]:
    """One on loopback, which tells nobody of itself and keeps nothing in the user's home."""
    import ray
    from ray._private import node, ray_constants

    secret = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}  # or Ray writes one under ~/.ray
    with ExitStack() as stack:
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
        )
        stack.callback(_reread_variables)
        stack.enter_context(_variables(_PRIVATE | secret))
        _reread_variables()
        stack.callback(ray.shutdown)
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # With no dashboard, that server is only the usage reporter. Ray has no switch for it,
        # and even with reports off it asks the clouds' metadata services where it is.
        with patch.object(node.Node, "start_api_server"):
            ray.init(
                "local",
                num_cpus=max(cpus, len(os.sched_getaffinity(0))),
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                _temp_dir=folder,
            )
        yield


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    """Unlike `patch.dict`, this keeps the program's other changes."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)


def _reread_variables() -> None:
    core = import_module("ray._raylet")
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()
