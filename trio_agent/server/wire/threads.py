"""Codex's `Thread` object."""

from ... import ThreadInfo
from ..rpc import Json

PROTOCOL_VERSION = "0.173.0"
"""The release of Codex whose protocol this is. Clients switch features on by it."""


def thread_of(info: ThreadInfo, cwd: str, provider: str) -> Json:
    """As one that is stored and not loaded. `cwd` serves if it has had no turn."""
    return {
        "id": info.id,
        "sessionId": info.id,
        "cliVersion": PROTOCOL_VERSION,
        "createdAt": int(info.created_at),
        "updatedAt": int(info.updated_at),
        "cwd": info.cwd or cwd,
        "ephemeral": False,
        "modelProvider": provider,
        "name": info.name,
        "preview": info.preview,
        "projectId": None,
        "source": "appServer",
        "status": {"type": "notLoaded"},
        "turns": [],
    }
