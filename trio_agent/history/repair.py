"""Turn what a model, an interrupt or a crash left behind into history that a server accepts."""

import re
from collections.abc import Container

import attrs

from ..protocol.events import TurnAborted
from ..protocol.items import Notice, ToolCall, ToolOutput, new_id
from ..protocol.records import Record
from .history import HOUSEKEEPING, History

TURN_ABORTED = Notice(
    kind="turn_aborted",
    text=(
        "<turn_aborted>\nThe previous turn was stopped before it finished. Whatever it had "
        "started may be half done, so check before you repeat any of it.\n</turn_aborted>"
    ),
)
STREAM_CUT = Notice(
    kind="stream_cut",
    text=(
        "<stream_cut>\nThe connection broke in the middle of your last message. "
        "Give that message again, from its start.\n</stream_cut>"
    ),
)

_VALID_ID = re.compile(r"[!-~]{1,64}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def valid_call(call: ToolCall, taken_ids: Container[str]) -> ToolCall:
    """The call with an id and a name that a server takes back."""
    usable = _VALID_ID.fullmatch(call.id) and call.id not in taken_ids
    return attrs.evolve(
        call,
        id=call.id if usable else new_id("call"),
        name=_NOT_IN_A_NAME.sub("_", call.name[:64]) or "unnamed",
    )


def interrupted_output(output_so_far: str) -> str:
    text = "The call was interrupted before it finished."
    return f"{text} Output so far:\n{output_so_far}" if output_so_far else text


def closing_records(history: History) -> list[Record]:
    """The records that end a turn whose process died. Its calls are never run again."""
    if (turn := history.open_turn) is None:
        return []
    outputs = [
        ToolOutput(
            call_id=call.id,
            text="The program ended during this call. Its result is unknown: it may have run "
            "in full, in part or not at all.",
            status="unknown",
            freeform=call.freeform,
        )
        for call in history.unanswered_calls
    ]
    marker = (
        [] if turn.kind in HOUSEKEEPING or history.items[-1:] == (TURN_ABORTED,) else [TURN_ABORTED]
    )
    return [*outputs, *marker, TurnAborted(turn_id=turn.turn_id, reason="interrupted")]
