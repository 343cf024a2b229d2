"""Keeps a number of workers alive, and picks one for each session."""

import logging
from collections.abc import Callable

import trio

from ..protocol.errors import explain
from .errors import ClusterError, WorkerLost
from .link import START_SECONDS, Link

logger = logging.getLogger("trio_agent")

RESTART_SECONDS = 1


class Crew:
    def __init__(self, new_link: Callable[[], Link]) -> None:
        self.links: list[Link] = []
        self._new_link = new_link
        self._arrivals = trio.lowlevel.ParkingLot()
        self._closed = False

    async def keep_a_worker(self, started: trio.Event) -> None:
        """A first worker that cannot start is an error. A later one is tried again."""
        while True:
            link = self._new_link()
            try:
                await link.start()
                self.links.append(link)
                self._arrivals.unpark_all()
                started.set()
                await link.run()
            except* WorkerLost as lost:
                if not started.is_set():
                    raise ClusterError(
                        f"Cannot start the workers. {explain(lost)} Each needs a free CPU in Ray, "
                        "trio-agent, and the store's module."
                    ) from lost
                logger.warning("%s", explain(lost.exceptions[0]))
            finally:
                if had_started := link in self.links:
                    self.links.remove(link)
                link.kill()
            await trio.sleep(0 if had_started else RESTART_SECONDS)

    async def pick(self) -> Link:
        """The worker with the fewest sessions. Attach to it before the next checkpoint."""
        with trio.move_on_after(START_SECONDS):
            while not (self.links or self._closed):
                await self._arrivals.park()
        if self._closed:
            raise ClusterError("The cluster is closed.")
        if not self.links:
            raise ClusterError(f"No worker has been alive for {START_SECONDS} s.")
        return min(self.links, key=lambda link: link.load)

    def close(self) -> None:
        self._closed = True
        self._arrivals.unpark_all()
