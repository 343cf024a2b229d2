"""The model protocol, and the Responses API as an implementation of it."""

from .base import (
    Completed,
    Connection,
    ItemAdded,
    ItemDone,
    Model,
    ModelEvent,
    Prewarmer,
    Prompt,
    RateLimitsReported,
    ReasoningChunk,
    RemoteCompactor,
    TextChunk,
    UsageReported,
)
from .responses import Responses
from .retry import RetryPolicy

__all__ = [
    "Completed",
    "Connection",
    "ItemAdded",
    "ItemDone",
    "Model",
    "ModelEvent",
    "Prewarmer",
    "Prompt",
    "RateLimitsReported",
    "ReasoningChunk",
    "RemoteCompactor",
    "Responses",
    "RetryPolicy",
    "TextChunk",
    "UsageReported",
]
