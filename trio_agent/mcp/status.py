"""How a server is doing."""

from collections.abc import Mapping
from typing import Literal

import attrs

from ..protocol.tool_spec import ToolSpec


@attrs.frozen(kw_only=True)
class McpStatus:
    name: str
    state: Literal["starting", "ready", "failed"]
    error: str | None
    tools: Mapping[str, ToolSpec]
    """By the server's own names for them."""
