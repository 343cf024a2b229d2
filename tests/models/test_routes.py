"""The way to a server: TLS, proxies, and connections that outlive a request."""

import os
import socket
import ssl
import sys

import pytest
import trio
import trustme
from helpers import QUICK_RETRIES, eventually, open_in_memory
from wires import Tunnels, listening

from trio_agent import BadRequest, Limits, Responses, RetryPolicy
from trio_agent.testing import ScriptedModel, disturb_turn, pauses, says, serve

NO_RETRIES = RetryPolicy(retries=0)
TOO_LARGE = b"HTTP/1.1 413 Too Large\r\ncontent-length: 8\r\n\r\nToo big."
MANY_AT_ONCE = """
import ssl, sys, trio, trio_agent

async def ask():
    model = trio_agent.Responses("m", base_url=sys.argv[1])
    async with trio_agent.open_session(model, store=trio_agent.MemoryStore()) as session:
        print((await session.run("Hi")).text)

async def main():
    async with trio.open_nursery() as nursery:
        for _ in range(8):
            nursery.start_soon(ask)

make = ssl.create_default_context
ssl.create_default_context = lambda **options: print("loaded") or make(**options)
trio.run(main)
"""


async def ask(model, text="Hi", **options):
    async with open_in_memory(model, **options) as session:
        return await session.run(text)


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("secure", [False, True])
async def test_a_refusal_in_the_middle_of_an_upload_is_read(tls, secure):
    async def refuse(stream):
        await stream.receive_some()
        await stream.send_all(TOO_LARGE)

    async with listening(refuse, ssl_context=tls[0] if secure else None) as address:
        url = f"{'https' if secure else 'http'}://{address}"
        model = Responses("m", base_url=url, ssl_context=tls[1], retry=NO_RETRIES)
        error = (await ask(model, "x" * 2**23, limits=Limits(input_chars=2**23))).error

    assert (type(error), "(HTTP 413): Too big." in error.message) == (BadRequest, True)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_tls_asks_for_http_1_even_on_a_context_that_has_offered_http_2(host):
    async def note(stream):
        seen.append((bytes(await stream.receive_some()), stream.selected_alpn_protocol()))

    if host == "::1" and not has_ipv6():
        pytest.skip("There is no IPv6 loopback.")
    seen, authority = [], trustme.CA()
    server, client = map(ssl.SSLContext, (ssl.PROTOCOL_TLS_SERVER, ssl.PROTOCOL_TLS_CLIENT))
    authority.issue_cert(host).configure_cert(server)
    authority.configure_trust(client)
    for context in (server, client):
        context.set_alpn_protocols(["h2", "http/1.1"])
    async with listening(note, host=host, ssl_context=server) as address:
        await ask(
            Responses("m", base_url=f"https://{address}", ssl_context=client, retry=NO_RETRIES)
        )

    [(head, protocol)] = seen
    assert (protocol, f"host: {address}\r\n".encode() in head) == ("http/1.1", True)


async def test_sessions_that_start_together_load_the_root_certificates_once(tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (tmp_path / "ca.pem").write_bytes(authority.cert_pem.bytes() * 100)  # as slow as real ones
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with serve(ScriptedModel(then="Hi."), ssl_context=context) as server:
        command = [sys.executable, "-c", MANY_AT_ONCE, server.base_url]
        done = await trio.run_process(command, capture_stdout=True)

    assert done.stdout.split() == [b"loaded", *[b"Hi."] * 8]


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("websocket", [False, True])
async def test_a_proxy_tunnels_tls(tls, websocket, scheme):
    async with (
        serve(ScriptedModel("Hi."), ssl_context=tls[0]) as server,
        listening(proxy := Tunnels(), ssl_context=tls[0] if scheme == "https" else None) as at,
    ):
        options = {"ssl_context": tls[1], "proxy": f"{scheme}://me:pw@{at}", "websocket": websocket}
        assert (await ask(Responses("m", base_url=server.base_url, **options))).text == "Hi."

    [request] = proxy.requests
    assert request.decode().startswith(f"CONNECT {server.base_url.split('/')[2]} ")
    assert b"Basic bWU6cHc=" in request
    assert bool(server.frames) == websocket


@pytest.mark.chaos_sweep(clock="real", block_limit=1, timeout=30)
async def test_a_stop_at_any_step_through_a_proxy_leaks_no_socket(chaos, tls):
    model = ScriptedModel(then="Done.")
    async with serve(model, ssl_context=tls[0]) as server, listening(proxy := Tunnels()) as at:
        options = {"ssl_context": tls[1], "retry": QUICK_RETRIES, "proxy": at}
        client = Responses("m", base_url=server.base_url, **options)
        reply = says("a", pauses(0), "b")
        await disturb_turn(chaos, reply, model=model, through=client, faults=["interrupt"])
        await eventually(lambda: proxy.open == server.open_connections == 0)


async def test_a_socks_proxy_names_the_package_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    async with listening(Tunnels()) as at:
        error = (await ask(Responses("m", base_url=f"http://{at}", proxy=f"socks5://{at}"))).error

    assert (error.code, "pip install socksio" in error.message) == ("model_error", True)


async def test_trio_runs_in_several_threads_share_a_model_and_each_gets_its_own_answers(tls):
    async def converse(name):
        for number in range(5):
            assert (await ask(model, f"{name}{number}")).text == f"{name}{number}"

    echo = ScriptedModel(then=lambda request: request["input"][-1]["content"][0]["text"])
    async with serve(echo, ssl_context=tls[0]) as server:
        model = Responses("m", base_url=server.base_url, ssl_context=tls[1], retry=NO_RETRIES)
        async with open_in_memory(model), trio.open_nursery() as nursery:
            for name in "abc":
                nursery.start_soon(trio.to_thread.run_sync, trio.run, converse, name)
        await eventually(lambda: server.open_connections == 0)


async def test_a_connection_is_not_taken_up_in_another_process(monkeypatch):
    async with serve(ScriptedModel(then="Hi.")) as server:
        model = Responses("m", base_url=server.base_url)
        async with open_in_memory(model) as session:
            await session.run("In the parent")
            monkeypatch.setattr(os, "getpid", os.getppid)  # as after a fork
            await ask(model)

    assert server.connections == 2
