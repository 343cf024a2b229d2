"""One turn, with every fault on offer to a chaos sweep."""

import logging
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import trio

from .. import (
    ActiveTurnNotSteerable,
    InterAgentCommunication,
    Interrupt,
    Model,
    NoActiveTurn,
    Session,
    SessionClosed,
    SessionTask,
    Shutdown,
    Store,
    TaskContext,
    Transcript,
    Turn,
    TurnResult,
    UserInput,
)
from .checker import WRITE_SECONDS, open_checked_session
from .replies import fails, has_headers
from .scripted import Scripted, ScriptedModel
from .stores import FaultyStore

if TYPE_CHECKING:
    from nurseries.chaos import Chaos

OUTAGE_SECONDS = 1
"""Longer than an abort waits for the store. Two in a row are shorter than closing waits."""
OUTER_CANCELLATION = "outer cancellation"


class _Replacement:
    kind = span_name = "replacement"

    async def run(self, context: TaskContext) -> None:
        await trio.lowlevel.checkpoint()

    def abort(self, transcript: Transcript) -> None:
        pass


class _Target:
    def __init__(
        self, session: Session, turn: Turn, model: ScriptedModel, store: FaultyStore
    ) -> None:
        self.session, self.turn, self.model, self.store = session, turn, model, store

    async def steer_then_interrupt(self) -> None:
        await _unless_refused(self.turn.steer("A steer before an interrupt"))
        await self.turn.interrupt()

    async def outage(self, begin: Callable[[], None]) -> None:
        begin()
        await trio.sleep(OUTAGE_SECONDS)
        self.store.heal()


async def _unless_refused(request: Awaitable[object]) -> None:
    with suppress(ActiveTurnNotSteerable, NoActiveTurn, SessionClosed):
        await request


@contextmanager
def _no_warning_log() -> Iterator[None]:
    """The faults provoke hundreds of warnings in a sweep, which would bury its report."""
    logger = logging.getLogger("trio_agent")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


_TOO_MANY = fails(429) + has_headers({"retry-after": "1"})
_MAIL = InterAgentCommunication("News", author="/elsewhere", trigger_turn=True)
_ACTIONS: dict[str, Callable[[_Target], object]] = {
    "interrupt": lambda at: at.turn.interrupt_nowait(),
    "interrupt op": lambda at: _unless_refused(at.session.submit(Interrupt())),
    "replacement": lambda at: _unless_refused(at.session.start_task(_Replacement())),
    "shutdown": lambda at: _unless_refused(at.session.submit(Shutdown())),
    "steer": lambda at: _unless_refused(at.turn.steer("A steer")),
    "steer or start": lambda at: _unless_refused(at.session.submit(UserInput("More input"))),
    "steer then interrupt": _Target.steer_then_interrupt,
    "mail": lambda at: _unless_refused(at.session.submit(_MAIL)),
    "interrupt tree": lambda at: at.session.interrupt_tree(),
    "stream cut": lambda at: at.model.cut_stream(),
    "stream stall": lambda at: at.model.stall_stream(),
    "429": lambda at: at.model.replies.appendleft(_TOO_MANY),
    "500": lambda at: at.model.replies.appendleft(fails(500)),
    "store fails": lambda at: at.outage(at.store.fail),
    "store hangs": lambda at: at.outage(at.store.hang),
    "unread subscriber": lambda at: at.session.subscribe(),
}
FAULTS = (OUTER_CANCELLATION, *_ACTIONS)


async def disturb_turn(
    chaos: Chaos,
    *replies: Scripted,
    faults: Collection[str] = FAULTS,
    task: SessionTask | None = None,
    store: Store | None = None,
    model: ScriptedModel | None = None,
    through: Model | None = None,
    **options: Any,
) -> TurnResult | None:
    """Run one turn with `faults` on offer, in a session that checks the eight promises.

    The model gives `replies`, then says "Done." With a `task`, the turn is that task. `options`
    go to `open_checked_session`. To go over HTTP, pass the `model` that you serve, and its client
    as `through`. Returns the result, or None after an outer cancellation.
    """
    if unknown := set(faults).difference(FAULTS):
        raise ValueError(f"Unknown faults {sorted(unknown)}. Choose from {FAULTS}.")
    model = model or ScriptedModel(then="Done.")
    model.replies += replies
    store = FaultyStore(store, delay=0 if store else WRITE_SECONDS)
    result = None
    with _no_warning_log(), trio.CancelScope() as outer, ExitStack() as offers:
        if OUTER_CANCELLATION in faults:
            offers.enter_context(chaos.fault(OUTER_CANCELLATION, outer.cancel))
        async with open_checked_session(through or model, store=store, **options) as session:
            turn = await (session.start_task(task) if task else session.start_turn("Go"))
            target = _Target(session, turn, model, store)
            for name, action in _ACTIONS.items():
                if name in faults:
                    offers.enter_context(chaos.fault(name, action, target))
            result = await turn.result()
            await chaos.calm()
    await chaos.calm()
    return result
