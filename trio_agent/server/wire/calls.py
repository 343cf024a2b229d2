"""Tool calls as Codex's thread items."""

from ... import ToolCall, ToolOutput
from ...tools.arguments import fields_of, mcp_names, parsed, text_in, under
from ..rpc import Json
from .agents import AGENT_TOOLS, agent_call, receivers
from .commands import command_item, command_outcome

_SHOWN_OTHERWISE = ("update_plan", "request_user_input", "request_permissions")
_DENIAL = "This needs approval."


def call_started(call: ToolCall, cwd: str, thread_id: str) -> Json | None:
    """The item for a call that is not a patch, if Codex has one."""
    if call.name in _SHOWN_OTHERWISE:
        return None
    arguments = parsed(call.arguments)
    fields = arguments if isinstance(arguments, dict) else {}
    common = {"id": call.id, "arguments": arguments, "status": "inProgress"}
    match call.name:
        case "exec_command":
            folder, shell = under(cwd, text_in(fields, "workdir")), text_in(fields, "shell")
            login = fields.get("login") is True
            return command_item(
                call.id, text_in(fields, "cmd"), folder, shell or "/bin/bash", login
            )
        case "write_stdin":
            return command_item(call.id, "", cwd) | {
                "command": text_in(fields, "chars"),
                "commandActions": [],
                "source": "unifiedExecInteraction",
                "processId": str(fields.get("session_id")),
            }
        case "view_image":
            path = under(cwd, text_in(fields, "path"))
            return {"type": "imageView", "id": call.id, "path": path}
        case name if name in AGENT_TOOLS:
            return agent_call(call.id, name, fields, thread_id)
        case name if names := mcp_names(name):
            return {"type": "mcpToolCall", "server": names[0], "tool": names[1], **common}
    return {"type": "dynamicToolCall", "tool": call.name, **common}


def call_completed(item: Json, output: ToolOutput | None, *, declined: bool = False) -> Json:
    """With no output, its turn ended first."""
    output = output or ToolOutput(call_id=item["id"], text="", status="interrupted")
    worked = output.status == "completed"
    status = "completed" if worked else "failed"
    declined |= not worked and output.text.startswith(_DENIAL)
    match item["type"]:
        case "commandExecution" | "fileChange" if declined:
            return item | {"status": "declined"}
        case "commandExecution":
            return item | command_outcome(output) | {"status": status}
        case "fileChange":
            return item | {"status": status}
        case "collabAgentToolCall":
            spawned = text_in(fields_of(output.text), "thread_id")
            return item | {"status": status} | (receivers({spawned: "starting"}) if spawned else {})
        case "mcpToolCall" if worked:
            content = [{"type": "text", "text": output.text}]
            return item | {"status": status, "result": {"content": content}}
        case "mcpToolCall":
            return item | {"status": status, "error": {"message": output.text}}
        case "dynamicToolCall":
            content = [{"type": "inputText", "text": output.text}]
            return item | {"status": status, "success": worked, "contentItems": content}
    return item
