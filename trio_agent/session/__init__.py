"""A thread that is open for turns."""

from .children import watched
from .handle import Turn
from .opening import open_session
from .result import TurnResult
from .session import ActiveTurn, Session
from .threads import fork_thread, load_history

__all__ = [
    "ActiveTurn",
    "Session",
    "Turn",
    "TurnResult",
    "fork_thread",
    "load_history",
    "open_session",
    "watched",
]
