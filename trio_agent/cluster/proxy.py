"""A session on the driver: follows its thread from worker to worker."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

from .. import Limits, SessionClosed, WarningEvent
from . import messages as wire
from .calls import Calls
from .crew import Crew
from .errors import ClusterError
from .mirror import SessionMirror

CALLBACKS = ("approver", "answerer")
MAX_MOVES_IN_A_ROW = 10


class Proxy:
    def __init__(self, crew: Crew, options: dict[str, Any], timeout: float) -> None:
        self._callbacks: dict[str, Callable[[Any], Awaitable[object]]] = {
            name: callback for name in CALLBACKS if (callback := options.pop(name, None))
        }
        self.mirror = SessionMirror(options.get("limits") or Limits())
        self.calls = Calls(self.mirror)
        self.thread_id: str | None = None
        self.worker_pid: int | None = None
        self.opened = trio.Event()
        """Also set if it could not be."""
        self._crew = crew
        self._options = wire.pack(options, "An argument of open_session")
        self._timeout = timeout
        self._asks: dict[int, trio.CancelScope] = {}
        self._post: Callable[[wire.ToWorker], None] | None = None
        """Unlike that of `calls`, it is set while the session opens too."""
        self._moves = 0
        self._following = trio.CancelScope()

    def close(self) -> None:
        self.mirror.closing, limits = True, self.mirror.limits
        limit = limits.grace + limits.store_wait + 2 * self._timeout
        self._following.deadline = min(self._following.deadline, trio.current_time() + limit)
        if self.thread_id is not None:
            self.calls.tell(wire.Close())
        elif self._post is not None:
            self._post(wire.Close())
        else:
            self._following.cancel()

    async def follow(self) -> None:
        """Runs until the session is closed, or lost for good."""
        mirror = self.mirror
        try:
            with self._following:
                while not await self._stay_on_a_worker():
                    self._moves += 1
                    if self._moves >= MAX_MOVES_IN_A_ROW:
                        raise ClusterError(f"{self._moves} workers in a row died with the session.")
            if self._following.cancelled_caught and self.thread_id is not None:
                raise ClusterError("The worker has not closed the session in time.")
        except Exception as error:
            mirror.failure = error
            if self.thread_id is not None:
                mirror.lose(error)
        finally:
            mirror.closing = True
            self.calls.fail_all(mirror.failure or SessionClosed("The session is closed."))
            mirror.bus.close()
            self.opened.set()

    async def _stay_on_a_worker(self) -> bool:
        """Return whether the session has closed, rather than lost its worker."""
        if self.mirror.closing and self.thread_id is None:
            return True
        link = await self._crew.pick()
        closed = None
        with link.attach() as (key, inbox):
            self._post = post = partial(link.post, key)
            async with trio.open_nursery() as callbacks:
                try:
                    post(self._opening())
                    async for message in inbox:
                        if isinstance(message, wire.Closed):
                            closed = message
                            break
                        if isinstance(message, wire.Opened):
                            self.worker_pid = link.pid
                            self._settle_in(message, post)
                        else:
                            self._take(message, callbacks)
                finally:
                    self._post = self.calls.post = self.worker_pid = None
                    callbacks.cancel_scope.cancel()
        if closed is not None and closed.error is not None:
            raise wire.unpack(closed.error)
        return closed is not None

    def _opening(self) -> wire.Open:
        move = None
        if self.thread_id is not None:
            changes = self.mirror.changed_arguments | {"resume": self.thread_id}
            move = wire.pack((changes, self.mirror.ledger), "The session")
        return wire.Open(self._options, tuple(self._callbacks), move)

    def _settle_in(self, opened: wire.Opened, post: Callable[[wire.ToWorker], None]) -> None:
        mirror = self.mirror
        if self.thread_id is None:
            self.thread_id, mirror.ledger.last_stored_turn = opened.thread_id, opened.last_turn_id
        else:
            mirror.publish(WarningEvent(message="The session's worker died, so it has moved."))
            mirror.end_what_cannot_move()
        for call_id, message_id in opened.found.items():
            self.calls.succeed(call_id, message_id)
        for event in opened.missed:
            mirror.publish(event)
        self.calls.go_to(post)
        self._moves = 0
        self.opened.set()
        if mirror.closing:
            post(wire.Close())

    def _take(self, message: wire.ToDriver, callbacks: trio.Nursery) -> None:
        match message:
            case wire.Events(events, results):
                for event in events:
                    self.mirror.publish(event, results.get(event.turn_id or ""))
            case wire.State(kept, added, changed):
                self.mirror.history[kept:] = added
                self.mirror.state |= changed
            case wire.Reply():
                self.calls.take(message)
            case wire.Ask(id):
                scope = self._asks[id] = trio.CancelScope()
                callbacks.start_soon(self._call_back, message, scope)
            case wire.Cancel(id) if id in self._asks:
                self._asks[id].cancel()

    async def _call_back(self, ask: wire.Ask, scope: trio.CancelScope) -> None:
        try:
            with scope:
                answer = await self._callbacks[ask.callback](ask.request)
                self.calls.tell(wire.Reply.of(ask.id, answer))
        except Exception as error:
            self.calls.tell(wire.Reply.of_error(ask.id, error))
        finally:
            del self._asks[ask.id]
