"""Connectors: groups of tools behind one MCP server, told apart by how their names start."""

import re
from collections.abc import Iterable

APPS_SERVER = "codex_apps"
_PREFIX = f"mcp__{APPS_SERVER}__"


def connector_of(tool_name: str) -> str | None:
    """The connector's name, up to "__" or else the first "_". None for any other tool."""
    if not tool_name.startswith(_PREFIX):
        return None
    name = tool_name.removeprefix(_PREFIX)
    return name.partition("__" if "__" in name else "_")[0]


def offered(tool_name: str, selected: Iterable[str]) -> bool:
    """Whether to advertise a tool. Only those of connectors that are not selected are kept back."""
    if connector_of(tool_name) is None:
        return True
    # A connector's name can have several words, so its end in the tool's name is not marked.
    words = _words(tool_name.removeprefix(_PREFIX))
    return any(words.startswith(_words(connector)) for connector in selected)


def _words(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", f"{name.lower()}_")
