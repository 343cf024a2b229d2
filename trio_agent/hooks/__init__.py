"""Functions and commands that run at fixed points of a turn. See docs/hooks.md."""

from .errors import HooksError
from .hook import Hook, HookEvent
from .loading import hooks_from, load_hooks
from .outcome import Outcome
from .runner import HookRunner

__all__ = ["Hook", "HookEvent", "HookRunner", "HooksError", "Outcome", "hooks_from", "load_hooks"]
