"""Patches that apply whole or not at all, the diff of a turn, and its undoing."""

from ..protocol.errors import DiffUnavailable
from .apply import apply_plan
from .errors import PatchError
from .plan import Plan, plan_patch
from .shell import patch_in_command
from .syntax import DESCRIPTION, GRAMMAR
from .tracker import DiffTracker
from .undo import undo_plan

__all__ = [
    "DESCRIPTION",
    "GRAMMAR",
    "DiffTracker",
    "DiffUnavailable",
    "PatchError",
    "Plan",
    "apply_plan",
    "patch_in_command",
    "plan_patch",
    "undo_plan",
]
