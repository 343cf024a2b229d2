"""The libraries under test, each behind the same small protocol."""

from .libraries import FLOOR, LIBRARIES, OURS, Library
from .protocol import API_KEY, MODEL, Conversation, Heard, Subject

__all__ = [
    "API_KEY",
    "FLOOR",
    "LIBRARIES",
    "MODEL",
    "OURS",
    "Conversation",
    "Heard",
    "Library",
    "Subject",
]
