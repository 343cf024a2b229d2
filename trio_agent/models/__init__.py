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
    ReasoningCounted,
    RemoteCompactor,
    TextChunk,
    UsageReported,
    Warned,
)
from .chat import Chat
from .responses import Responses
from .retry import RetryPolicy
from .routing import Fallback, Providers, settle_provider

__all__ = [
    "Chat",
    "Completed",
    "Connection",
    "Fallback",
    "ItemAdded",
    "ItemDone",
    "Model",
    "ModelEvent",
    "Prewarmer",
    "Prompt",
    "Providers",
    "RateLimitsReported",
    "ReasoningChunk",
    "ReasoningCounted",
    "RemoteCompactor",
    "Responses",
    "RetryPolicy",
    "TextChunk",
    "UsageReported",
    "Warned",
    "settle_provider",
]
