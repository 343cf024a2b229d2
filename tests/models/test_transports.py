"""Every transport under cancellation, and a caller's own client and certificates."""

import ssl

import httpx
import pytest
import trio
import trustme
from helpers import QUICK_RETRIES, eventually, interrupt_at_random, open_in_memory

from trio_agent import Responses, RetryPolicy
from trio_agent.models import Chat
from trio_agent.testing import ScriptedModel, disturb_turn, fails, pauses, says, serve, waits

REPLY = says("a", pauses(0), "b")
on_the_real_clock = pytest.mark.chaos_sweep(clock="real", block_limit=1, timeout=30)


@on_the_real_clock
@pytest.mark.parametrize(
    ("kind", "options", "secure", "fault"),
    [
        (Responses, {"websocket": True}, False, "outer cancellation"),
        (Responses, {"websocket": True}, True, "interrupt"),
        (Chat, {}, False, "outer cancellation"),
    ],
    ids=["ws", "wss", "chat"],
)
async def test_a_stop_at_any_step_leaks_no_socket(chaos, tls, kind, options, secure, fault):
    model = ScriptedModel(then="Done.")
    async with serve(model, ssl_context=tls[0] if secure else None) as server:
        options = {"ssl_context": tls[1], "retry": QUICK_RETRIES, **options}
        client = kind("m", base_url=server.base_url, **options)
        await disturb_turn(chaos, REPLY, model=model, through=client, faults=[fault])
        await eventually(lambda: server.open_connections == 0)
    assert model.refusals == []


async def test_twenty_sessions_on_a_pool_of_two_leak_no_slot_in_a_thousand_interrupts(tls):
    async def interrupt_often(seed):
        async with open_in_memory(model) as session:
            await interrupt_at_random(session, 50, seed)

    async def meet():
        arrived.append(True)
        await eventually(lambda: len(arrived) == 2)

    async def ask():
        async with open_in_memory(model) as session:
            assert (await session.run("Now answer")).text == "Both."

    arrived, script = [], ScriptedModel(then=REPLY)
    async with serve(script, ssl_context=tls[0]) as server:
        async with httpx.AsyncClient(verify=tls[1], limits=httpx.Limits(max_connections=2)) as pool:
            options = {"client": pool, "retry": RetryPolicy(retries=0), "idle_timeout": 10}
            model = Responses("m", base_url=server.base_url, **options)
            async with trio.open_nursery() as nursery:
                for seed in range(20):
                    nursery.start_soon(interrupt_often, seed)

            both = waits(meet) + says("Both.")  # which takes both slots at once
            script.then = lambda request: both if "Now answer" in str(request) else REPLY
            async with trio.open_nursery() as nursery:
                nursery.start_soon(ask)
                nursery.start_soon(ask)
        await eventually(lambda: server.open_connections == 0)


async def test_a_callers_client_adds_its_headers_and_login_and_stays_open():
    options = {"headers": {"X-Team": "a"}, "auth": ("me", "pw"), "trust_env": False}
    async with (
        serve(ScriptedModel(fails(500), "One.", "Two.")) as server,
        httpx.AsyncClient(limits=httpx.Limits(max_connections=1), **options) as client,
    ):
        for text in ("One.", "Two."):
            model = Chat("m", base_url=server.base_url, client=client, retry=QUICK_RETRIES)
            async with open_in_memory(model) as session:
                assert (await session.run("Hi")).text == text

    head = server.request_heads[-1]
    assert (head["x-team"], head["authorization"], server.connections) == ("a", "Basic bWU6cHc=", 1)


async def test_a_callers_hook_can_keep_a_request_and_read_it_later():
    kept = []

    async def keep(response):  # noqa: ASYNC124 - httpx awaits it
        kept.append(response.request)

    async with (
        serve(ScriptedModel("Hi.")) as server,
        httpx.AsyncClient(event_hooks={"response": [keep]}, trust_env=False) as client,
        open_in_memory(Chat("m", base_url=server.base_url, client=client)) as session,
    ):
        await session.run("Umbrella?")
        assert b"Umbrella?" in await kept[0].aread()


async def test_a_ca_bundle_is_trusted(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    async with (
        serve(ScriptedModel("Hi."), ssl_context=context) as server,
        open_in_memory(Chat("m", base_url=server.base_url, ca_bundle=bundle)) as session,
    ):
        assert (await session.run("Hi")).text == "Hi."


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (Chat, {"ca_bundle": "/no/such.pem"}, "CA bundle /no/such.pem"),
        (Chat, {"proxy": "ftp://me:secret@host"}, "proxy URL must start .* not 'host'"),
        (Chat, {"client": object(), "proxy": "host:1"}, "client of your own"),
        (Chat, {"extra_body": {"a": object()}}, "as JSON"),
        (Responses, {"client": object(), "websocket": True}, "give only one"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(kind, options, cause):
    with pytest.raises(ValueError, match=cause):
        kind("m", **options)
