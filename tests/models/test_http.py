"""The Responses client, on real sockets."""

import os
import socket

import pytest
import trio
from helpers import (
    QUICK_RETRIES,
    eventually,
    interrupt_at_random,
    of_type,
    open_in_memory,
    open_over_http,
    until,
)

from trio_agent import AuthenticationFailed, Responses, RetryPolicy
from trio_agent.testing import (
    ScriptedModel,
    calls,
    drops,
    fails,
    has_headers,
    pauses,
    says,
    sends,
    serve,
    stalls,
)

KEY = "sk-a-very-secret-key"


def keep_alives(count):
    beat = sends(b": still here\n\n") + pauses(0.02)
    return sum([beat] * (count - 1), beat)


async def test_turns_share_one_connection_and_send_the_key_headers_and_query():
    replies = calls("add", a=1, b=2), "Three.", fails(500), "Again."
    options = {"api_key": KEY, "headers": {"X-Team": "a"}, "query": {"api-version": "1 2"}}
    async with open_over_http(*replies, **options) as (session, server):
        assert (await session.run("1 + 2?")).text == "Three."
        assert server.connections == 1
        assert (await session.run("More")).text == "Again."

    head = server.request_heads[0]
    assert (head["authorization"], head["x-team"]) == (f"Bearer {KEY}", "a")
    assert head[":path"] in ("/v1/responses?api-version=1+2", "/v1/responses?api-version=1%202")


async def test_the_address_and_the_key_default_to_the_usual_variables(monkeypatch):
    async with serve(ScriptedModel("Hello.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url + "/")
        monkeypatch.setenv("OPENAI_API_KEY", KEY + "\r\n")
        async with open_in_memory(Responses("m")) as session:
            assert (await session.run("Hi")).text == "Hello."

    assert server.request_heads[0]["authorization"] == f"Bearer {KEY}"


async def test_a_missing_key_is_named_before_any_request():
    with pytest.raises(AuthenticationFailed, match="OPENAI_API_KEY"):
        async with open_in_memory(Responses("m")):
            pass


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": KEY},
        {"headers": {"api-key": KEY}},
        {"headers": {"Authorization": f"Key {KEY}"}},
        {"query": {"key": KEY}},
    ],
)
async def test_a_key_that_the_server_echoes_is_not_kept(options):
    async with open_over_http(fails(401, f"Wrong key {KEY}"), **options) as (session, _):
        error = (await session.run("Hi")).error

    assert isinstance(error, AuthenticationFailed)
    assert "Wrong key [secret]" in error.message


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_url": "localhost:8080"}, "must start with http"),
        ({"api_key": "a\r\nX-Evil: 1"}, "line break"),
        ({"headers": {"X": "é"}}, "non-ASCII"),
        ({"headers": {"X Team": "a"}}, "name of a header"),
        ({"base_url": "http://localhost:99999"}, "port must be"),
        ({"base_url": "me:password@host"}, "not 'host'"),
    ],
)
def test_a_bad_address_or_header_is_refused_at_once(options, cause):
    with pytest.raises(ValueError, match=cause):
        Responses("m", **options)


async def test_the_routing_state_lasts_for_one_turn_and_its_retries():
    sticky = calls("add", a=1, b=1) + has_headers({"x-codex-turn-state": "backend-7"})
    async with open_over_http(sticky, drops(), "Two.", "Next.") as (session, server):
        await session.run("One")
        await session.run("Two")

    states = [head.get("x-codex-turn-state") for head in server.request_heads]
    assert states == [None, "backend-7", "backend-7", None]


async def test_an_interrupt_closes_the_stream():
    async with open_over_http(says("Half", stalls()), "Fine.") as (session, server):
        turn = await session.start_turn("Go")
        await until(turn, "text_delta")
        await turn.interrupt()

        await eventually(lambda: server.open_connections == 0)
        assert (await session.run("Next")).text == "Fine."


async def test_keep_alives_outlast_the_idle_limit():
    async with open_over_http(keep_alives(40) + says("Fine."), idle_timeout=0.6) as (session, _):
        assert (await session.run("Go")).text == "Fine."


@pytest.mark.parametrize(
    ("reply", "limit", "cause"),
    [
        (keep_alives(500), "progress_timeout", "no progress for 0.2 s"),
        (stalls(), "idle_timeout", "silent for 0.2 s"),
    ],
)
async def test_a_stalled_stream_times_out_and_is_retried(reply, limit, cause):
    async with open_over_http(reply, "Fine.", "Fine.", **{limit: 0.2}) as (session, _):
        events = [event async for event in await session.start_turn("Go")]

    assert cause in of_type(events, "stream_error")[0].error.message
    assert events[-1].last_message == "Fine."


async def test_a_server_that_is_down_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        async with open_in_memory(Responses("m", base_url=url, retry=QUICK_RETRIES)) as session:
            error = (await session.run("Hi")).error

    assert f"Cannot connect to {url}/responses" in error.message
    assert "6 attempts" in error.message


async def test_a_web_page_in_place_of_a_stream_points_at_the_base_url():
    page = says("x") + has_headers({"content-type": "text/html"})
    async with open_over_http(page) as (session, server):
        assert "base URL" in (await session.run("Hi")).error.message

    assert len(server.request_heads) == 1


async def test_a_model_that_cannot_reason_is_not_asked_for_reasoning_again():
    refusal = fails(400, "Encrypted content is not supported with this model.")
    async with open_over_http(refusal, "One.", "Two.") as (session, server):
        assert [(await session.run(text)).text for text in "AB"] == ["One.", "Two."]

    assert ["include" in request for request in server.model.requests] == [True, False, False]


async def test_an_untrusted_certificate_fails_without_a_retry(tls):
    async with (
        serve(ScriptedModel(), ssl_context=tls[0]) as server,
        open_in_memory(Responses("m", base_url=server.base_url)) as session,
    ):
        assert "certificate" in (await session.run("Hi")).error.message

    assert (server.connections, server.request_heads) == (1, [])


async def test_interrupts_at_random_moments_over_tls_leak_no_socket(tls):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    async def interrupt_often(seed):
        async with open_in_memory(model) as session:
            await interrupt_at_random(session, 25, seed)
            answers.append((await session.run("Now answer")).text)

    answers = []
    async with serve(ScriptedModel(then=says("a", pauses(0), "b")), ssl_context=tls[0]) as server:
        retry = RetryPolicy(retries=0)
        model = Responses("m", base_url=server.base_url, ssl_context=tls[1], retry=retry)
        before = descriptors()
        async with trio.open_nursery() as nursery:
            for seed in range(8):
                nursery.start_soon(interrupt_often, seed)

        await eventually(lambda: server.open_connections == 0 and descriptors() <= before)
    assert answers == ["ab"] * 8


@pytest.mark.parametrize("bypassed", [False, True])
async def test_the_proxy_variables_apply_except_to_loopback(monkeypatch, bypassed):
    async with serve(ScriptedModel("Proxy.")) as proxy, serve(ScriptedModel("Direct.")) as direct:
        monkeypatch.setenv("http_proxy", proxy.base_url.removeprefix("http://").removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        url = direct.base_url if bypassed else "http://me:p%40ss@model.invalid/v1"
        async with open_in_memory(Responses("m", base_url=url)) as session:
            assert (await session.run("Hi")).text == ("Direct." if bypassed else "Proxy.")

    if not bypassed:
        [head] = proxy.request_heads
        assert head[":path"] == "http://model.invalid/v1/responses"
        assert head["authorization"] == "Basic bWU6cEBzcw=="
