"""A scripted model for tests, in process or over HTTP. See docs/testing.md."""

from .replies import (
    Reply,
    calls,
    calls_raw,
    drops,
    fails,
    goes_on,
    has_headers,
    pauses,
    says,
    sends,
    stalls,
    thinks,
    uses,
    waits,
)
from .scripted import ScriptedModel
from .server import ScriptedServer, serve
from .stores import FaultyStore
from .strict import request_problems

__all__ = [
    "FaultyStore",
    "Reply",
    "ScriptedModel",
    "ScriptedServer",
    "calls",
    "calls_raw",
    "drops",
    "fails",
    "goes_on",
    "has_headers",
    "pauses",
    "request_problems",
    "says",
    "sends",
    "serve",
    "stalls",
    "thinks",
    "uses",
    "waits",
]
