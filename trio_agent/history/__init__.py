"""A thread's items, kept valid for a strict server. Nothing in here does I/O."""

from .history import IMAGES_DROPPED, History
from .repair import STREAM_CUT, TURN_ABORTED, closing_records, interrupted_output, valid_call

__all__ = [
    "IMAGES_DROPPED",
    "STREAM_CUT",
    "TURN_ABORTED",
    "History",
    "closing_records",
    "interrupted_output",
    "valid_call",
]
