"""The Ray actor: one trio loop in a thread, hosting any number of sessions."""

import logging
import os
import threading
from concurrent.futures import Future
from functools import partial

import trio

from .. import Store
from . import messages as wire
from .errors import ClusterError
from .hosting import Hosting

MAX_WAITING_MESSAGES = 1024
"""Past this, events wait in each session's subscription, where deltas merge."""


class Worker:
    """Ray calls these methods in threads of its own. None may be async, or it would use asyncio."""

    def __init__(self, store: bytes, timeout: float) -> None:
        self._switchboard = _Switchboard(wire.unpack(store), timeout)
        started = Future[trio.lowlevel.TrioToken]()
        threading.Thread(target=self._live, args=[started], name="trio", daemon=True).start()
        self._loop = started.result()

    def locate(self) -> tuple[int, str]:
        import ray

        return os.getpid(), ray.get_runtime_context().get_node_id()

    def send(self, batch: list[tuple[int, wire.ToWorker]]) -> None:
        self._loop.run_sync_soon(self._switchboard.dispatch, batch)

    def poll(self) -> list[tuple[int, wire.ToDriver]]:
        return trio.from_thread.run(self._switchboard.collect, trio_token=self._loop)

    def _live(self, started: Future[trio.lowlevel.TrioToken]) -> None:
        try:
            trio.run(self._switchboard.serve, started)
        except Exception:
            logging.getLogger("trio_agent").exception("A worker's loop has crashed.")
        finally:
            os._exit(1)  # so that the driver, if there is one, moves the sessions at once


class _Switchboard:
    """Connects the driver's batches with the sessions, in the trio loop."""

    def __init__(self, store: Store, timeout: float) -> None:
        self._store = store
        self._timeout = timeout
        self._sessions: dict[int, Hosting] = {}
        self._batch: list[tuple[int, wire.ToDriver]] = []
        self._room = trio.lowlevel.ParkingLot()
        self._news = trio.lowlevel.ParkingLot()

    async def serve(self, started: Future[trio.lowlevel.TrioToken]) -> None:
        async with trio.open_nursery() as self._nursery:
            started.set_result(trio.lowlevel.current_trio_token())
            await trio.sleep_forever()

    def dispatch(self, batch: list[tuple[int, wire.ToWorker]]) -> None:
        for key, message in batch:
            if isinstance(message, wire.Open):
                post = partial(self._post, key)
                self._sessions[key] = Hosting(self._store, self._timeout, post, self._wait_for_room)
                self._nursery.start_soon(self._host, key, message)
            elif key in self._sessions:
                self._sessions[key].take(message)

    async def _host(self, key: int, request: wire.Open) -> None:
        await self._sessions[key].run(request)
        del self._sessions[key]

    def _post(self, key: int, message: wire.ToDriver) -> None:
        self._batch.append((key, message))
        self._news.unpark_all()

    async def _wait_for_room(self) -> None:
        while len(self._batch) >= MAX_WAITING_MESSAGES:
            await self._room.park()

    async def collect(self) -> list[tuple[int, wire.ToDriver]]:
        # The lease: without polls the driver is gone, or has given our threads to another.
        lease = self._nursery.cancel_scope
        if not self._batch and not lease.cancel_called:
            lease.relative_deadline = self._timeout + wire.POLL_SECONDS
            with trio.move_on_after(wire.POLL_SECONDS):
                await self._news.park()
        if lease.cancel_called:
            raise ClusterError("The worker has given up on its driver.")
        lease.relative_deadline = self._timeout
        batch, self._batch = self._batch, []
        self._room.unpark_all()
        return batch
