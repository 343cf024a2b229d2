"""A thread's items, kept valid for a strict server. Nothing in here does I/O."""

from .history import HOUSEKEEPING, IMAGES_DROPPED, History, without_images
from .repair import STREAM_CUT, TURN_ABORTED, closing_records, interrupted_output, valid_call
from .replay import Replay
from .shrinking import SESSION_CONTEXT, SUMMARY, choose_kept, cut_to
from .tokens import estimate

__all__ = [
    "HOUSEKEEPING",
    "IMAGES_DROPPED",
    "SESSION_CONTEXT",
    "STREAM_CUT",
    "SUMMARY",
    "TURN_ABORTED",
    "History",
    "Replay",
    "choose_kept",
    "closing_records",
    "cut_to",
    "estimate",
    "interrupted_output",
    "valid_call",
    "without_images",
]
