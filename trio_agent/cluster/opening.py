"""Opening a cluster, and sessions on it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import attrs
import trio

from nurseries import open_lone_nursery, open_sheltered_nursery

from .. import MemoryStore, Model, Store
from .crew import Crew
from .engine import open_ray
from .errors import ClusterError
from .handles import RemoteSession
from .link import Link
from .messages import POLL_SECONDS, pack
from .proxy import Proxy

MIN_TIMEOUT = 4 * POLL_SECONDS
_COLLECTIONS = ("tools", "mcp_servers", "hooks", "extensions")


@attrs.frozen
class WorkerInfo:
    pid: int
    """Its process id, on its machine."""
    node_id: str
    sessions: int


class Cluster:
    """Workers that host sessions. `open_cluster` makes it."""

    def __init__(self, crew: Crew, timeout: float) -> None:
        self._crew = crew
        self._timeout = timeout

    @property
    def workers(self) -> tuple[WorkerInfo, ...]:
        """Those that are alive."""
        return tuple(WorkerInfo(link.pid, link.node_id, link.load) for link in self._crew.links)

    @asynccontextmanager
    async def open_session(self, model: Model, **options: Any) -> AsyncIterator[RemoteSession]:
        """Like `trio_agent.open_session`, on the worker with the fewest sessions.

        The store is the cluster's. `approver` and `answerer` run here. All else is copied to
        the worker, and runs there.
        """
        if "store" in options:
            raise TypeError("A remote session uses its cluster's store, so leave out store=.")
        options |= {name: tuple(options[name]) for name in _COLLECTIONS if name in options}
        proxy = Proxy(self._crew, {"model": model, **options}, self._timeout)
        async with open_sheltered_nursery() as nursery:
            nursery.start_soon(proxy.follow, name="remote session")
            try:
                await proxy.opened.wait()
                if proxy.thread_id is None:
                    raise proxy.mirror.failure or ClusterError(
                        "The worker closed the session unasked."
                    )
                yield RemoteSession(proxy, proxy.thread_id)
            finally:
                proxy.close()
        if proxy.mirror.failure is not None:
            raise proxy.mirror.failure


@asynccontextmanager
async def open_cluster(
    *,
    store: Store,
    workers: int = 2,
    address: str | None = None,
    timeout: float = 30,
    actor_options: Mapping[str, Any] | None = None,
) -> AsyncIterator[Cluster]:
    """Start workers on the Ray at `address`, or by default on a private one on this machine.

    Each gets a copy of `store`, which must lead to the same threads everywhere. A worker or a
    driver that is silent for `timeout` seconds counts as dead. `actor_options` go to Ray.

    Leaving the block ends the workers, so close its sessions first.
    """
    if workers < 1 or not timeout >= MIN_TIMEOUT:
        raise ValueError(
            f"workers must be at least 1 and timeout {MIN_TIMEOUT:g}, not {workers} and {timeout}."
        )
    if isinstance(store, MemoryStore):
        raise ClusterError(
            "Workers cannot share a MemoryStore. Use a PostgresStore, or a FileStore on a "
            "folder that they all reach."
        )
    # Sheltered, so that the sessions of a cancelled block can still close.
    async with open_ray(address, workers), open_sheltered_nursery() as sheltered:
        crew = Crew(partial(Link, pack(store, "The store"), timeout, actor_options or {}))
        starts, keeping = [trio.Event() for _ in range(workers)], trio.CancelScope()
        sheltered.start_soon(_keep_workers, crew, starts, keeping, name="workers")
        try:
            for started in starts:
                await started.wait()
            yield Cluster(crew, timeout)
        finally:
            crew.close()
            keeping.cancel()


async def _keep_workers(crew: Crew, starts: list[trio.Event], scope: trio.CancelScope) -> None:
    try:
        with scope:
            async with open_lone_nursery() as nursery:
                for started in starts:
                    nursery.start_soon(crew.keep_a_worker, started)
    except ExceptionGroup as group:
        if group.split(ClusterError)[1] is None:  # each worker failed for the same reason
            raise ClusterError(str(group.exceptions[0])) from group
        raise
