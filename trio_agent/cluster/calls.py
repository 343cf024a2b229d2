"""A driver's calls to its session, which outlast the worker that they were sent to."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import trio

from .. import SessionClosed, WarningEvent
from ..protocol.errors import explain
from . import messages as wire
from .errors import WorkerLost
from .ledger import Input
from .mirror import SessionMirror

CANCEL_SECONDS = 1
"""How long past the grace period a cancelled call waits to learn what became of it."""
MAX_SENDS = 3
"""A call may be what kills its workers."""
_SAFE_TO_REPEAT = ("set_tools", "diff", "interrupt_tree")


@attrs.define
class Pending:
    """A call without a reply."""

    call: wire.Call
    arguments: tuple[object, ...]
    input: Input | None
    opens: str | None
    """The kind of turn that it starts."""
    has_output: bool
    sends: int = 0
    abandoned: bool = False
    done: trio.Event = attrs.Factory(trio.Event)
    value: Any = None
    error: Exception | None = None


class Calls:
    def __init__(self, mirror: SessionMirror) -> None:
        self.post: Callable[[wire.ToWorker], None] | None = None
        """Set while the session is open on a worker."""
        self._mirror = mirror
        self._pending: dict[int, Pending] = {}
        self._ids = itertools.count()

    def tell(self, message: wire.ToWorker) -> None:
        """Without a worker it is dropped: the move ends whatever it was about."""
        if self.post is not None:
            self.post(message)

    def begin(
        self,
        method: str,
        *arguments: object,
        options: Mapping[str, Any] | None = None,
        input: Input | None = None,
        opens: str | None = None,
    ) -> Pending:
        if self._mirror.closing:
            raise SessionClosed(
                "The session is closed. Open another with resume= to go on."
            ) from self._mirror.failure
        packed = wire.pack((arguments, options or {}), f"An argument of {method}")
        turn_id = input.steers if input and method == "steer" else None
        call = wire.Call(next(self._ids), method, packed, turn_id)
        pending = Pending(call, arguments, input, opens, wire.has_output(method, options or {}))
        self._pending[call.id] = pending
        self._send(pending)
        return pending

    async def call(self, method: str, *arguments: object, **details: Any) -> Any:
        """Like a local call, this has either returned or, if cancelled, had no lasting effect.

        Only when the worker is too slow to tell can a cancelled input still reach the thread.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        pending = self.begin(method, *arguments, **details)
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

    async def wait_though_cancelled(self, event: trio.Event) -> None:
        with trio.move_on_after(self._mirror.limits.grace + CANCEL_SECONDS, shield=True):
            await event.wait()

    def take(self, reply: wire.Reply) -> None:
        try:
            value = reply.unwrap()
        except Exception as error:
            self._fail(reply.id, error)
        else:
            self.succeed(reply.id, value)

    def succeed(self, call_id: int, value: Any) -> None:
        pending = self._pending.pop(call_id)
        if (input := pending.input) is not None:
            input.accepted = True
            if value is not None:
                input.message = attrs.evolve(input.message, id=value)
        self._mirror.note_call(pending.call.method, pending.arguments, value)
        if pending.opens is not None:
            if pending.abandoned:
                self.tell(wire.Stop(value))
            value = self._mirror.expect_turn(value, pending.opens, has_output=pending.has_output)
        pending.value = value
        pending.done.set()

    def go_to(self, post: Callable[[wire.ToWorker], None]) -> None:
        """Send a new worker each call that cannot take effect twice, and fail the others."""
        self.post = post
        for call_id, pending in list(self._pending.items()):
            method = pending.call.method
            repeatable = not pending.sends or pending.input or method in _SAFE_TO_REPEAT
            if repeatable and not pending.abandoned and pending.sends < MAX_SENDS:
                self._send(pending)
            else:
                lost = f"The worker died during {method}, which may or may not have taken effect."
                self._fail(call_id, WorkerLost(lost))

    def fail_all(self, error: Exception) -> None:
        for call_id in list(self._pending):
            self._fail(call_id, error)

    def _send(self, pending: Pending) -> None:
        if self.post is not None:
            pending.sends += 1
            if pending.input is not None:
                self._mirror.ledger.inputs[pending.call.id] = pending.input
            self.post(pending.call)

    async def _took_effect(self, pending: Pending) -> bool:
        if pending.sends:
            self.tell(wire.Cancel(pending.call.id))
            await self.wait_though_cancelled(pending.done)
        return pending.done.is_set() and pending.error is None

    def _abandon(self, pending: Pending) -> None:
        pending.abandoned = True
        if not pending.sends:
            del self._pending[pending.call.id]

    def _fail(self, call_id: int, error: Exception) -> None:
        pending = self._pending.pop(call_id)
        self._mirror.ledger.inputs.pop(call_id, None)
        if pending.call.method == "set_tools" and not self._mirror.closing:  # nobody waits for it
            self._mirror.publish(WarningEvent(message=f"set_tools failed: {explain(error)}"))
        pending.error = error
        pending.done.set()
