"""Tools and resources from Model Context Protocol servers. See docs/mcp.md."""

from .errors import McpUnavailable
from .hub import McpHub, open_mcp
from .server import McpServer

__all__ = ["McpHub", "McpServer", "McpUnavailable", "open_mcp"]
