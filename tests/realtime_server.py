"""A Realtime server that a test plays by hand. It holds each frame to the official SDK's types."""

import json
from base64 import b64encode
from contextlib import asynccontextmanager, suppress
from functools import cache, partial

import trio
import trio_websocket


@cache
def sdk_types():
    from openai.types.realtime import RealtimeClientEvent
    from pydantic import TypeAdapter

    return TypeAdapter(RealtimeClientEvent)


def check_frame(frame):
    def unknown(value):
        if isinstance(value, list):
            return [name for each in value for name in unknown(each)]
        fields = getattr(value, "model_fields_set", ())
        inner = [name for field in fields for name in unknown(getattr(value, field))]
        return [*(getattr(value, "model_extra", None) or ()), *inner]

    assert unknown(sdk_types().validate_python(frame)) == []


class Peer:
    def __init__(self):
        self.greets = True
        self.frames = []
        self.connected = trio.Event()
        self._send, self._receive = trio.open_memory_channel(10_000)

    async def handle(self, request):
        self.path, self.headers = request.path, dict(request.headers)
        with suppress(trio_websocket.ConnectionClosed):
            self.socket = await request.accept()
            self.connected.set()
            while True:
                self.frames.append(frame := json.loads(await self.socket.get_message()))
                if frame["type"] == "session.update" and self.greets:
                    await self.send("session.updated", session={"id": "sess_1"})
                self._send.send_nowait(frame)

    async def send(self, kind, **fields):
        await self.socket.send_message(json.dumps({"type": kind, **fields}))

    async def speak(self, item_id, seconds):
        audio = b64encode(bytes(int(48_000 * seconds))).decode()
        await self.send("response.output_audio.delta", item_id=item_id, delta=audio)

    async def call(self, call_id, name="background_agent", **arguments):
        item = {"type": "function_call", "call_id": call_id, "name": name, "status": "completed"}
        item["arguments"] = json.dumps(arguments)
        await self.send("response.output_item.done", item=item)
        await self.send("conversation.item.done", item=item)

    async def next(self, kind=None):
        with trio.fail_after(20):
            async for frame in self._receive:
                if kind in (None, frame["type"]):
                    return frame
        raise AssertionError


@asynccontextmanager
async def serve_realtime(*, check=True):
    peer = Peer()
    async with trio.open_nursery() as nursery:
        serving = partial(trio_websocket.serve_websocket, peer.handle, "127.0.0.1", 0, None)
        peer.base_url = f"http://127.0.0.1:{(await nursery.start(serving)).port}/v1"
        yield peer
        nursery.cancel_scope.cancel()
    for frame in peer.frames if check else ():
        check_frame(frame)
