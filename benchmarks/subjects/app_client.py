"""A thin client of `app-server` on stdio, the same for every program."""

import itertools
import os
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import orjson
import trio

from ..child import BenchmarkFailed
from ..cues import Cue
from .protocol import Heard

Json = dict[str, Any]
EXIT_SECONDS = 3


class AppClient:
    def __init__(self, process: trio.Process) -> None:
        self.pid = process.pid
        self.listeners: dict[str, Callable[[str, Json], None]] = {}
        """Of each thread's notifications."""
        self._process = process
        self._ids = itertools.count()
        self._writing = trio.Lock()
        self._waiting: dict[int, trio.MemorySendChannel[Json]] = {}

    def send(self, method: str, **params: object) -> int:
        """Send a short request at once, and do not wait for its reply."""
        number = next(self._ids)
        assert self._process.stdin is not None
        os.write(self._process.stdin.fileno(), _line(id=number, method=method, params=params))
        return number

    async def request(self, method: str, **params: object) -> Json:
        number = next(self._ids)
        self._waiting[number], replies = trio.open_memory_channel[Json](1)
        await self.write(_line(id=number, method=method, params=params))
        return dict(await replies.receive())

    async def write(self, line: bytes) -> None:
        assert self._process.stdin is not None
        async with self._writing:
            await self._process.stdin.send_all(line)

    async def read_forever(self) -> None:
        assert self._process.stdout is not None
        unfinished = bytearray()
        async for chunk in self._process.stdout:
            unfinished += chunk
            if b"\n" in chunk:
                *lines, unfinished = unfinished.split(b"\n")
                for line in lines:
                    self._take(orjson.loads(line))
        raise BenchmarkFailed("The app-server has exited.")

    def _take(self, message: Json) -> None:
        if "method" in message:
            params = message.get("params") or {}
            if listener := self.listeners.get(params.get("threadId", "")):
                listener(message["method"], params)
        elif "error" in message:
            raise BenchmarkFailed(f"The app-server refused a request: {message['error']}")
        elif waiter := self._waiting.pop(message["id"], None):
            waiter.send_nowait(message["result"])


def _line(**message: object) -> bytes:
    return orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE)


@asynccontextmanager
async def open_app(
    program: str, environment: Mapping[str, str], folder: Path
) -> AsyncIterator[AppClient]:
    process = await trio.lowlevel.open_process(
        [program, "app-server", "--listen", "stdio://"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment,
        cwd=folder,
    )
    try:
        async with trio.open_nursery() as nursery:
            client = AppClient(process)
            nursery.start_soon(client.read_forever)
            about = {"name": "benchmarks", "version": "1"}
            await client.request(
                "initialize", clientInfo=about, capabilities={"experimentalApi": True}
            )
            await client.write(_line(method="initialized"))
            yield client
            nursery.cancel_scope.cancel()
    finally:
        process.terminate()
        with trio.move_on_after(EXIT_SECONDS, shield=True):
            await process.wait()
        process.kill()


class AppThread:
    """A `Conversation`."""

    def __init__(self, client: AppClient, thread_id: str) -> None:
        self.id = thread_id
        self.diff = ""
        self._client = client
        self._heard = Heard()
        self._turn: Json = {}
        self._over = trio.Event()
        self._expected = "completed"
        client.listeners[thread_id] = self._take

    async def run_turn(self, prompt: str, heard: Heard) -> None:
        await self.see_through("turn/start", heard, input=[{"type": "text", "text": prompt}])

    async def see_through(self, method: str, heard: Heard, **params: object) -> None:
        """Send a request that starts a turn, and wait for the end of that."""
        self._heard, self._over, self._expected = heard, trio.Event(), "completed"
        self._client.send(method, threadId=self.id, **params)
        await self._over.wait()
        if self._turn["status"] != self._expected:
            raise BenchmarkFailed(f"A turn was not {self._expected}: {self._turn}")

    def interrupt(self) -> None:
        self._expected = "interrupted"
        self._client.send("turn/interrupt", threadId=self.id, turnId=self._turn["id"])

    async def snapshot(self, copies: int) -> list[Json]:
        said = [("user", "input", Cue().prompt), ("assistant", "output", "".join(Cue().answer))]
        return [
            {"type": "message", "role": role, "content": [{"type": f"{kind}_text", "text": text}]}
            for role, kind, text in said * copies
        ]

    def _take(self, method: str, params: Json) -> None:
        if self._over.is_set():
            return
        match method:
            case "item/agentMessage/delta":
                self._heard.deltas.append(params["delta"])
            case "item/started" | "item/completed":
                self._heard.items_completed[params["item"]["id"]] = method == "item/completed"
            case "warning":
                self._heard.warnings.append(params["message"])
            case "turn/diff/updated":
                self.diff = params["diff"]
            case "turn/started":
                self._turn = params["turn"]
            case "turn/completed":
                self._turn = params["turn"]
                self._over.set()
