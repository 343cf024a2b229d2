"""What a hook gave back, in one form for commands and functions."""

import json

import attrs

from ..protocol.text import well_formed
from .errors import HookFailed

OUTPUT_LIMIT = 2_000_000
"""Characters kept of each output stream."""


@attrs.frozen
class Reply:
    stdout: str = ""
    stderr: str = ""
    status: int = 0
    stdout_size: int = attrs.Factory(lambda self: len(self.stdout), takes_self=True)
    """In characters, before any cut."""


def to_json_text(value: object) -> str:
    # Unescaped, so that a hook can grep for any word. Paths and the like go as strings.
    return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))


def reply_of_function(returned: object) -> Reply:
    if isinstance(returned, dict):
        return Reply(to_json_text(returned))
    if isinstance(returned, str | None):
        return Reply(well_formed(returned or ""))
    raise HookFailed(f"it returned a {type(returned).__name__}, not a dict, a str or None")
