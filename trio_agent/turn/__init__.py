"""The sampling loop, and the narrow things that it works with."""

from .desk import Desk, Responders, wait_for_op
from .extensions import Extension
from .inbox import Inbox
from .loop import run_turn
from .sampler import Sampler
from .step import Step, Steps, TurnContext
from .transcript import Transcript

__all__ = [
    "Desk",
    "Extension",
    "Inbox",
    "Responders",
    "Sampler",
    "Step",
    "Steps",
    "Transcript",
    "TurnContext",
    "run_turn",
    "wait_for_op",
]
