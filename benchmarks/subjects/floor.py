"""The least that a trio and httpx program can do for the same turns. It stores nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx
import orjson
import trio

from .common_tools import shout
from .protocol import MODEL, Heard


class Floor:
    def __init__(self, base_url: str, folder: Path) -> None:
        self._url = httpx.URL(f"{base_url}/responses")
        self._tls = httpx.create_ssl_context()

    @asynccontextmanager
    async def open_conversation(
        self, tool: str, snapshot: list[bytes] | None
    ) -> AsyncIterator[_Conversation]:
        async with httpx.AsyncClient(verify=self._tls, trust_env=False, timeout=None) as client:
            yield _Conversation(client, self._url, list(snapshot or ()))


class _Conversation:
    _scope: trio.CancelScope

    def __init__(self, client: httpx.AsyncClient, url: httpx.URL, items: list[bytes]) -> None:
        self._client = client
        self._url = url
        self._items = items

    async def run_turn(self, prompt: str, heard: Heard) -> None:
        self._items.append(orjson.dumps({"role": "user", "content": prompt}))
        with trio.CancelScope() as self._scope:
            while (item := await self._sample(heard))["type"] == "function_call":
                text = await shout(**orjson.loads(item["arguments"]))
                output = {"type": "function_call_output", "call_id": item["call_id"]}
                self._items.append(orjson.dumps(output | {"output": text}))

    async def _sample(self, heard: Heard) -> dict[str, Any]:
        items = b",".join(self._items)
        body = b'{"model":"%b","stream":true,"input":[%b]}' % (MODEL.encode(), items)
        item, rest = {}, b""
        async with self._client.stream("POST", self._url, content=body) as response:
            response.raise_for_status()
            async for chunk in response.aiter_raw():
                *frames, rest = (rest + chunk).split(b"\n\n")
                for frame in frames:
                    event = orjson.loads(frame.partition(b"data: ")[2])
                    if event["type"] == "response.output_text.delta":
                        heard.deltas.append(event["delta"])
                    elif event["type"] == "response.output_item.done":
                        self._items.append(orjson.dumps(item := event["item"]))
        return item

    def interrupt(self) -> None:
        self._scope.cancel()

    async def snapshot(self, copies: int) -> list[bytes]:
        return self._items * copies
