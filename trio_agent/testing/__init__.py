"""A scripted model, faults to inject, and a checker of the eight promises. See docs/testing.md."""

from .checker import open_checked_session
from .faults import FAULTS, disturb_turn
from .promises import PromiseBroken
from .replies import (
    Reply,
    calls,
    calls_raw,
    compacts,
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
from .store_contract import STORE_CHECKS, check_store
from .stores import FaultyStore
from .strict import request_problems

__all__ = [
    "FAULTS",
    "STORE_CHECKS",
    "FaultyStore",
    "PromiseBroken",
    "Reply",
    "ScriptedModel",
    "ScriptedServer",
    "calls",
    "calls_raw",
    "check_store",
    "compacts",
    "disturb_turn",
    "drops",
    "fails",
    "goes_on",
    "has_headers",
    "open_checked_session",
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
