"""Tools and resources from Model Context Protocol servers. See docs/mcp.md."""

from .errors import McpUnavailable
from .hub import McpHub, open_mcp
from .server import McpServer
from .status import McpStatus

__all__ = ["McpHub", "McpServer", "McpStatus", "McpUnavailable", "open_mcp"]
