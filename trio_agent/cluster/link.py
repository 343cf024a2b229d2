"""The driver's end of one worker: messages go in batches, and come by one long poll."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import trio

from nurseries import open_lone_nursery

from ..protocol.errors import explain
from . import messages as wire
from .engine import wait_for
from .errors import ClusterError, WorkerLost
from .worker import Worker

START_SECONDS = 60


class Link:
    def __init__(self, store: bytes, timeout: float, actor_options: Mapping[str, Any]) -> None:
        import ray

        options = {
            "num_cpus": 1,
            "scheduling_strategy": "SPREAD",
            "enable_task_events": False,
            **actor_options,
            "max_concurrency": 2,  # a poll and a send
            "max_restarts": 0,
        }
        try:
            self._actor: Any = ray.remote(**options)(Worker).remote(store, timeout)
        except (TypeError, ValueError) as error:
            raise ClusterError(f"Ray refuses the actor_options: {explain(error)}") from error
        self._timeout = timeout
        self._keys = itertools.count()
        self._sessions: dict[int, trio.MemorySendChannel[wire.ToDriver]] = {}
        self._batch: list[tuple[int, wire.ToWorker]] = []
        self._news = trio.lowlevel.ParkingLot()
        self.pid = 0
        self.node_id = ""

    @property
    def load(self) -> int:
        return len(self._sessions)

    async def start(self) -> None:
        self.pid, self.node_id = await self._result(self._actor.locate.remote(), START_SECONDS)

    async def run(self) -> None:
        """Raises `WorkerLost` in the end."""
        async with open_lone_nursery() as nursery:
            nursery.start_soon(self._send_forever)
            while True:
                for key, message in await self._result(self._actor.poll.remote(), self._timeout):
                    if key in self._sessions:
                        self._sessions[key].send_nowait(message)
                for _ in range(2):  # sessions and their callers go first, as a Ray call is slow
                    await trio.lowlevel.checkpoint()

    def kill(self) -> None:
        """Each session's channel ends, after the messages that it still holds."""
        import ray

        for channel in self._sessions.values():
            channel.close()
        if ray.is_initialized():
            ray.kill(self._actor)

    @contextmanager
    def attach(self) -> Iterator[tuple[int, trio.MemoryReceiveChannel[wire.ToDriver]]]:
        key = next(self._keys)
        # Its reader never waits for anything else, so it holds one poll's batch at most.
        self._sessions[key], inbox = trio.open_memory_channel[wire.ToDriver](math.inf)
        try:
            yield key, inbox
        finally:
            del self._sessions[key]

    def post(self, key: int, message: wire.ToWorker) -> None:
        self._batch.append((key, message))
        self._news.unpark()

    async def _send_forever(self) -> None:
        """One batch at a time, since Ray does not order the calls to an actor with threads."""
        while True:
            while not self._batch:
                await self._news.park()
            batch, self._batch = self._batch, []
            await self._result(self._actor.send.remote(batch), self._timeout)

    async def _result(self, reference: Any, limit: float) -> Any:
        future = reference.future()
        with trio.move_on_after(limit):
            await wait_for(future)
        if not future.done():
            raise WorkerLost(f"A worker has not answered in {limit:g} s.")
        try:
            return future.result()
        except Exception as error:
            raise WorkerLost(f"A worker has failed: {explain(error)}") from error
