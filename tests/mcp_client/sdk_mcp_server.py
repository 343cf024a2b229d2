"""A server on the official SDK, over HTTP on an inherited socket. It comes back after a crash.

/modern, /json and /legacy are the current protocol, the same without event streams, and the
handshake protocol. /bad has a tool that a client must refuse. It ends when its input does.
"""

import os
import socket
import sys
import threading
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp_types import CallToolResult, Tool
from pydantic import BaseModel
from starlette.responses import Response


class Person(BaseModel):
    name: str


def who():
    return Elicit("Who?", Person)


class WithBadHeader(MCPServer):
    async def list_tools(self):
        region = {"type": "string", "x-mcp-header": "no spaces allowed"}
        schema = {"type": "object", "properties": {"region": region}}
        return [*await super().list_tools(), Tool(name="bad", input_schema=schema)]


def build(path):
    server = (WithBadHeader if path == "/bad" else MCPServer)("sdk", log_level="CRITICAL")

    @server.tool()
    def flood(size: int, of: str = "x") -> str:
        return of * size

    @server.tool()
    def swarm(count: int) -> CallToolResult:
        return CallToolResult(content=[], structured_content={"result": [[]] * count})

    @server.tool()
    def greet(person: Annotated[Person, Resolve(who)]) -> str:
        return f"Hello, {person.name}."

    @server.tool()
    def crash() -> str:
        os._exit(3)

    @server.tool()
    async def hang(ended: str, context: Context) -> str:
        try:
            await context.report_progress(1)
            await anyio.sleep_forever()
        finally:
            Path(ended).touch()  # noqa: ASYNC240

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(flood, name="sprout")
        await context.notify_tools_changed()
        await context.session.send_tool_list_changed()
        return "grown"

    return server


def serve():
    apps = {
        path: build(path).streamable_http_app(
            streamable_http_path=path, json_response=path == "/json"
        )
        for path in ("/modern", "/json", "/legacy", "/bad")
    }

    async def route(scope, receive, send):
        headers, app = dict(scope["headers"]), apps[scope["path"]]
        if headers.get(b"authorization") != b"Bearer open-sesame":
            app = Response(status_code=401)
        elif scope["path"] == "/legacy" and headers.get(b"mcp-method") == b"server/discover":
            app = Response(status_code=400)
        elif scope["method"] == "DELETE" and b"x-ignore-goodbye" in headers:
            await anyio.sleep_forever()
        await app(scope, receive, send)

    async def main():
        async with AsyncExitStack() as stack:
            for app in apps.values():
                await stack.enter_async_context(app.router.lifespan_context(app))
            config = uvicorn.Config(route, lifespan="off", log_level="critical", ws="none")
            await uvicorn.Server(config).serve([socket.socket(fileno=int(sys.argv[1]))])

    anyio.run(main)


def end_with_input():
    sys.stdin.read()
    os._exit(0)


while os.fork():
    if os.wait()[1] != 3 << 8:
        os._exit(0)
threading.Thread(target=end_with_input, daemon=True).start()
serve()
