"""One session on a worker: an ordinary `open_session`, driven by messages."""

import itertools
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import trio

from nurseries import Subscription, open_lone_nursery

from .. import (
    AgentEvent,
    ErrorEvent,
    Event,
    Interrupt,
    Item,
    NoActiveTurn,
    Record,
    Session,
    SessionClosed,
    Store,
    StreamError,
    Turn,
    TurnComplete,
    TurnStarted,
    open_session,
)
from ..protocol.events import Delta, TerminalEvent
from ..protocol.requests import Request
from . import messages as wire
from .errors import ClusterError
from .takeover import take_over

EVENTS_PER_MESSAGE = 256
ENDING_SECONDS = 0.02
"""How long a stopped turn's events wait for its ending, which spares that a poll of its own."""


class Hosting:
    def __init__(
        self,
        store: Store,
        timeout: float,
        post: Callable[[wire.ToDriver], None],
        wait_for_room: Callable[[], Awaitable[None]],
    ) -> None:
        self._store = store
        self._timeout = timeout
        self._post = post
        self._wait_for_room = wait_for_room
        # Bounded by the driver's tasks, each of which waits for its reply.
        self._deliver, self._inbox = trio.open_memory_channel[wire.ToWorker](math.inf)
        self._opening: trio.CancelScope | None = trio.CancelScope()
        self._reply_first = trio.Lock()
        """Held during a call, so that its reply reaches the driver before the events it causes."""
        self._turns: dict[str, Turn] = {}
        self._stopped: Turn | None = None
        self._with_output: set[str] = set()
        self._long_calls: dict[int, trio.CancelScope] = {}
        self._asks: dict[int, trio.MemorySendChannel[wire.Reply]] = {}
        self._ask_ids = itertools.count()
        self._history: tuple[Item, ...] = ()
        self._mirrored: dict[str, Any] = {}

    def take(self, message: wire.ToWorker) -> None:
        if isinstance(message, wire.Close) and self._opening is not None:
            self._opening.cancel()
        self._deliver.send_nowait(message)

    async def run(self, request: wire.Open) -> None:
        failure = None
        try:
            async with open_lone_nursery() as nursery:
                try:
                    await self._host(request, nursery)
                except Exception as error:  # the last events must still go out
                    failure = error
        except Exception as error:
            failure = error
        self._post(wire.Closed(wire.pack_error(failure) if failure else None))

    async def _host(self, request: wire.Open, nursery: trio.Nursery) -> None:
        assert self._opening is not None
        with self._opening:
            # In a thread, since it may import modules.
            options = await trio.to_thread.run_sync(wire.unpack, request.options)
            options |= {name: partial(self._ask, name) for name in request.callbacks}
            mended = None
            if request.move is not None:
                changes, ledger = await trio.to_thread.run_sync(wire.unpack, request.move)
                options |= changes
                mended = await take_over(self._store, options, ledger, self._timeout)
            async with open_session(store=self._store, **options) as session:
                events = session.subscribe()
                if mended is not None:
                    opened = wire.Opened(session.id, missed=mended.events, found=mended.found)
                elif options.get("resume") is not None:
                    opened = wire.Opened(session.id, await _last_turn(self._store, session.id))
                else:
                    opened = wire.Opened(session.id)
                self._opening = None
                self._post_state(session)
                self._post(opened)
                nursery.start_soon(self._forward, session, events)
                await self._obey(session, nursery)

    async def _obey(self, session: Session, nursery: trio.Nursery) -> None:
        async for message in self._inbox:
            match message:
                case wire.Close():
                    return
                case wire.Call() if message.method in wire.TAKES_LONG:
                    scope = self._long_calls[message.id] = trio.CancelScope()
                    nursery.start_soon(self._answer_in_time, session, message, scope)
                case wire.Call():
                    async with self._reply_first:
                        await self._answer(session, message)
                case wire.Stop():
                    await self._stop(session, message)
                case wire.Cancel(id) if id in self._long_calls:
                    self._long_calls[id].cancel()
                case wire.Reply(id) if id in self._asks:
                    self._asks[id].send_nowait(message)

    async def _stop(self, session: Session, stop: wire.Stop) -> None:
        if (turn := self._turns.get(stop.turn_id)) is not None:
            if stop.after_step:
                turn.stop_after_step()
            else:
                turn.interrupt_nowait()
                self._stopped = turn
        elif stop.has_no_handle:
            with suppress(SessionClosed):
                await session.submit(Interrupt(stop.turn_id))

    async def _answer_in_time(
        self, session: Session, call: wire.Call, scope: trio.CancelScope
    ) -> None:
        with scope:
            await self._answer(session, call)
        del self._long_calls[call.id]
        if scope.cancelled_caught:
            self._post_state(session)
            self._post(wire.Reply.of_error(call.id, ClusterError("The call was cancelled.")))

    async def _answer(self, session: Session, call: wire.Call) -> None:
        try:
            reply = wire.Reply.of(call.id, await self._perform(session, call))
        except Exception as error:
            reply = wire.Reply.of_error(call.id, error)
        self._post_state(session)
        self._post(reply)

    async def _perform(self, session: Session, call: wire.Call) -> object:
        arguments, options = wire.unpack(call.arguments)
        target = session if call.turn_id is None else self._turns.get(call.turn_id)
        if target is None:
            raise NoActiveTurn(f"Turn {call.turn_id} is not active.")
        if call.method == "set_tools":
            session.set_tools(*arguments)
            return None
        value = await getattr(target, call.method)(*arguments, **options)
        if not isinstance(value, Turn):
            return value
        self._turns[value.id] = value
        if wire.has_output(call.method, options):
            self._with_output.add(value.id)
        return value.id

    async def _ask(self, callback: str, request: Request) -> object:
        id = next(self._ask_ids)
        self._asks[id], replies = trio.open_memory_channel[wire.Reply](1)
        self._post(wire.Ask(id, callback, request))
        try:
            return (await replies.receive()).unwrap()
        except trio.Cancelled:
            self._post(wire.Cancel(id))
            raise
        finally:
            del self._asks[id]

    async def _forward(self, session: Session, events: Subscription[Event]) -> None:
        async for first in events:
            if self._stopped is not None and not isinstance(first, TerminalEvent):
                with trio.move_on_after(ENDING_SECONDS):
                    await self._stopped.result()
            batch, self._stopped = [first], None
            with suppress(trio.WouldBlock, trio.EndOfChannel):
                while len(batch) < EVENTS_PER_MESSAGE:
                    batch.append(events.receive_nowait())
            results = {}
            for ending in (each for each in batch if isinstance(each, TerminalEvent)):
                turn = self._turns.pop(ending.turn_id, None)
                if turn is not None and turn.id in self._with_output:
                    self._with_output.remove(turn.id)
                    with suppress(ClusterError):  # the driver then says that there is no output
                        results[turn.id] = wire.pack(await turn.result(), "A result")
            async with self._reply_first:
                if not all(isinstance(each, Delta) for each in batch):
                    self._post_state(session)
                self._post(wire.Events([*map(_portable, batch)], results))
            await self._wait_for_room()
        self.take(wire.Close())  # after a Shutdown op

    def _post_state(self, session: Session) -> None:
        old, new = self._history, session.history
        kept = min(len(old), len(new))
        while kept and old[kept - 1] is not new[kept - 1]:
            kept -= 1
        if old[:kept] != new[:kept]:
            kept = 0
        now = {name: getattr(session, name) for name in wire.MIRRORED}
        known = self._mirrored.items()
        changed = {name: value for name, value in now.items() if (name, value) not in known}
        if changed or not kept == len(old) == len(new):
            self._history, self._mirrored = new, now
            self._post(wire.State(kept, new[kept:], changed))


def _portable(event: Event) -> Event:
    """A model or a task of the user's may raise errors of its own."""
    if isinstance(event, AgentEvent):
        return attrs.evolve(event, event=_portable(event.event))
    if isinstance(event, ErrorEvent | StreamError | TurnComplete) and event.error is not None:
        return attrs.evolve(event, error=wire.portable(event.error))
    return event


async def _last_turn(store: Store, thread_id: str) -> str | None:
    last = None

    def take(record: Record) -> None:
        nonlocal last
        if isinstance(record, TurnStarted):
            last = record.turn_id

    await store.replay(thread_id, take)
    return last
