"""Events as the JSON Lines that scripts know from `codex exec --json`."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from .. import (
    AgentError,
    AgentMessage,
    ErrorEvent,
    Event,
    FilesChanged,
    ItemCompleted,
    ItemStarted,
    PlanUpdated,
    Reasoning,
    ReviewOutput,
    ReviewProgress,
    StreamError,
    ToolCall,
    ToolOutput,
    ToolOutputDelta,
    TurnAborted,
    TurnComplete,
    TurnStarted,
    Usage,
    WarningEvent,
)
from ..tools.arguments import command_line, mcp_names, parsed, patch_in
from ..tools.base import STREAMED_OUTPUT_CHARS
from .calls import printed
from .console import Console

Json = dict[str, Any]


class JsonView:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._thread_usage: Callable[[], Usage] = Usage
        self._ids: dict[object, str] = defaultdict(lambda: f"item_{len(self._ids)}")
        self._outputs: dict[str, list[str]] = defaultdict(list)
        self._held: set[str] = set()
        """Calls that have an item of another kind, unless they fail."""
        self._reviewers: dict[str, ToolCall] = {}
        self._todo_list: Json | None = None

    def begin(self, thread_id: str, thread_usage: Callable[[], Usage]) -> None:
        self._thread_usage = thread_usage
        self._print("thread.started", thread_id=thread_id)

    def show(self, event: Event) -> None:
        if isinstance(event, TurnComplete | TurnAborted):
            self._complete_what_is_open()
        match event:
            case TurnStarted():
                self._print("turn.started")
            case ItemStarted(item=ToolCall() as call) if (
                patch_in(call) or call.name == "update_plan"
            ):
                self._held.add(call.id)
            case ItemCompleted(item=ToolCall() as call, output=output) if call.id in self._held:
                if output is None or output.status != "completed":
                    self._print("item.started", item=self._call(call, None))
                    self._print("item.completed", item=self._call(call, output))
            case PlanUpdated():
                steps = [{"text": x.step, "completed": x.status == "completed"} for x in event.plan]
                kind = "item.updated" if self._todo_list else "item.started"
                self._todo_list = {
                    "id": self._ids[PlanUpdated],
                    "type": "todo_list",
                    "items": steps,
                }
                self._print(kind, item=self._todo_list)
            case ReviewProgress(call=call):
                self._reviewers[call.id] = call
                self._print("item.started", item=self._call(call, None))
            case ReviewOutput(output=output):
                self._outputs[output.call_id].append(printed(output))
                call = self._reviewers.pop(output.call_id)
                self._print("item.completed", item=self._call(call, output))
            case ItemStarted(item=ToolCall() as call):
                self._print("item.started", item=self._call(call, None))
            case ToolOutputDelta():
                self._outputs[event.item_id].append(event.text)
            case ItemCompleted(item=ToolCall() as call):
                self._print("item.completed", item=self._call(call, event.output))
            case ItemCompleted(item=AgentMessage(text=text)) if text:
                self._whole_item("agent_message", text=text)
            case ItemCompleted(item=Reasoning() as item) if item.summary or item.content:
                self._whole_item("reasoning", text="\n".join(item.summary or item.content))
            case FilesChanged():
                changes = [{"path": each.path, "kind": each.kind} for each in event.changes]
                change = {"id": self._ids[event.item_id], "type": "file_change", "changes": changes}
                self._print("item.started", item=change | {"status": "in_progress"})
                self._print("item.completed", item=change | {"status": "completed"})
            case WarningEvent():
                self._whole_item("error", message=event.message)
            case StreamError() | ErrorEvent():
                self._print("error", message=event.error.message)
            case TurnComplete(error=AgentError() as error):
                self._print("turn.failed", error={"code": error.code, "message": error.message})
            case TurnComplete():
                self._print("turn.completed", usage=self._usage())
            case TurnAborted():
                message = "The turn was interrupted."
                self._print("turn.failed", error={"code": "interrupted", "message": message})

    def _complete_what_is_open(self) -> None:
        for call in self._reviewers.values():
            cut_short = ToolOutput(call_id=call.id, text="", status="interrupted")
            self._print("item.completed", item=self._call(call, cut_short))
        if self._todo_list is not None:
            self._print("item.completed", item=self._todo_list)

    def _print(self, kind: str, **fields: object) -> None:
        # In ASCII, so that a terminal obeys none of it, and as tight as Codex's, for `grep`.
        self._console.data(json.dumps({"type": kind, **fields}, separators=(",", ":")) + "\n")

    def _whole_item(self, kind: str, **fields: object) -> None:
        self._print("item.completed", item={"id": self._ids[object()], "type": kind, **fields})

    def _call(self, call: ToolCall, output: ToolOutput | None) -> Json:
        status = output.status if output else "in_progress"
        item = {"id": self._ids[call.id], "status": "failed" if status == "interrupted" else status}
        streamed = "".join(self._outputs.pop(call.id, ()))
        if output and len(streamed) > STREAMED_OUTPUT_CHARS:  # then it lacks its end
            streamed = printed(output)
        if names := mcp_names(call.name):
            fields: Json = {
                "server": names[0],
                "tool": names[1],
                "arguments": parsed(call.arguments),
            }
            return {"type": "mcp_tool_call", **item, **fields, **_mcp_outcome(output)}
        if (command := command_line(call)) is None:
            fields = {"tool": call.name, "arguments": call.arguments}
            return {"type": "tool_call", **item, **fields, "output": output and output.text}
        return {
            "type": "command_execution",
            **item,
            "command": command,
            "aggregated_output": streamed,
            "exit_code": output and output.exit_code,
        }

    def _usage(self) -> Json:
        usage = self._thread_usage()
        return {
            "input_tokens": usage.input_tokens,
            "cached_input_tokens": usage.cached_input_tokens,
            "cache_write_input_tokens": 0,  # not counted apart
            "output_tokens": usage.output_tokens,
            "reasoning_output_tokens": usage.reasoning_output_tokens,
        }


def _mcp_outcome(output: ToolOutput | None) -> Json:
    if output is None or output.status != "completed":
        return {"result": None, "error": output and {"message": output.text}}
    content = [{"type": "text", "text": output.text}]
    return {"result": {"content": content, "structured_content": None}, "error": None}
