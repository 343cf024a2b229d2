"""What a driver and a worker say to each other about one session, in order.

Anything of the user's travels as bytes, so that a value that cannot be pickled or loaded fails
one call, and not the batch that it shares with other sessions.
"""

import pickle
from collections.abc import Mapping
from typing import Any

import attrs

from .. import Event, Item
from ..protocol.errors import explain
from ..protocol.requests import Request
from .errors import ClusterError

POLL_SECONDS = 0.5
"""An idle worker answers a poll after this long, so that each side knows that the other lives."""
TAKES_LONG = frozenset({"compact", "rollback", "diff", "interrupt_tree"})
MIRRORED = (
    "settings",
    "usage",
    "rate_limits",
    "terminals",
    "mailbox",
    "agents",
    "mcp_servers",
    "active_turn",
)


def pack(value: object, what: str) -> bytes:
    from ray import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))  # type: ignore[no-untyped-call]
    except Exception as error:
        raise ClusterError(f"{what} cannot be sent to another process: {explain(error)}") from error


def unpack(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise ClusterError(
            f"A value from another process cannot be loaded: {explain(error)}. "
            "The driver and its workers need the same modules."
        ) from error


def has_output(method: str, options: Mapping[str, Any]) -> bool:
    """Whether `result.output` of the turn that this call starts can be other than its text."""
    forms = (options.get("output_type"), options.get("output_schema"))
    return method in ("start_task", "start_review") or forms != (None, None)


def portable[E: Exception](error: E) -> E | ClusterError:
    """The error, or its message if it would not survive the trip."""
    try:
        unpack(pack(error, "An error"))
    except ClusterError:
        return ClusterError(explain(error))
    return error


def pack_error(error: Exception) -> bytes:
    return pack(portable(error), "An error")


@attrs.frozen
class Open:
    options: bytes
    """The arguments of `open_session`."""
    callbacks: tuple[str, ...]
    move: bytes | None
    """After a worker's death: the arguments that have changed since, and the driver's ledger."""


@attrs.frozen
class Call:
    id: int
    method: str
    arguments: bytes
    turn_id: str | None = None
    """Set for a method of a turn."""


@attrs.frozen
class Stop:
    turn_id: str
    after_step: bool = False
    has_no_handle: bool = False
    """The turn may have been started by an op."""


@attrs.frozen
class Close:
    pass


@attrs.frozen
class Cancel:
    """Withdraws the sender's `Call` or `Ask`."""

    id: int


@attrs.frozen
class Reply:
    """Answers a `Call` or an `Ask`. `value` is a packed result, or a packed error."""

    id: int
    value: bytes
    failed: bool = False

    @classmethod
    def of(cls, id: int, value: object) -> Reply:
        return cls(id, pack(value, "A result"))

    @classmethod
    def of_error(cls, id: int, error: Exception) -> Reply:
        return cls(id, pack_error(error), failed=True)

    def unwrap(self) -> Any:
        if self.failed:
            raise unpack(self.value)
        return unpack(self.value)


@attrs.frozen
class Ask:
    id: int
    callback: str
    request: Request


@attrs.frozen
class State:
    """History is now its first `kept` items, and then `added`."""

    kept: int
    added: tuple[Item, ...]
    changed: Mapping[str, Any]


@attrs.frozen
class Events:
    events: list[Event]
    results: Mapping[str, bytes]
    """The packed results of those turns that have more to give than their ending."""


@attrs.frozen
class Opened:
    thread_id: str
    last_turn_id: str | None = None
    missed: list[Event] = attrs.Factory(list)
    """What the dead worker would have said."""
    found: Mapping[int, str] = attrs.Factory(dict)
    """For each unanswered call whose input did reach the thread, the id of its message."""


@attrs.frozen
class Closed:
    error: bytes | None


ToWorker = Open | Call | Stop | Close | Cancel | Reply
ToDriver = Opened | State | Events | Reply | Ask | Cancel | Closed
