"""The argument that Codex gives to its `notify` program."""

from collections.abc import Mapping
from typing import Any

from ..protocol.text import shorten
from .reply import to_json_text

_ARGUMENT_BYTES = 120_000  # Linux refuses an argument of 128 KiB.
_SHORTEST_CUT = 50


def notify_argument(payload: Mapping[str, Any]) -> str:
    """The payload under Codex's names, with the messages cut until it fits in an argument."""
    limit = _ARGUMENT_BYTES
    while len((argument := _encode(payload, limit)).encode()) > _ARGUMENT_BYTES:
        if (limit := limit // 2) < _SHORTEST_CUT:
            break
    return argument


def _encode(payload: Mapping[str, Any], limit: int) -> str:
    answer = payload.get("last_assistant_message")
    return to_json_text(
        {
            "type": "agent-turn-complete",
            "thread-id": payload.get("session_id"),
            "turn-id": payload.get("turn_id"),
            "cwd": payload["cwd"],
            "client": payload.get("client", "trio-agent"),
            "input-messages": [shorten(text, limit) for text in payload.get("input_messages", ())],
            "last-assistant-message": answer and shorten(answer, limit),
        }
    )
