"""One connection, and the queue that keeps its pace from mattering to anyone else."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import trio

from .rpc import Json, encode

logger = logging.getLogger("trio_agent")

MAX_UNSENT_BYTES = 64 * 2**20
ENDING_PASSES = 12
"""Of the scheduler, from an interrupt to the ending of a turn that has nothing to wait for."""
LAST_OUTPUT_SECONDS = 1.0
"""How long a connection that is being closed has to take what is queued for it."""


class Transport(Protocol):
    """Carries whole messages. Once it is broken, it raises `trio.BrokenResourceError`."""

    async def receive(self) -> list[bytes]:
        """The next messages, or none after the last."""

    async def send(self, messages: list[bytes]) -> None: ...

    async def aclose(self) -> None:
        """Free it, even if cancelled."""


class Client:
    def __init__(self, transport: Transport, on_close: Callable[[Client], None]) -> None:
        self.initialized = False
        self.experimental = False
        self.opted_out: frozenset[str] = frozenset()
        self.requests_in_hand = 0
        self.closed = False
        self.fell_behind = False
        self.expects_an_ending = False
        """Then what is queued is held for a few passes, to go out in one write with that."""
        self._transport = transport
        self._on_close = on_close
        self._queue: list[bytes] = []
        self._unsent = 0
        self._config_warnings: set[str] = set()
        self._wakeup = trio.lowlevel.ParkingLot()
        self._reading = trio.CancelScope()
        self._writing = trio.CancelScope()

    def send(self, message: Json) -> None:
        self.send_encoded(encode(message))

    def notify(self, method: str, params: Json) -> None:
        if method not in self.opted_out:
            self.send({"method": method, "params": params})

    def warn_of_config(self, warning: str) -> None:
        if warning not in self._config_warnings:
            self._config_warnings.add(warning)
            self.notify("configWarning", {"summary": warning})

    def send_encoded(self, data: bytes) -> None:
        """Never waits. A client that is too far behind is closed, so that it meets no gap."""
        if self.closed:
            return
        if self._unsent > MAX_UNSENT_BYTES:
            logger.warning("A client is closed for leaving %d bytes unread.", self._unsent)
            self.fell_behind = True
            self.close()
            return
        if not self._queue:
            self._wakeup.unpark()
        self._queue.append(data)
        self._unsent += len(data)

    def close(self) -> None:
        self.closed = True
        self._reading.cancel()
        limit = trio.current_time() + LAST_OUTPUT_SECONDS
        self._writing.deadline = min(self._writing.deadline, limit)
        self._wakeup.unpark()

    async def read(self, handle: Callable[[Client, bytes], None]) -> None:
        """Return when the client has no more to say. It may still be listening."""
        with self._reading, suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while messages := await self._transport.receive():
                for message in messages:
                    handle(self, message)

    async def write_until_closed(self) -> None:
        """All that was queued during a pass of the scheduler goes out in one write."""
        with self._writing:
            try:
                while self._queue or not self.closed:
                    for _ in range(ENDING_PASSES):
                        if not (self.expects_an_ending and self._queue):
                            break
                        await trio.lowlevel.checkpoint()
                    batch, self._queue, size = self._queue, [], self._unsent
                    if batch:
                        await self._transport.send(batch)
                        self._unsent -= size
                    else:
                        await self._wakeup.park()
            except trio.BrokenResourceError, trio.ClosedResourceError:
                pass
            finally:
                self.close()
                self._on_close(self)
                await self._transport.aclose()  # noqa: ASYNC102 - it frees even if cancelled
