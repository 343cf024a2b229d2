"""A session on the driver: follows its thread from worker to worker."""

import itertools
import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import attrs
import trio

from nurseries import Broadcast

from .. import (
    Event,
    Item,
    Limits,
    SessionClosed,
    ShutdownComplete,
    TurnStarted,
    WarningEvent,
)
from ..protocol.errors import explain
from ..protocol.events import TerminalEvent, merge_deltas
from . import messages as wire
from .crew import Crew
from .errors import ClusterError, WorkerLost
from .ledger import Input, Ledger
from .mending import Tail, mend
from .turns import TurnMirror

logger = logging.getLogger("trio_agent")

CALLBACKS = ("approver", "answerer")
MAX_MOVES_IN_A_ROW = 10
CANCEL_SECONDS = 1
"""How long past the grace period a cancelled call waits to learn what became of it."""
_SAFE_TO_REPEAT = ("set_tools", "diff", "interrupt_tree")


@attrs.define
class Pending:
    """A call without a reply."""

    call: wire.Call
    input: Input | None
    opens: str | None
    """The kind of turn that it starts."""
    has_output: bool
    on_success: Callable[[], None] | None = None
    sent: bool = False
    abandoned: bool = False
    done: trio.Event = attrs.Factory(trio.Event)
    value: Any = None
    error: Exception | None = None


