import socket
from contextlib import asynccontextmanager, suppress

import pytest
import trio

from trio_agent.safety.permissions import Permissions
from trio_agent.safety.sandbox import looks_denied, proxy, relay
from trio_agent.safety.sandbox.hosts import allows_address, allows_host
from trio_agent.safety.sandbox.launch import Launch

LOOPBACK = "127.0.0.1"
OPEN = ["*.test", "localhost"]


class Resolver:
    """Every name leads to loopback, so no test can reach further."""

    def __init__(self):
        self.asked = []

    async def getaddrinfo(self, host, port, *_):
        self.asked.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (LOOPBACK, port))]


async def echo(stream):
    with suppress(trio.BrokenResourceError):
        async for data in stream:
            await stream.send_all(data)


async def read(stream, until=None):
    data = b""
    while not (until and until in data) and (chunk := await stream.receive_some()):
        data += chunk
    return data


class Rig:
    def __init__(self, nursery):
        self.nursery = nursery
        self.resolver = Resolver()
        self.sockets = []
        trio.socket.set_custom_hostname_resolver(self.resolver)

    def listen(self):
        listener = socket.create_server((LOOPBACK, 0))
        self.sockets.append(listener)
        return listener

    def serve(self, handler):
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self.listen()))
        self.nursery.start_soon(trio.serve_listeners, handler, [listener])
        return listener.socket.getsockname()[1]

    def proxy(self, patterns):
        listener = self.listen()
        self.address = listener.getsockname()
        permissions = Permissions("read-only", "/", network=patterns)
        launch = Launch([], permissions, permissions.root, {}, "none", False)
        return proxy.serving_proxy(self.nursery, listener, launch)

    async def send(self, request):
        self.sockets.append(connection := trio.socket.socket())
        await connection.connect(self.address)
        stream = trio.SocketStream(connection)
        await stream.send_all(request.encode())
        return stream


@asynccontextmanager
async def open_rig():
    try:
        async with trio.open_nursery() as nursery:
            yield (rig := Rig(nursery))
            nursery.cancel_scope.cancel()
    finally:
        for opened in rig.sockets:
            opened.close()


@pytest.fixture
async def rig():
    async with open_rig() as rig:
        yield rig


def connect(port, host="a.test"):
    return f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}\r\n\r\n"


@pytest.mark.parametrize(
    ("pattern", "host", "allowed"),
    [
        ("*.example.com", "a.b.Example.com.", True),
        ("*.example.com", "example.com", False),
        ("*.example.com", "badexample.com", False),
        ("example.com", "example.com.other.test", False),
        ("[0:0::1]", "::1", True),
    ],
)
def test_a_pattern_matches_whole_names(pattern, host, allowed):
    assert allows_host([pattern], host) == allowed


@pytest.mark.parametrize(
    "address",
    ["127.0.0.2", "10.0.0.1", "0.0.0.0", "100.64.0.1", "224.0.0.1", "::1", "fd00::1", "fe80::1"],
)
def test_a_private_address_must_be_listed_itself(address):
    assert not allows_address(["*"], address)
    assert allows_address([address], address)
    assert allows_address(["localhost"], address) == (address in ("127.0.0.2", "::1"))


@pytest.mark.parametrize("form", ["{}", "::ffff:{}", "64:ff9b::{}"])
def test_an_ipv4_address_is_judged_in_any_wrapping(form):
    assert not allows_address(["*"], form.format("10.0.0.1"))
    assert allows_address(["*"], form.format("11.0.0.1"))


def test_a_denied_address_is_denied_under_any_name():
    assert not allows_address(["*", "!11.0.0.1"], "::ffff:11.0.0.1")
    assert allows_address(["*", "!11.0.0.1"], "11.0.0.2")


def test_loopback_goes_by_proxy_only_if_it_is_listed():
    assert proxy.proxy_environment(1, ["*"])["no_proxy"] == "localhost,127.0.0.1,::1"
    assert proxy.proxy_environment(1, ["localhost"])["NO_PROXY"] == "127.0.0.1,::1"


async def test_a_tunnel_carries_bytes_both_ways_to_their_end(rig):
    async with rig.proxy(OPEN):
        client = await rig.send(connect(rig.serve(echo)) + "early ")
        await client.send_all(b"late")
        await client.send_eof()

        assert await read(client) == b"HTTP/1.1 200 Connected\r\n\r\nearly late"
    assert rig.resolver.asked == [b"a.test"]


