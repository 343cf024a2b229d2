"""Read one hook's reply, or its failure, as an outcome."""

from typing import Any

import orjson

from ..protocol.text import shorten
from .errors import HookFailed
from .hook import BLOCKABLE, GUARDS, Hook, HookEvent
from .outcome import Outcome
from .reply import OUTPUT_LIMIT, Reply

TEXT_LIMIT = 10_000
"""Characters kept of each context, reason and message."""

_FAILURE_LIMIT = 1_000
_BLOCK_STATUS = 2
_PLAIN_TEXT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
_JSON_TYPES: dict[type, str] = {str: "a string", bool: "true or false", dict: "an object"}


def read_reply(hook: Hook, reply: Reply) -> Outcome:
    """Raises `HookFailed` if the reply is a failure, or makes no sense for the event."""
    complaint = reply.stderr.text(TEXT_LIMIT).strip()
    if reply.status == _BLOCK_STATUS and complaint and hook.event in BLOCKABLE:
        return Outcome(blocked=True, reasons=(complaint,))
    if reply.status:
        ending = "exited with status" if reply.status > 0 else "was killed by signal"
        raise HookFailed(f"it {ending} {abs(reply.status)}: {complaint}".removesuffix(": "))
    output = reply.stdout.text().removeprefix("\ufeff").strip()
    if not output.startswith("{"):
        text = reply.stdout.text(TEXT_LIMIT).strip()
        return Outcome(context=(text,) if text and hook.event in _PLAIN_TEXT_IS_CONTEXT else ())
    if reply.stdout.size > OUTPUT_LIMIT:
        raise HookFailed(f"its JSON is over {OUTPUT_LIMIT:,} characters")
    try:
        return _read_answer(hook, _Fields(orjson.loads(output)))
    except orjson.JSONDecodeError as error:
        raise HookFailed(f"its output is not valid JSON: {error}") from None


def read_failure(hook: Hook, problem: str) -> Outcome:
    message = f"{_title(hook)} failed: {shorten(problem, _FAILURE_LIMIT)}"
    if hook.on_failure == "continue" or hook.event == "Stop":
        return Outcome(warnings=(message,))
    if hook.event in BLOCKABLE:
        return Outcome(blocked=True, reasons=(message,), warnings=(message,))
    return Outcome(stop=True, stop_reason=message, warnings=(message,))


class _Fields:
    """A JSON object whose fields are checked as they are taken. Null counts as absent."""

    def __init__(self, values: dict[str, Any] | None) -> None:
        self.unread = {name: value for name, value in (values or {}).items() if value is not None}

    def take[T](self, name: str, kind: type[T]) -> T | None:
        value = self.unread.pop(name, None)
        if value is None or isinstance(value, kind):
            return value
        raise HookFailed(f"{name} must be {_JSON_TYPES[kind]}")

    def choice(self, name: str, *choices: str) -> str | None:
        value = self.take(name, str)
        if value is None or value in choices:
            return value
        raise HookFailed(f"{name} must be {' or '.join(choices)}, not {value!r}")

    def texts(self, name: str) -> tuple[str, ...]:
        return _texts(self.take(name, str) or "")


def _read_answer(hook: Hook, answer: _Fields) -> Outcome:
    specific = _Fields(answer.take("hookSpecificOutput", dict))
    specific.choice("hookEventName", hook.event)
    answer.take("suppressOutput", bool)  # Output is never shown, so there is nothing to suppress.
    stop = answer.take("continue", bool) is False
    stop_reason = next(iter(answer.texts("stopReason")), None)
    warnings = answer.texts("systemMessage")
    context = specific.texts("additionalContext")
    update = specific.take("updatedInput", dict) if hook.event == "PreToolUse" else None

    decision, reasons = answer.choice("decision", "block", "approve"), answer.texts("reason")
    permission, permission_reasons = _read_permission(hook.event, specific)
    blocked = decision == "block" or permission == "deny"
    reasons = permission_reasons or reasons
    if blocked and hook.event not in BLOCKABLE:
        blocked = False
        warnings += (f"{_title(hook)} cannot block. To end the turn, answer continue: false.",)
    if blocked and hook.event == "Stop" and not reasons:
        blocked = False
        warnings += (f"{_title(hook)} blocked without a prompt, and is ignored.",)

    unknown = [*answer.unread, *specific.unread]
    if unknown and hook.event in GUARDS and not (blocked or stop):  # It may be a misspelt refusal.
        raise HookFailed(f"its answer has unknown fields: {', '.join(unknown)}")
    return Outcome(
        blocked=blocked,
        reasons=reasons if blocked else (),
        stop=stop,
        stop_reason=stop_reason if stop else None,
        context=context,
        updated_input=update,
        allowed=permission == "allow" and hook.event == "PermissionRequest",
        warnings=warnings,
    )


def _read_permission(event: HookEvent, specific: _Fields) -> tuple[str | None, tuple[str, ...]]:
    if event == "PreToolUse":
        permission = specific.choice("permissionDecision", "allow", "deny")
        return permission, specific.texts("permissionDecisionReason")
    if event != "PermissionRequest" or (given := specific.take("decision", dict)) is None:
        return None, ()
    decision = _Fields(given)
    behavior, message = decision.choice("behavior", "allow", "deny"), decision.texts("message")
    # Other fields may be conditions, without which the hook would not have allowed it.
    if behavior is None or (behavior == "allow" and decision.unread):
        raise HookFailed("decision takes a behavior and an optional message")
    return behavior, message


def _texts(text: str) -> tuple[str, ...]:
    return (shorten(text.strip(), TEXT_LIMIT),) if text.strip() else ()


def _title(hook: Hook) -> str:
    return f"The {hook.event} hook `{hook.name}`"
