"""The paths, MCP servers and connectors that a plugin's JSON declares."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..mcp.server import McpServer
from ..safety.permissions import real_path
from .errors import UnusableFile

Table = dict[str, Any]

_ROOT_VARIABLE = re.compile(r"\$\{(?:CLAUDE_)?PLUGIN_ROOT\}")
_SERVER_OPTIONS: dict[str, tuple[str, type | tuple[type, ...]]] = {
    "command": ("command", str),
    "args": ("args", list),
    "env": ("env", dict),
    "env_vars": ("env_vars", list),
    "cwd": ("cwd", str),
    "url": ("url", str),
    "headers": ("headers", dict),
    "http_headers": ("headers", dict),
    "required": ("required", bool),
    "startup_timeout_sec": ("startup_timeout", (int, float)),
    "tool_timeout_sec": ("tool_timeout", (int, float)),
    "enabled_tools": ("enabled_tools", list),
    "disabled_tools": ("disabled_tools", list),
    "supports_parallel_tool_calls": ("parallel", bool),
}


def path_inside(root: Path, path: object) -> Path:
    if not (isinstance(path, str) and path.startswith("./")):
        raise UnusableFile(f"expected a path that starts with ./, not {path!r}")
    return _contained(root, path)


def connector_ids(apps: object) -> dict[str, str]:
    ids = {}
    for name, app in _entries(apps, "apps"):
        if not (isinstance(app.get("id"), str) and app["id"]):
            raise UnusableFile(f"the app {name!r} needs an id")
        ids[name] = app["id"]
    return ids


def servers_in(servers: object, root: Path) -> Iterator[McpServer]:
    for name, entry in _entries(servers, "mcpServers"):
        if entry.get("enabled") is not False:
            yield _server(name, entry, root)


def _server(name: str, entry: Table, root: Path) -> McpServer:
    options: Table = {}
    for key, (option, kind) in _SERVER_OPTIONS.items():
        if (value := entry.get(key)) is not None:
            if not isinstance(value, kind):
                raise UnusableFile(f"{key} of the server {name!r} has the wrong type")
            options[option] = _with_root(value, root)
    if "cwd" in options:
        options["cwd"] = _contained(root, options["cwd"])
    if options.get("command", "").startswith(("./", "../")):
        options["command"] = _contained(root, options["command"])
    if variable := entry.get("bearer_token_env_var"):
        if not (token := os.environ.get(variable)):
            raise UnusableFile(f"the server {name!r} needs a token in ${variable}")
        options["headers"] = {**options.get("headers", {}), "Authorization": f"Bearer {token}"}
    return McpServer(name, **options)


def _entries(table: object, key: str) -> Iterator[tuple[str, Table]]:
    if not (isinstance(table, dict) and all(isinstance(entry, dict) for entry in table.values())):
        raise UnusableFile(f"{key} must map names to objects")
    yield from table.items()


def _with_root(value: object, root: Path) -> object:
    def expanded(text: object) -> object:
        return _ROOT_VARIABLE.sub(lambda _: str(root), text) if isinstance(text, str) else text

    if isinstance(value, dict):
        return {key: expanded(part) for key, part in value.items()}
    return list(map(expanded, value)) if isinstance(value, list) else expanded(value)


def _contained(root: Path, path: str) -> Path:
    target = real_path(root / path)
    if not target.is_relative_to(root):
        raise UnusableFile(f"{path} leads out of the plugin")
    return target
