"""Starting, steering and stopping turns, and the other work that a thread does."""

from collections.abc import Awaitable, Callable
from functools import partial

import attrs
import trio

from ... import (
    ActiveTurnNotSteerable,
    AgentMessage,
    Compact,
    Interrupt,
    InterruptTree,
    NoActiveTurn,
    Notice,
    Review,
    RunUserShellCommand,
    Settings,
    TaskContext,
    ThreadSettings,
    Transcript,
    TurnActive,
    UserInput,
)
from ...history import HOUSEKEEPING
from ...protocol.images import BrokenImage
from ..rpc import INTERNAL_ERROR, INVALID_REQUEST, Json, RpcError, optional, required
from ..thread import LoadedThread
from ..wire import inputs
from ..wire.items import turn_of
from .base import LABELS, Call, Table
from .choosing import RIGHTS, TURN_CHOICES, apply_choices

TABLE = Table()

_INPUT = ("threadId", "input", "clientUserMessageId")
_NAMED_KINDS = ("review", "compact")


@TABLE.method("turn/start", *_INPUT, *TURN_CHOICES, *LABELS, "outputSchema", "toolOutput")
async def start(call: Call) -> Json:
    """As in Codex, it steers a turn that is running."""
    thread = call.thread
    op = inputs.external_message(call.params) or await _user_input(call, thread)
    changes = await apply_choices(call, thread)
    if call.arrival < thread.last_interrupt:  # or it would start a turn after the user said stop
        raise RpcError("An interrupt has overtaken this input, which was not used. Send it again.")
    _check_no_turn_keeps_its_rights(thread, changes)
    session, joined = thread.session, thread.session.active_turn
    if isinstance(op, UserInput):
        if joined is not None and op.output_schema is not None:
            raise RpcError("An outputSchema cannot be given to a turn that is running.")
        turn_id = _submit_input(call, thread, attrs.evolve(op, settings=changes), INTERNAL_ERROR)
    else:
        session.submit_now(ThreadSettings(changes))
        turn_id = session.submit_now(op, trace=call.trace)
    return {"turn": turn_of(joined.id if joined else turn_id)}


def _check_no_turn_keeps_its_rights(thread: LoadedThread, changes: Settings) -> None:
    """Input that asks for other permissions must not run under those of a turn that it joins."""
    if (active := thread.session.active_turn) is not None:
        for name in RIGHTS:
            if getattr(changes, name) not in (None, getattr(active.settings, name)):
                raise RpcError(f"A turn is running, and its {name} cannot change. Interrupt it.")


def _has_images(call: Call) -> bool:
    parts = call.params.get("input")
    return isinstance(parts, list) and any(
        isinstance(part, dict) and part.get("type") in ("image", "localImage") for part in parts
    )


@TABLE.method("turn/steer", *_INPUT, "expectedTurnId", waits_if=_has_images)
def steer(call: Call) -> Json | Awaitable[Json]:
    """Text is taken at once, so that an interrupt on the next line does not overtake it."""

    async def with_images() -> Json:
        return _steer(call, await _user_input(call, call.thread))

    return with_images() if _has_images(call) else _steer(call, _input_maker(call, call.thread)())


def _steer(call: Call, op: UserInput) -> Json:
    thread, expected = call.thread, required(call.params, "expectedTurnId")
    op = attrs.evolve(op, expected_turn_id=expected)
    try:
        _submit_input(call, thread, op, INVALID_REQUEST)
    except NoActiveTurn as error:
        raise _wrong_turn(thread, expected, "steer", "`") from error
    return {"turnId": expected}


@TABLE.method("turn/interrupt", "threadId", "turnId", in_order=False)
def interrupt(call: Call) -> Json:
    thread_id, turn_id = call.thread_id, required(call.params, "turnId")
    if thread_id not in call.threads.loaded and (root := call.threads.root_of(thread_id)):
        if (child := root.feed.children[thread_id]).turn_id != turn_id:
            raise RpcError("no active turn to interrupt")
        root.session.submit_now(InterruptTree(child.path), trace=call.trace)
        return {}
    thread = call.threads.get(thread_id)
    try:
        thread.session.submit_now(Interrupt(turn_id), trace=call.trace)
    except NoActiveTurn as error:
        raise _wrong_turn(thread, turn_id, "interrupt", "") from error
    thread.last_interrupt = call.arrival
    call.client.expects_an_ending = call.client in thread.audience.clients
    return {}


