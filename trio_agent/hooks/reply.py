"""What a hook gave back, in one form for commands and functions."""

import json

import attrs

from ..protocol.text import HeadAndTail, well_formed
from .errors import HookFailed

OUTPUT_LIMIT = 2_000_000
"""Characters kept of each output stream."""


@attrs.frozen
class Reply:
    stdout: HeadAndTail
    stderr: HeadAndTail
    status: int


def to_json_text(value: object) -> str:
    # Unescaped, so that a hook can grep for any word. Paths and the like go as strings.
    return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))


def reply_of_function(returned: object) -> Reply:
    stdout = HeadAndTail(OUTPUT_LIMIT)
    if isinstance(returned, dict):
        stdout.add(to_json_text(returned))
    elif isinstance(returned, str):
        stdout.add(well_formed(returned))
    elif returned is not None:
        raise HookFailed(f"it returned a {type(returned).__name__}, not a dict, a str or None")
    return Reply(stdout, HeadAndTail(OUTPUT_LIMIT), 0)
