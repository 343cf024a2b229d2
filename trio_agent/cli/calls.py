"""What a tool call and its output say, for any of the views."""

import re
from typing import Any

import orjson

from .. import ToolCall, ToolOutput


def arguments_of(call: ToolCall) -> object:
    """Those that are not JSON, or are too deep to write again, stay text."""
    try:
        orjson.dumps(value := orjson.loads(call.arguments.strip() or "{}"))
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return call.arguments
    return value


def fields_of(call: ToolCall) -> dict[str, Any]:
    fields = arguments_of(call)
    return fields if isinstance(fields, dict) else {}


def command_line(call: ToolCall) -> str | None:
    """What the call asks to run, if it is a command."""
    command = fields_of(call).get("cmd") if call.name == "exec_command" else None
    return command if isinstance(command, str) else None


def is_patch(call: ToolCall) -> bool:
    """By its own tool, or as a here-document in a command."""
    if "apply" in (command := command_line(call) or ""):
        from ..patches import patch_in_command

        return patch_in_command(command) is not None
    return call.name == "apply_patch"


def mcp_names(call: ToolCall) -> tuple[str, str] | None:
    """The server and its tool, if the call goes to one."""
    server, _, tool = call.name.removeprefix("mcp__").partition("__")
    return (server, tool) if call.name.startswith("mcp__") else None


def printed(output: ToolOutput) -> str:
    """What a command printed, without the report around it that the model gets."""
    return re.split(r"Output(?: so far)?:\n", output.text, maxsplit=1)[-1]