def _wrong_turn(thread: LoadedThread, expected: str, verb: str, quote: str) -> RpcError:
    """In Codex's words, which its SDK parses."""
    if (active := thread.session.active_turn) is None:
        return RpcError(f"no active turn to {verb}")
    return RpcError(
        f"expected active turn id {quote}{expected}{quote} but found {quote}{active.id}{quote}"
    )


def _input_maker(call: Call, thread: LoadedThread) -> Callable[[], UserInput]:
    text, images = inputs.text_and_images(call.params, thread.cwd)
    schema = optional(call.params, "outputSchema", Json)
    return partial(UserInput, text, images=images, output_schema=schema)


async def _user_input(call: Call, thread: LoadedThread) -> UserInput:
    make, slow = _input_maker(call, thread), _has_images(call)
    op = await trio.to_thread.run_sync(make, abandon_on_cancel=True) if slow else make()
    if problems := [image.problem for image in op.images if isinstance(image, BrokenImage)]:
        raise RpcError(" ".join(problems))
    return op


def _submit_input(call: Call, thread: LoadedThread, op: UserInput, busy_code: int) -> str:
    session, client_id = thread.session, optional(call.params, "clientUserMessageId")
    try:
        submission_id = session.submit_now(op, client_message_id=client_id, trace=call.trace)
    except ActiveTurnNotSteerable as error:
        kind = session.active_turn.kind if session.active_turn else None
        info = {"codexErrorInfo": {"activeTurnNotSteerable": {"turnKind": kind}}}
        raise RpcError(error.message, busy_code, info if kind in _NAMED_KINDS else None) from error
    thread.note_input(op.text)
    return submission_id


@TABLE.method("thread/settings/update", "threadId", *TURN_CHOICES, experimental=True)
async def update_settings(call: Call) -> Json:
    changes = await apply_choices(call, thread := call.thread)
    thread.session.submit_now(ThreadSettings(changes))
    return {}


@TABLE.method("review/start", "threadId", "target", "delivery")
def review(call: Call) -> Json:
    thread, (target, subject) = call.thread, inputs.review_target(call.params)
    if optional(call.params, "delivery") not in (None, "inline"):
        raise RpcError("A review is delivered inline. For one of its own, fork the thread first.")
    op = Review(target, thread.outfit.setup.review_model)
    turn_id = thread.session.submit_now(op, trace=call.trace)
    thread.feed.own.review_subjects[turn_id] = subject
    return {"turn": turn_of(turn_id), "reviewThreadId": thread.id}


@TABLE.method("thread/compact/start", "threadId")
def compact(call: Call) -> Json:
    call.thread.session.submit_now(Compact(), trace=call.trace)
    return {}


@TABLE.method("thread/shellCommand", "threadId", "command")
def shell_command(call: Call) -> Json:
    op = RunUserShellCommand(required(call.params, "command"))
    _idle(call).session.submit_now(op, trace=call.trace)
    return {}


@TABLE.method("thread/revert", "threadId", "beforeTurnId")
async def revert(call: Call) -> Json:
    thread, turn_id = _idle(call), required(call.params, "beforeTurnId")
    stored = await call.threads.read(thread.id)
    turns = [id for id, turn in stored.turns.items() if turn.start.kind not in HOUSEKEEPING]
    if turn_id not in turns:
        raise RpcError(f"The thread has no turn {turn_id}, or that turn is a compaction.")
    await thread.session.rollback(len(turns) - turns.index(turn_id))
    call.threads.forget_pages(thread.id)
    call.after_the_reply(thread.audience.tell, [("thread/reverted", {"threadId": thread.id})])
    return {"thread": thread.as_json()}


@TABLE.method("thread/inject_items", "threadId", "items")
async def inject_items(call: Call) -> Json:
    task = _Injection(inputs.injected_items(call.params))
    await (await _idle(call).session.start_task(task)).result()
    return {}


@attrs.define
class _Injection:
    kind = "inject"
    span_name = "session_task.inject"
    _items: list[AgentMessage | Notice]

    async def run(self, context: TaskContext) -> None:
        self.abort(context.transcript)
        await trio.lowlevel.checkpoint()

    def abort(self, transcript: Transcript) -> None:
        items, self._items = self._items, []
        for item in items:
            transcript.add(item)


def _idle(call: Call) -> LoadedThread:
    """For work that would take the place of a turn, where a Codex client does not expect that."""
    if (active := call.thread.session.active_turn) is not None:
        raise TurnActive(f"Turn {active.id} is running. Wait for it, or interrupt it.")
    return call.thread
