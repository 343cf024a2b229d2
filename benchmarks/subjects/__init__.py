"""The libraries under test, each behind the same small protocol."""

from .libraries import LIBRARIES, OURS, Library
from .protocol import API_KEY, MODEL, Conversation, Heard, Subject, ToolName

__all__ = [
    "API_KEY",
    "LIBRARIES",
    "MODEL",
    "OURS",
    "Conversation",
    "Heard",
    "Library",
    "Subject",
    "ToolName",
]
