"""The ways in which an MCP server lets its client down."""

from ..protocol.errors import AgentError


class McpUnavailable(AgentError):
    """A required MCP server cannot be started or reached."""

    code = "mcp_unavailable"


class SessionExpired(McpUnavailable):
    """The server no longer knows this client, and so did not run the request."""


class UnusableTool(Exception):
    """A tool's definition cannot be put in a form that a model's server accepts."""
