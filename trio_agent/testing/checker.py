"""A session that checks the eight promises as it closes."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio

from nurseries import Subscription, open_sheltered_nursery

from .. import (
    Compacted,
    Event,
    Item,
    Limits,
    Model,
    RolledBack,
    Session,
    SessionClosed,
    Settings,
    Store,
    StoreError,
    Tool,
    TurnActive,
    load_history,
    open_session,
)
from ..protocol.events import TerminalEvent
from ..protocol.records import MailQueued
from ..store import read_all
from .evidence import Evidence
from .promises import PromiseBroken, check
from .scripted import PROBE
from .spies import spy_on_model, spy_on_session, spy_on_tools
from .stores import FaultyStore

WRITE_SECONDS = 0.001
"""The default store takes time, or an ending that did not wait for it would go unnoticed."""
CHECK_SECONDS = 600


@asynccontextmanager
async def open_checked_session(
    model: Model,
    *,
    tools: Iterable[Tool] = (),
    store: Store | None = None,
    limits: Limits | None = None,
    allow_stragglers: bool = False,
    **options: Any,
) -> AsyncIterator[Session]:
    """Like `open_session`, but raises `PromiseBroken` as the block ends or is cancelled.

    It runs one more turn, to see that the thread is still usable. Promise 2 is checked only
    under trio's virtual clock, where time is exact. The default store is in memory.

    Code that overstays its turn and is named in a warning breaks no promise of the runtime,
    but is reported under promise 6 unless `allow_stragglers` is set.
    """
    limits = limits or Limits()
    store = store or FaultyStore(delay=WRITE_SECONDS)
    seen = Evidence(grace=limits.grace)
    model, tools = spy_on_model(model, seen), spy_on_tools(tools, seen)
    options |= {"tools": tools, "store": store, "limits": limits}
    session, cut_short = None, None
    try:
        async with open_sheltered_nursery() as nursery, open_session(model, **options) as session:
            seen.source = session.subscribe()
            nursery.start_soon(_watch, session.subscribe(), seen, store, session.id, nursery)
            try:
                yield spy_on_session(session, seen)
                with suppress(SessionClosed, TurnActive):
                    await _try_the_next_turn(session, seen)
            finally:
                seen.stop_everyone()
    except (trio.Cancelled, StoreError) as error:  # noqa: ASYNC103 - raised again below
        cut_short = error

    if session is not None:
        with trio.fail_after(2 * CHECK_SECONDS, shield=True):  # a cancelled block is checked too
            seen.catch_up()
            await _read_back(seen, store, session.id, session.history)
            for thread_id, theirs in seen.sub_agents.items():
                await _read_back(theirs, store, thread_id, None)
            if seen.next_turn is None:
                options["resume"] = session.id
                async with open_session(model, **options) as resumed:
                    await _try_the_next_turn(resumed, seen)
        _judge(seen, allow_stragglers)
    if cut_short is not None:
        raise cut_short


async def _read_back(
    seen: Evidence, store: Store, thread_id: str, in_memory: tuple[Item, ...] | None
) -> None:
    seen.stored_history = await load_history(store, thread_id)
    seen.all_items = seen.history = seen.stored_history if in_memory is None else in_memory
    rewritten = any(isinstance(event, Compacted | RolledBack) for event in seen.events)
    if rewritten or seen.submitted_mail or in_memory is None:
        records = await read_all(store, thread_id)
        stored = [each for each in records if isinstance(each, Item)]
        seen.all_items = (*stored, *(each for each in seen.history if each not in stored))
        seen.mail = {each.mail.id for each in records if isinstance(each, MailQueued)}


async def _watch(
    events: Subscription[Event], seen: Evidence, store: Store, thread_id: str, nursery: trio.Nursery
) -> None:
    async def reload(turn_id: str) -> None:
        records = await read_all(store, thread_id)
        if not any(isinstance(each, TerminalEvent) and each.turn_id == turn_id for each in records):
            seen.unstored_turns.append(turn_id)

    reloaded: set[str] = set()
    async for _ in events:
        with suppress(trio.WouldBlock, trio.EndOfChannel):
            while True:  # these only wake the task, and each wait would be a step of the sweep
                events.receive_nowait()
        seen.catch_up()
        for turn_id in [each for each in seen.ended_at if each not in reloaded]:
            reloaded.add(turn_id)
            nursery.start_soon(reload, turn_id)


async def _try_the_next_turn(session: Session, seen: Evidence) -> None:
    with trio.move_on_after(CHECK_SECONDS):
        seen.next_turn = await session.run("Are you there?", settings=Settings(instructions=PROBE))


def _judge(seen: Evidence, allow_stragglers: bool) -> None:
    from trio.testing import MockClock  # it imports pytest, which `demo` can do without

    stragglers = []
    for each in (seen, *seen.sub_agents.values()):
        if not isinstance(trio.lowlevel.current_clock(), MockClock):
            each.stops.clear()
        each.next_turn = seen.next_turn
        check(each)
        stragglers += [said for turn in each.turns for said in each.warnings(turn, "straggler")]
    if stragglers and not allow_stragglers:
        raise PromiseBroken({6: stragglers})