async def test_one_plain_request_is_forwarded_under_the_name_that_was_judged(rig):
    heard = []

    async def answer(stream):
        heard.append(await read(stream, b"body"))
        await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    port = rig.serve(answer)
    headers = "Host: other\r\nProxy-Authorization: x\r\nContent-Length: 4\r\n\r\n"
    second = "GET http://other/ HTTP/1.1\r\nHost: other\r\n\r\n"
    async with rig.proxy(OPEN):
        client = await rig.send(f"PUT http://a.test:{port}/p?q HTTP/1.1\r\n{headers}body{second}")

        assert (await read(client)).endswith(b"Connection: close\r\n\r\nhi")
    assert heard == [
        b"PUT /p?q HTTP/1.1\r\nHost: a.test:%d\r\nContent-Length: 4\r\n" % port
        + b"Connection: close\r\n\r\nbody"
    ]


@pytest.mark.parametrize(
    ("patterns", "why", "looked_up"),
    [([], "not among", False), (["b.test"], "not among", False), (["*"], "private", True)],
)
async def test_a_block_is_a_403_that_says_why(rig, patterns, why, looked_up):
    async with rig.proxy(patterns):
        answer = (await read(await rig.send(connect(rig.serve(echo))))).decode()

    assert answer.startswith("HTTP/1.1 403")
    assert why in answer.partition("\r\n\r\n")[2]
    assert looks_denied(1, answer)
    assert bool(rig.resolver.asked) == looked_up


@pytest.mark.parametrize(
    ("request_text", "status"),
    [
        ("\x05\x01\x00", 400),
        ("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n", 400),
        (connect(99999), 400),
        (connect(1, "a%00.test"), 400),
        (connect(1, "[::1"), 400),
        (f"GET / HTTP/1.1\r\nHost: {'a' * 60_000}\r\n\r\n", 431),
        ("GET http://a.te", 408),
    ],
    ids=range(7),
)
async def test_a_bad_request_is_refused(rig, monkeypatch, request_text, status):
    if status == 408:
        monkeypatch.setattr(relay, "HEADER_LIMIT", 0.02)
    async with rig.proxy(OPEN):
        assert (await read(await rig.send(request_text))).startswith(b"HTTP/1.1 %d" % status)


async def test_a_server_that_is_down_or_talks_nonsense_is_a_502(rig):
    async def babble(stream):
        await stream.receive_some()
        await stream.send_all(b"nonsense\r\n\r\n")

    with socket.socket() as unlistening:
        unlistening.bind((LOOPBACK, 0))
        async with rig.proxy(OPEN):
            for port in (unlistening.getsockname()[1], rig.serve(babble)):
                client = await rig.send(f"GET http://a.test:{port} HTTP/1.0\r\n\r\n")
                assert (await read(client)).startswith(b"HTTP/1.1 502")


async def test_past_the_limit_a_connection_waits_until_an_idle_one_is_closed(rig, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(relay, "IDLE_LIMIT", 0.3)
    port = rig.serve(echo)
    async with rig.proxy(OPEN):
        started = trio.current_time()
        first, second = await rig.send(connect(port)), await rig.send(connect(port))
        await read(first, b"\r\n\r\n")

        assert b"200" in await read(second, b"\r\n\r\n")
        waited = trio.current_time() - started
        assert await first.socket.recv(1, socket.MSG_PEEK) == b""
        assert waited >= 0.3


async def test_a_client_that_gives_up_on_a_silent_server_frees_its_place(rig, monkeypatch):
    monkeypatch.setattr(proxy, "MAX_CONNECTIONS", 1)
    async with rig.proxy(OPEN):
        first = await rig.send(f"GET http://a.test:{rig.serve(read)} HTTP/1.0\r\n\r\n")
        await first.aclose()

        assert b"200" in await read(await rig.send(connect(rig.serve(echo))), b"\r\n\r\n")


@pytest.mark.chaos_sweep(clock="real", block_limit=1)
async def test_no_connection_outlives_the_block(chaos):
    async with open_rig() as rig:
        port = rig.serve(echo)
        with trio.CancelScope() as scope:
            chaos.fault("cancel", scope.cancel)
            async with rig.proxy(OPEN):
                client = await rig.send(connect(port) + "ping")
                assert b"ping" in await read(client, b"ping")
        assert [task for task in rig.nursery.child_tasks if task.name == "sandbox proxy"] == []
        await chaos.calm()
        if not scope.cancel_called:
            assert await read(client) == b""
