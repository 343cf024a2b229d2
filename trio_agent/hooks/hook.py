"""What a hook is."""

import functools
import inspect
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import attrs

from .matching import compile_matcher, matches

HookEvent = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PreCompact",
    "PostCompact",
    "Stop",
    "AfterAgent",
]
HookFunction = Callable[[dict[str, Any]], Awaitable[dict[str, Any] | str | None]]

EVENTS: tuple[HookEvent, ...] = get_args(HookEvent)
GUARDS: tuple[HookEvent, ...] = ("UserPromptSubmit", "PreToolUse", "PermissionRequest")
BLOCKABLE: tuple[HookEvent, ...] = (*GUARDS, "PostToolUse", "Stop")
DEFAULT_TIMEOUT = 600

_NAME_LIMIT = 100


def _runnable(run: HookFunction | str | Sequence[str]) -> HookFunction | str | tuple[str, ...]:
    if callable(run):
        if not any(map(inspect.iscoroutinefunction, (run, type(run).__call__))):
            raise TypeError(f"The hook {run!r} must be an async function.")
        return run
    words = [run] if isinstance(run, str) else run
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise TypeError(f"A hook is an async function, a string or a list of strings, not {run!r}.")
    if not words or not words[0].strip():
        raise ValueError("The command is empty.")
    if any("\0" in word for word in words):
        raise ValueError("The command has a NUL character.")
    return run if isinstance(run, str) else tuple(words)


def _variables(env: Mapping[str, str]) -> Mapping[str, str]:
    if not all(isinstance(text, str) for pair in dict(env).items() for text in pair):
        raise TypeError("The names and values in env must be strings.")
    return dict(env)


@attrs.frozen
class Hook:
    """Runs an async function, a shell command or an argv whenever `event` occurs."""

    event: HookEvent
    run: HookFunction | str | tuple[str, ...] = attrs.field(converter=_runnable)
    matcher: str | None = attrs.field(default=None, kw_only=True)
    """Names separated by `|`, or else a regular expression. By default everything matches."""
    timeout: float = attrs.field(default=DEFAULT_TIMEOUT, kw_only=True)
    on_failure: Literal["block", "continue"] | None = attrs.field(default=None, kw_only=True)
    """By default a guard that fails blocks, and any other hook does not."""
    env: Mapping[str, str] = attrs.field(
        factory=dict, kw_only=True, converter=_variables, repr=False, hash=False
    )
    """More variables for a command."""
    source: str | None = attrs.field(default=None, kw_only=True, eq=False)
    """The file that declares it."""
    _pattern: re.Pattern[str] = attrs.field(init=False, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        if self.event not in EVENTS:
            raise ValueError(f"{self.event!r} is not one of the events {', '.join(EVENTS)}.")
        if type(self.timeout) not in (int, float) or not self.timeout > 0:
            raise ValueError(f"The timeout must be seconds above 0, not {self.timeout!r}.")
        if self.on_failure not in (None, "block", "continue"):
            raise ValueError(f'A failure can "block" or "continue", not {self.on_failure!r}.')
        if self.on_failure is None:
            object.__setattr__(self, "on_failure", "block" if self.event in GUARDS else "continue")
        object.__setattr__(self, "_pattern", compile_matcher(self.matcher))

    @property
    def name(self) -> str:
        """The function's name or the start of the command, for warnings."""
        run = self.run.func if isinstance(self.run, functools.partial) else self.run
        if callable(run):
            return str(getattr(run, "__name__", type(run).__name__))
        line = " ".join((run if isinstance(run, str) else shlex.join(run)).split())
        return line if len(line) <= _NAME_LIMIT else f"{line[:_NAME_LIMIT]}…"

    def applies_to(self, subject: str | None) -> bool:
        return matches(self._pattern, subject)
