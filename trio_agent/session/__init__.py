"""A thread's live state: the reactor, the task lifecycle and the handles that users hold."""

from .handle import Turn
from .opening import load_history, open_session
from .result import TurnResult
from .session import Session

__all__ = ["Session", "Turn", "TurnResult", "load_history", "open_session"]
