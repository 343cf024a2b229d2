"""An MCP server on stdio that costs next to nothing. Its one tool is `shout`."""

import json
import sys
from typing import Any

_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}


def answer(method: str, params: dict[str, Any]) -> dict[str, object]:
    match method:
        case "initialize":
            about = {"serverInfo": {"name": "bench", "version": "1"}, "capabilities": {"tools": {}}}
            return {"result": about | {"protocolVersion": params["protocolVersion"]}}
        case "tools/list":
            return {"result": {"tools": [{"name": "shout", "inputSchema": _SCHEMA}]}}
        case "tools/call":
            text = params["arguments"]["text"].upper()
            return {"result": {"content": [{"type": "text", "text": text}]}}
        case _:
            return {"error": {"code": -32601, "message": "Unknown method"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
