"""What a tool call asks for, read leniently, for those who show it."""

import os
from typing import Any

import orjson

from ..protocol.items import ToolCall


def parsed(arguments: str) -> Any:
    """Arguments that are not JSON, or are too deep to send on, stay text."""
    try:
        value = orjson.loads(arguments.strip() or "{}")
        orjson.dumps([[[[[[[[value]]]]]]]])  # as deep as in any of our messages
    except orjson.JSONDecodeError, orjson.JSONEncodeError:
        return arguments
    return value


def fields_of(arguments: str) -> dict[str, Any]:
    value = parsed(arguments)
    return value if isinstance(value, dict) else {}


def text_in(fields: dict[str, Any], name: str) -> str:
    value = fields.get(name)
    return value if isinstance(value, str) else ""


def command_line(call: ToolCall) -> str | None:
    """What the call asks to run, if it is a command."""
    command = fields_of(call.arguments).get("cmd") if call.name == "exec_command" else None
    return command if isinstance(command, str) else None


def patch_in(call: ToolCall, cwd: str = ".") -> tuple[str, str] | None:
    """The text and the folder, if the call is a patch in any of its three forms."""
    if call.name == "apply_patch":
        return text_in(fields_of(call.arguments), "input") or call.arguments, cwd
    if call.name == "exec_command" and "apply" in call.arguments:
        from ..patches import patch_in_command  # slow to import, and many runs have no patch

        fields = fields_of(call.arguments)
        if found := patch_in_command(text_in(fields, "cmd")):
            return found[1], under(cwd, text_in(fields, "workdir"), found[0])
    return None


def mcp_names(name: str) -> tuple[str, str] | None:
    """The server and its tool, if a tool of this name is a server's."""
    server, _, tool = name.removeprefix("mcp__").partition("__")
    return (server, tool) if name.startswith("mcp__") else None


def under(cwd: str, *parts: str) -> str:
    return os.path.normpath(os.path.join(cwd, *parts))  # noqa: PTH118