class Proxy:
    def __init__(self, crew: Crew, options: dict[str, Any], timeout: float) -> None:
        self._callbacks: dict[str, Callable[[Any], Awaitable[object]]] = {
            name: callback for name in CALLBACKS if (callback := options.pop(name, None))
        }
        self.limits: Limits = options.get("limits") or Limits()
        self.bus = Broadcast[Event](limit=self.limits.unread_events, merge=merge_deltas)
        self.thread_id: str | None = None
        self.history: list[Item] = []
        self.mirrored: dict[str, Any] = {}
        self.changes: dict[str, Any] = {}
        """Arguments of `open_session` that the next worker must have in place of the first."""
        self.active_turn: str | None = None
        self.worker_pid: int | None = None
        self.opened = trio.Event()
        """Also set if it could not be."""
        self.failure: Exception | None = None
        self._crew = crew
        self._options = wire.pack(options, "An argument of open_session")
        self._timeout = timeout
        self._ledger = Ledger()
        self._turns: dict[str, TurnMirror] = {}
        self._pending: dict[int, Pending] = {}
        self._call_ids = itertools.count()
        self._asks: dict[int, trio.CancelScope] = {}
        self._post: Callable[[wire.ToWorker], None] | None = None
        self._ready = False
        self._moves = 0
        self._closing = False
        self._following = trio.CancelScope()

    def tell(self, message: wire.ToWorker) -> None:
        """Without a worker it is dropped: the move ends whatever it was about."""
        if self._post is not None and self._ready:
            self._post(message)

    def close(self) -> None:
        self._closing = True
        limit = self.limits.grace + self.limits.store_wait + 2 * self._timeout
        self._following.deadline = min(self._following.deadline, trio.current_time() + limit)
        if self._post is not None and (self._ready or self.thread_id is None):
            self._post(wire.Close())
        elif self.thread_id is None:
            self._following.cancel()

    def begin_call(
        self,
        method: str,
        *arguments: object,
        options: Mapping[str, Any] | None = None,
        input: Input | None = None,
        opens: str | None = None,
    ) -> Pending:
        if self._closing:
            raise SessionClosed(
                "The session is closed. Open another with resume= to go on."
            ) from self.failure
        packed = wire.pack((arguments, options or {}), f"An argument of {method}")
        turn_id = input.steers if input and method == "steer" else None
        call = wire.Call(next(self._call_ids), method, packed, turn_id)
        pending = Pending(call, input, opens, wire.has_output(method, options or {}))
        self._pending[call.id] = pending
        self._send(pending)
        return pending

    async def call(self, method: str, *arguments: object, **details: Any) -> Any:
        """Like a local call, this has either returned or, if cancelled, had no lasting effect.

        Only when the worker is too slow to tell can a cancelled input still reach the thread.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        pending = self.begin_call(method, *arguments, **details)
        try:
            await pending.done.wait()
        except trio.Cancelled:  # noqa: ASYNC103 - if the call took effect, the next checkpoint raises
            if not await self._took_effect(pending):  # noqa: ASYNC102 - it is shielded
                raise
        finally:
            if not pending.done.is_set():
                self._abandon(pending)
        if pending.error is not None:
            raise pending.error
        return pending.value

    async def _took_effect(self, pending: Pending) -> bool:
        if pending.sent:
            self.tell(wire.Cancel(pending.call.id))
            await self.wait_though_cancelled(pending.done)
        return pending.done.is_set() and pending.error is None

    async def wait_though_cancelled(self, event: trio.Event) -> None:
        with trio.move_on_after(self.limits.grace + CANCEL_SECONDS, shield=True):
            await event.wait()

    def _abandon(self, pending: Pending) -> None:
        pending.abandoned = True
        if not pending.sent:
            del self._pending[pending.call.id]

    def _send(self, pending: Pending) -> None:
        pending.sent = self._ready
        if pending.sent:
            if pending.input is not None:
                self._ledger.inputs[pending.call.id] = pending.input
            self.tell(pending.call)

    async def follow(self) -> None:
        """Runs until the session is closed, or lost for good."""
        try:
            with self._following:
                while not await self._stay_on_a_worker():
                    self._moves += 1
                    if self._moves > MAX_MOVES_IN_A_ROW:
                        raise ClusterError(
                            f"{MAX_MOVES_IN_A_ROW} workers died opening the session."
                        )
            if self._following.cancelled_caught and self.thread_id is not None:
                raise ClusterError("The worker has not closed the session in time.")
        except Exception as error:
            self.failure = error
        finally:
            self._wind_up()

    async def _stay_on_a_worker(self) -> bool:
        """Return whether the session has closed, rather than lost its worker."""
        if self._closing and self.thread_id is None:
            return True
        link = await self._crew.pick()
        closed = None
        with link.attach() as (key, inbox):
            self._post = partial(link.post, key)
            async with trio.open_nursery() as callbacks:
                try:
                    self._post(self._opening())
                    async for message in inbox:
                        if isinstance(message, wire.Closed):
                            closed = message
                            break
                        if isinstance(message, wire.Opened):
                            self.worker_pid = link.pid
                        self._take(message, callbacks)
                finally:
                    self._ready = False
                    self._post = self.worker_pid = None
                    callbacks.cancel_scope.cancel()
        if closed is not None and closed.error is not None:
            raise wire.unpack(closed.error)
        return closed is not None

    def _opening(self) -> wire.Open:
        ledger = None
        if self.thread_id is not None:
            self.changes |= {"resume": self.thread_id, "settings": self.mirrored["settings"]}
            ledger = wire.pack(self._ledger, "The thread's end")
        changes = wire.pack(self.changes, "An argument of open_session")
        return wire.Open(self._options, changes, tuple(self._callbacks), ledger)

    def _take(self, message: wire.ToDriver, callbacks: trio.Nursery) -> None:
        match message:
            case wire.Events(events, results):
                for event in events:
                    self._publish(event, results.get(event.turn_id or ""))
            case wire.State(kept, added, changed):
                self.history[kept:] = added
                self.mirrored |= changed
            case wire.Reply(id):
                try:
                    value = message.unwrap()
                except Exception as error:
                    self._fail(self._pending[id], error)
                else:
                    self._succeed(self._pending[id], value)
            case wire.Opened():
                self._settle_in(message)
            case wire.Ask(id):
                scope = self._asks[id] = trio.CancelScope()
                callbacks.start_soon(self._call_back, message, scope)
            case wire.Cancel(id) if id in self._asks:
                self._asks[id].cancel()

    def _settle_in(self, opened: wire.Opened) -> None:
        if self.thread_id is None:
            self.thread_id, self._ledger.last_stored_turn = opened.thread_id, opened.last_turn_id
        else:
            self._publish(WarningEvent(message="The session's worker died, so it has moved."))
        for call_id, message_id in opened.found.items():
            self._succeed(self._pending[call_id], message_id)
        for event in opened.missed:
            self._publish(event)
        self._ready, self._moves = True, 0
        for pending in list(self._pending.values()):
            method = pending.call.method
            repeatable = not pending.sent or pending.input or method in _SAFE_TO_REPEAT
            if repeatable and not pending.abandoned:
                self._send(pending)
            else:
                lost = f"The worker died during {method}, which may or may not have taken effect."
                self._fail(pending, WorkerLost(lost))
        self.opened.set()
        if self._closing:
            self.tell(wire.Close())

    def _succeed(self, pending: Pending, value: Any) -> None:
        if (input := pending.input) is not None:
            input.accepted = True
            if value is not None:
                input.message = attrs.evolve(input.message, id=value)
        if pending.opens is not None:
            self._ledger.queued[value], self.active_turn = pending.opens, value
            value = TurnMirror(
                value, has_output=pending.has_output, unread_events=self.limits.unread_events
            )
            self._turns[value.id] = value
            if pending.abandoned:
                self.tell(wire.Stop(value.id))
        if pending.on_success is not None:
            pending.on_success()
        pending.value = value
        self._pending.pop(pending.call.id).done.set()

    def _fail(self, pending: Pending, error: Exception) -> None:
        self._ledger.inputs.pop(pending.call.id, None)
        if pending.on_success is not None and not self._closing:  # nobody waits for it
            self._publish(WarningEvent(message=f"{pending.call.method} failed: {explain(error)}"))
        pending.error = error
        self._pending.pop(pending.call.id).done.set()

    def _publish(self, event: Event, packed_result: bytes | None = None) -> None:
        self._ledger.see(event)
        if (turn := self._turns.get(event.turn_id or "")) is not None:
            turn.take(event, packed_result)
        if isinstance(event, TurnStarted) and not self._ledger.queued:
            self.active_turn = event.turn_id
        elif isinstance(event, TerminalEvent):
            self._turns.pop(event.turn_id, None)
            if self.active_turn == event.turn_id:
                self.active_turn = None
        elif isinstance(event, WarningEvent):
            logger.warning("%s", event.message)
        self.bus.publish(event)
        if isinstance(event, ShutdownComplete):
            self._closing = True
            self.bus.close()

    async def _call_back(self, ask: wire.Ask, scope: trio.CancelScope) -> None:
        try:
            with scope:
                answer = await self._callbacks[ask.callback](ask.request)
                self.tell(wire.Reply.of(ask.id, answer))
        except Exception as error:
            self.tell(wire.Reply.of_error(ask.id, error))
        finally:
            del self._asks[ask.id]

    def _wind_up(self) -> None:
        """If the session was lost, its turns still get their endings."""
        self._closing = True
        if self.failure is not None and self.thread_id is not None:
            message = f"The session is lost, and its end may not be stored: {explain(self.failure)}"
            warning = WarningEvent(message=message, code="store_failing")
            model = self.mirrored["settings"].model
            mended = mend(self._ledger, Tail(None), model=model, withhold=False, warning=warning)
            for event in (*mended.events, ShutdownComplete()):
                self._publish(event)
        for pending in list(self._pending.values()):
            self._fail(pending, self.failure or SessionClosed("The session is closed."))
        self.bus.close()
        self.opened.set()
