"""A client that checks each message against Codex's schema, and servers for it to talk to."""

import itertools
import json
import os
import subprocess
from collections import Counter
from contextlib import asynccontextmanager

import trio
from codex_reference import check_message
from commands import started
from trio.lowlevel import FdStream
from trio_websocket import wrap_client_stream

from nurseries import open_lone_nursery
from trio_agent import MemoryStore, Settings, Workspace
from trio_agent.server import Pipes, ThreadSetup, open_app_server


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error.get("data")


class Peer:
    def __init__(self, send, receive):
        self.send_raw, self._receive, self.check = send, receive, check_message
        self.seen = []
        self._unread = []
        self._methods = {}
        self._ids = (f"id{number}" for number in itertools.count())

    @classmethod
    def on_streams(cls, outgoing, incoming):
        lines, rest = [], bytearray()

        async def receive():
            while not lines:
                if not (data := await incoming.receive_some(2**20)):
                    raise EOFError
                rest.extend(data)
                if b"\n" in data:
                    *whole, rest[:] = rest.split(b"\n")
                    lines.extend(whole)
            return lines.pop(0)

        return cls(lambda text: outgoing.send_all(text.encode() + b"\n"), receive)

    async def send(self, method, **params):
        self._methods[request_id := next(self._ids)] = method
        await self.send_raw(json.dumps({"id": request_id, "method": method, "params": params}))
        return request_id

    async def call(self, method, **params):
        return await self.reply_to(await self.send(method, **params))

    async def reply_to(self, request_id):
        reply = await self.find(lambda each: "method" not in each and each["id"] == request_id)
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["result"]

    async def answer(self, request, **result):
        await self.send_raw(json.dumps({"id": request["id"], "result": result}))

    async def find(self, wanted):
        """Take the first unread message that fits."""
        place = -1
        with trio.fail_after(60):
            while True:
                place += 1
                if place == len(self._unread):
                    message = json.loads(await self._receive())
                    self.check(message, self._methods)
                    self.seen.append(message)
                    self._unread.append(message)
                if wanted(self._unread[place]):
                    return self._unread.pop(place)

    async def request(self, method):
        return await self.find(lambda each: each.get("method") == method)

    async def until(self, method, **fields):
        def fits(each):
            return each.get("method") == method and fields.items() <= each["params"].items()

        return (await self.find(fits))["params"]

    async def read_to_the_end(self):
        try:
            await self.find(lambda each: False)
        except EOFError:
            return

    async def initialize(self, **capabilities):
        client = {"name": "test", "version": "1"}
        capabilities = {"experimentalApi": True, **capabilities}
        await self.call("initialize", clientInfo=client, capabilities=capabilities)
        return self

    async def thread(self, **params):
        return (await self.call("thread/start", **params))["thread"]["id"]

    async def start(self, thread, text="Go", **params):
        reply = await self.call("turn/start", threadId=thread, input=words(text), **params)
        return reply["turn"]["id"]

    async def ending(self, thread):
        return (await self.until("turn/completed", threadId=thread))["turn"]

    async def run(self, thread, text="Go", **params):
        await self.start(thread, text, **params)
        return await self.ending(thread)

    def notes(self, method):
        return [each["params"] for each in self.seen if each.get("method") == method]

    def items(self, kind):
        done = (each["item"] for each in self.notes("item/completed"))
        return [item for item in done if item["type"] == kind]


def words(text):
    return [{"type": "text", "text": text}]


def check_balance(messages):
    """Promises 1 and 7, as a client sees them. Whatever opened has closed, once, in its turn."""
    turns, still_open = set(), Counter()
    for message in messages:
        method, params = message.get("method"), message.get("params", {})
        if method == "turn/started":
            turns.add(params["turn"]["id"])
        elif method == "turn/completed":
            turns.remove(params["turn"]["id"])
        elif method and method.startswith(("item/", "hook/", "turn/")):
            assert params["turnId"] in turns, message
        if method in ("item/started", "item/completed", "hook/started", "hook/completed"):
            name = (params.get("item") or params["run"])["id"]
            still_open[params["threadId"], name] += 1 if method.endswith("started") else -1
        elif method == "serverRequest/resolved":
            still_open[params["requestId"]] -= 1
        elif method and "id" in message:
            still_open[message["id"]] += 1
    assert not turns
    assert not any(still_open.values()), still_open


def plain_setup(model, realtime=None, **options):
    def prepare(choices):
        workspace = Workspace(choices.cwd, sandbox_mode="danger-full-access", turn_diff=False)
        return ThreadSetup(
            make_models=lambda: {"model": model, **({"realtime": realtime} if realtime else {})},
            options={"workspace": workspace, "settings": Settings(), "context": None, **options},
            models=(model.name,),
        )

    return prepare


def open_plain_server(model, folder, store=None, **options):
    prepare = plain_setup(model, **options)
    return open_app_server(prepare, store or MemoryStore(), cwd=folder, home=folder)


@asynccontextmanager
async def pipes():
    """A peer, and the transport for its other end."""
    (theirs_in, ours_out), (ours_in, theirs_out) = os.pipe(), os.pipe()
    async with FdStream(ours_out) as outgoing, FdStream(ours_in) as incoming:
        yield Peer.on_streams(outgoing, incoming), Pipes(theirs_in, theirs_out)


@asynccontextmanager
async def connected_to(opening):
    """At the end, the client must have seen the close of all that it saw open."""
    async with pipes() as (peer, transport), open_lone_nursery() as nursery:
        async with opening as server:
            nursery.start_soon(server.connect(transport).read, server.handle)
            yield await peer.initialize()
        await peer.read_to_the_end()
    check_balance(peer.seen)


def in_process(model, folder, **options):
    return connected_to(open_plain_server(model, folder, **options))


@asynccontextmanager
async def on_a_websocket(port, token):
    """On a stream of our own, since trio-websocket leaks one that the server has closed."""
    headers = [(b"authorization", f"Bearer {token}".encode())]
    async with (
        await trio.open_tcp_stream("127.0.0.1", port) as stream,
        open_lone_nursery() as nursery,
    ):
        socket = await wrap_client_stream(nursery, stream, "localhost", "/", extra_headers=headers)
        await socket.ping()
        yield await Peer(socket.send_message, socket.get_message).initialize()
        await socket.aclose()
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def in_a_process(*arguments):
    async with started(*arguments, "app-server", stdin=subprocess.PIPE) as process:
        yield await Peer.on_streams(process.stdin, process.stdout).initialize(), process
