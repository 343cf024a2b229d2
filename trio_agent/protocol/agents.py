"""Sub-agents: their limits, their names and their state."""

import re
from typing import Literal

import attrs

from .errors import InvalidInput
from .settings import COUNT
from .text import shorten

ROOT = "/root"
"""The path of the agent that the user talks to."""

AgentStatus = Literal["starting", "idle", "running", "completed", "interrupted", "failed", "closed"]

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@attrs.frozen(kw_only=True)
class SubAgents:
    """Lets the model start other agents. The limits are for the whole tree, without its root."""

    max_depth: int = attrs.field(default=3, validator=COUNT)
    max_running: int = attrs.field(default=8, validator=COUNT)
    """A call that would start one more turn fails at once, so nothing ever waits for a place."""
    max_open: int = attrs.field(default=128, validator=COUNT)
    max_tasks: int = attrs.field(default=1000, validator=COUNT)
    """How many tasks the agents may give each other until the user starts another turn."""


@attrs.frozen(kw_only=True)
class AgentInfo:
    path: str
    thread_id: str
    status: AgentStatus


def child_path(parent: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidInput(
            f"{shorten(name, 100)!r} cannot name an agent. Use up to 64 letters, digits, _ and -."
        )
    return f"{parent}/{name}"


def full_path(speaker: str, target: str) -> str:
    """A target with no leading slash is below the speaker."""
    return (target if target.startswith("/") else f"{speaker}/{target}").rstrip("/")


def is_below(path: str, ancestor: str) -> bool:
    return path.startswith(f"{ancestor}/")
