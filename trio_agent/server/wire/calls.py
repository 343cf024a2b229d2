"""Tool calls as Codex's thread items."""

import os
from typing import Any

import orjson

from ... import ToolCall, ToolOutput
from ..rpc import Json
from .agents import AGENT_TOOLS, agent_call, receivers
from .commands import command_item, command_outcome

_SHOWN_OTHERWISE = ("update_plan", "request_user_input", "request_permissions")
_DENIAL = "This needs approval."


def parsed(arguments: str) -> Any:
    """Arguments that are not JSON, or are too deep to send on, stay text."""
    try:
        value = orjson.loads(arguments.strip() or "{}")
        orjson.dumps([[[[[[[[value]]]]]]]])  # as deep as in any of our messages
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return arguments
    return value


def fields_of(text: str) -> Json:
    value = parsed(text)
    return value if isinstance(value, dict) else {}


def text_in(fields: Json, name: str) -> str:
    value = fields.get(name)
    return value if isinstance(value, str) else ""


def patch_in(call: ToolCall, cwd: str) -> tuple[str, str] | None:
    """The text and the folder, if the call is a patch in any of its three forms."""
    if call.name == "apply_patch":
        return text_in(fields_of(call.arguments), "input") or call.arguments, cwd
    if call.name == "exec_command" and "apply" in call.arguments:
        from ...patches import patch_in_command

        fields = fields_of(call.arguments)
        if found := patch_in_command(text_in(fields, "cmd")):
            return found[1], _under(cwd, text_in(fields, "workdir"), str(found[0]))
    return None


def mcp_names(name: str) -> tuple[str, str]:
    server, _, tool = name.removeprefix("mcp__").partition("__")
    return server, tool


def call_started(call: ToolCall, cwd: str, thread_id: str) -> Json | None:
    """The item for a call that is not a patch, if Codex has one."""
    if call.name in _SHOWN_OTHERWISE:
        return None
    arguments = parsed(call.arguments)
    fields = arguments if isinstance(arguments, dict) else {}
    common = {"id": call.id, "arguments": arguments, "status": "inProgress"}
    match call.name:
        case "exec_command":
            folder, shell = _under(cwd, text_in(fields, "workdir")), text_in(fields, "shell")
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
            path = _under(cwd, text_in(fields, "path"))
            return {"type": "imageView", "id": call.id, "path": path}
        case name if name in AGENT_TOOLS:
            return agent_call(call.id, name, fields, thread_id)
        case name if name.startswith("mcp__"):
            server, tool = mcp_names(name)
            return {"type": "mcpToolCall", "server": server, "tool": tool, **common}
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


def _under(cwd: str, *parts: str) -> str:
    return os.path.normpath(os.path.join(cwd, *parts))  # noqa: PTH118
