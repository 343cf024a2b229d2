"""Small parts of notifications: usage, hook runs, and the Guardian's verdicts."""

from ... import Denied, HookCompleted, HookStarted, Usage
from ...protocol.requests import Answer
from ..rpc import Json


def token_usage(last: Usage, total: Usage, window: int | None) -> Json:
    usage = {"last": _tokens(last), "total": _tokens(total), "modelContextWindow": window}
    return {"tokenUsage": usage}


def _tokens(usage: Usage) -> Json:
    return {
        "totalTokens": usage.total_tokens,
        "inputTokens": usage.input_tokens,
        "cachedInputTokens": usage.cached_input_tokens,
        "outputTokens": usage.output_tokens,
        "reasoningOutputTokens": usage.reasoning_output_tokens,
    }


def hook_run(started: HookStarted, cwd: str, now_ms: int) -> Json:
    return {
        "id": started.run_id,
        "eventName": started.event[0].lower() + started.event[1:],
        "handlerType": "command",
        "executionMode": "sync",
        "scope": "thread" if started.event == "SessionStart" else "turn",
        "sourcePath": started.source or cwd,
        "displayOrder": 0,
        "status": "running",
        "statusMessage": started.name,
        "startedAt": now_ms // 1000,
        "entries": [],
    }


def hook_outcome(ended: HookCompleted, now_ms: int) -> Json:
    kind = {"blocked": "feedback", "stopped": "stop", "failed": "error"}.get(ended.status)
    return {
        "status": ended.status,
        "completedAt": now_ms // 1000,
        "entries": [{"kind": kind or "warning", "text": text} for text in ended.messages],
    }


def guardian_verdict(answer: Answer | None) -> Json:
    if answer is None:
        return {"status": "aborted"}
    reason = answer.reason if isinstance(answer, Denied) else None
    return {"status": "approved" if answer == "approved" else "denied", "rationale": reason}
