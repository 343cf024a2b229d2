"""The tools with which a model lists and reads servers' resources."""

from collections.abc import Iterable
from typing import Annotated

from ..tools import Tool, ToolContext, ToolError, ToolResult, tool
from .binding import Binding
from .connection import Request
from .content import resource_result
from .schemas import Json

_Server = Annotated[str | None, "An MCP server's name. Leave it out to ask them all."]
_Cursor = Annotated[str | None, "The nextCursor of that server's previous page."]


class Resources:
    def __init__(self, bindings: Iterable[Binding]) -> None:
        self._bindings = {each.server.name: each for each in bindings if each.listing.has_resources}

    def tools(self) -> list[Tool]:
        methods = (
            self.list_mcp_resources,
            self.list_mcp_resource_templates,
            self.read_mcp_resource,
        )
        return [tool(method) for method in methods] if self._bindings else []

    async def list_mcp_resources(
        self, context: ToolContext, server: _Server = None, cursor: _Cursor = None
    ) -> Json:
        """List the resources of MCP servers: files, records and other data to read."""
        return await self._pages(lambda peer: peer.list_resources(cursor), context, server, cursor)

    async def list_mcp_resource_templates(
        self, context: ToolContext, server: _Server = None, cursor: _Cursor = None
    ) -> Json:
        """List the URI templates of MCP servers' resources that take parameters."""
        return await self._pages(lambda peer: peer.list_templates(cursor), context, server, cursor)

    async def read_mcp_resource(self, context: ToolContext, server: str, uri: str) -> ToolResult:
        """Read one resource of an MCP server."""
        reply = await self._binding(server).request(lambda peer: peer.read_resource(uri), context)
        return resource_result(reply)

    async def _pages(
        self, request: Request, context: ToolContext, server: str | None, cursor: str | None
    ) -> Json:
        if server:
            return {server: await self._binding(server).request(request, context)}
        if cursor:
            raise ToolError("A cursor needs the server that it came from.")
        pages = {}
        for name, binding in self._bindings.items():
            try:
                pages[name] = await binding.request(request, context)
            except ToolError as error:
                pages[name] = {"error": str(error)}
        return pages

    def _binding(self, server: str) -> Binding:
        if server not in self._bindings:
            known = ", ".join(self._bindings)
            raise ToolError(f"No MCP server {server!r} has resources. Use one of: {known}.")
        return self._bindings[server]
