"""One of a server's tools, as a tool of the session."""

import json

import orjson

from ..protocol.requests import ToolApprovalRequest
from ..tools import ToolContext, ToolError, ToolResult
from .binding import Binding
from .content import call_result
from .listing import ListedTool
from .schemas import Json


class McpTool:
    graceful = False

    def __init__(self, binding: Binding, listed: ListedTool) -> None:
        self._binding = binding
        self._listed = listed
        self.spec = listed.spec
        self.parallel = binding.server.parallel

    def __repr__(self) -> str:
        return f"<tool {self.spec.name}>"

    async def call(self, arguments: str, context: ToolContext) -> ToolResult:
        values = self._parse(arguments.strip() or "{}")
        if reason := self._reason_to_ask():
            shown = json.dumps(values, ensure_ascii=False)  # what is sent, even if a key came twice
            await context.require_approval(
                ToolApprovalRequest(tool=self.spec.name, arguments=shown, reason=reason)
            )
        reply = await self._binding.request(
            lambda peer: peer.call_tool(self._listed.name, values, context.progress), context
        )
        return call_result(reply)

    def _parse(self, arguments: str) -> Json:
        try:
            orjson.loads(arguments)  # the stricter check, but it would round a long integer
            values = json.loads(arguments)
        except (ValueError, RecursionError) as error:
            raise ToolError(f"The arguments for {self.spec.name} are not JSON: {error}.") from error
        if not isinstance(values, dict):
            raise ToolError(f"The arguments for {self.spec.name} must be a JSON object.")
        return values

    def _reason_to_ask(self) -> str | None:
        server = self._binding.server
        if server.approval == "prompt":
            return f"Every call to the MCP server {server.name} needs approval."
        if server.approval == "auto" and self._listed.destructive:
            return f"The MCP server {server.name} marks this tool as destructive."
        return None
