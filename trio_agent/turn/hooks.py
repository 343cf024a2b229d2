"""What hooks are told at each point of a turn, and what their outcome does to it."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs

from nurseries import StopToken

from ..hooks import Hook, HookEvent, HookRunner, Outcome
from ..protocol.codec import converter
from ..protocol.errors import HookStopped, LimitReached
from ..protocol.events import HookCompleted, HookStarted
from ..protocol.exact_json import load_json
from ..protocol.items import Notice, ToolCall, UserMessage, new_id
from ..protocol.requests import (
    ApprovalRequest,
    Decision,
    Denied,
    ExecApprovalRequest,
    PatchApprovalRequest,
    ToolApprovalRequest,
)
from ..tools import ToolResult
from .step import TurnContext
from .transcript import Transcript

_NOTHING = Outcome()
_CUT_SHORT = Outcome(blocked=True)
# Codex's hooks know these tools by other names and fields.
_RENAMED = {
    "exec_command": ("Bash", "cmd"),
    "write_stdin": ("Bash", "chars"),
    "apply_patch": ("apply_patch", "input"),
}


@attrs.define
class TurnHooks:
    _runner: HookRunner | None
    _turn: TurnContext
    _transcript: Transcript
    _token: StopToken
    _interrupt: Callable[[], None]
    _stop_blocks: int = attrs.field(default=0, init=False)

    def has(self, event: HookEvent) -> bool:
        return self._runner is not None and self._runner.has(event)

    async def run(self, event: HookEvent, subject: str | None = None, **fields: Any) -> Outcome:
        """Hooks that an interrupt cuts short count as blocking. With none, this does not wait."""
        if self._runner is None or not self._runner.has(event):
            return _NOTHING
        turn, outcome = self._turn, _CUT_SHORT
        payload = {
            "session_id": turn.thread_id,
            "turn_id": turn.turn_id,
            "model": turn.settings.model,
            "permission_mode": "bypassPermissions"
            if turn.settings.approval_policy == "never"
            else "default",
            "transcript_path": turn.transcript_path,
        }
        if not self._token.requested:
            with self._token.move_on_at_stop():
                outcome = await self._runner.run(event, payload | fields, subject, self._announced)
        for warning in outcome.warnings:
            self._transcript.warn(warning)
        if outcome.stop and event != "Stop":
            message = f"A {event} hook stopped the turn. {outcome.stop_reason or ''}".strip()
            if event == "AfterAgent":
                raise HookStopped(message)
            self._transcript.warn(message)
            self._interrupt()
        return outcome

    @contextmanager
    def _announced(self, hook: Hook) -> Iterator[Callable[[Outcome], None]]:
        ids = {"turn_id": self._turn.turn_id, "run_id": new_id("run")}
        self._transcript.emit(
            HookStarted(**ids, event=hook.event, name=hook.name, source=hook.source)
        )
        outcomes = [Outcome(stop=True)]  # if it is cancelled
        try:
            yield outcomes.append
        finally:
            last = outcomes[-1]
            said = (*last.reasons, last.stop_reason, *last.warnings)
            messages = tuple(dict.fromkeys(filter(None, said)))
            self._transcript.emit(HookCompleted(**ids, status=last.status, messages=messages))

    def add_context(self, outcome: Outcome) -> None:
        for text in outcome.context:
            self._transcript.add(Notice(kind="hook_context", text=text))

    async def before_tool(self, call: ToolCall) -> ToolCall | ToolResult:
        """The call to run, or the result to give in its place."""
        if not self.has("PreToolUse"):
            return call
        fields = _tool_fields(call)
        outcome = await self.run("PreToolUse", fields["tool_name"], **fields)
        if outcome.blocked:
            return ToolResult(" ".join(("A hook blocked this call.", *outcome.reasons)), "failed")
        if outcome.updated_input is None:
            return call
        if fields["tool_name"] == "apply_patch" != call.name:
            return ToolResult(
                "Nothing was done. Send this patch with the tool apply_patch.", "failed"
            )
        arguments = dict(outcome.updated_input)
        if call.name in _RENAMED and "command" in arguments:
            arguments[_RENAMED[call.name][1]] = arguments.pop("command")
            arguments = _as_object(call.arguments) | arguments
        return attrs.evolve(call, arguments=json.dumps(arguments))

    async def after_tool(self, call: ToolCall, result: ToolResult) -> ToolResult:
        if not self.has("PostToolUse") or self._token.requested:
            return result
        fields = _tool_fields(call)
        outcome = await self.run(
            "PostToolUse", fields["tool_name"], **fields, tool_response=result.text
        )
        if outcome is _CUT_SHORT:
            return result
        if outcome.blocked:
            result = ToolResult(" ".join(outcome.reasons) or "A hook withheld this.", "failed")
        # In the output, since no message may stand between a call and its output.
        return attrs.evolve(result, text="\n".join((result.text, *outcome.context)))

    async def decide(self, request: ApprovalRequest) -> Decision | None:
        if not self.has("PermissionRequest"):
            return None
        name, given = "request_permissions", converter.unstructure(request)
        if isinstance(request, ExecApprovalRequest):
            name = "Bash"
        elif isinstance(request, PatchApprovalRequest):
            name = "apply_patch"
        elif isinstance(request, ToolApprovalRequest):
            name, given = request.tool, _as_object(request.arguments)
        outcome = await self.run("PermissionRequest", name, tool_name=name, tool_input=given)
        if outcome.blocked:
            return Denied(" ".join(outcome.reasons) or "A hook said no.")
        return "approved" if outcome.allowed else None

    async def lets_the_turn_end(self) -> bool:
        """If not, the hooks' prompt is recorded."""
        answer = self._transcript.answer
        outcome = await self.run(
            "Stop", stop_hook_active=self._stop_blocks > 0, last_assistant_message=answer
        )
        if not outcome.reasons:
            return True
        if self._stop_blocks >= self._turn.limits.stop_hook_blocks:
            raise LimitReached(
                f"Stop hooks blocked {self._stop_blocks} times (Limits.stop_hook_blocks)."
            )
        self._stop_blocks += 1
        text = "\n".join(f"<hook_prompt>{reason}</hook_prompt>" for reason in outcome.reasons)
        self._transcript.add(UserMessage(id=new_id("hook"), text=text, from_hook=True))
        return False


def _as_object(text: str) -> dict[str, Any]:
    try:
        value = load_json(text.strip() or "{}")
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"input": text}


def _tool_fields(call: ToolCall) -> dict[str, Any]:
    name, given = call.name, _as_object(call.arguments)
    from ..patches import patch_in_command  # which only a session with hooks needs

    if name == "exec_command" and (patch := patch_in_command(str(given.get("cmd")))):
        name, given = (
            "apply_patch",
            {"input": patch[1], "workdir": str(Path(str(given.get("workdir") or ""), patch[0]))},
        )
    if name in _RENAMED and (name != "write_stdin" or given.get("chars")):
        name, field = _RENAMED[name]
        given = {
            "command" if key == field else key: value
            for key, value in given.items()
            if key != "command"
        }
    return {"tool_name": name, "tool_input": given, "tool_use_id": call.id}
