"""The WebSocket listener, and clients that are slow, careless or gone."""

import json
from contextlib import asynccontextmanager

import pytest
import trio
from app_rig import (
    Refused,
    check_balance,
    in_process,
    on_a_websocket,
    open_plain_server,
    pipes,
    words,
)
from workbench import runs

from nurseries import open_lone_nursery
from trio_agent import MemoryStore, TurnAborted, TurnComplete, TurnStarted
from trio_agent.server import client, rpc, websocket
from trio_agent.testing import ScriptedModel, calls, says, stalls

TOKEN = "a-token-for-this-test"
APPROVE_COMMAND = "item/commandExecution/requestApproval"


@asynccontextmanager
async def listening(model, folder):
    async with open_plain_server(model, folder) as server, open_lone_nursery() as nursery:
        yield await nursery.start(websocket.serve, server, "127.0.0.1", 0, TOKEN)
        nursery.cancel_scope.cancel()


def connected(port):
    return on_a_websocket(port, TOKEN)


async def test_the_listener_wants_loopback_the_token_and_no_foreign_origin(tmp_path):
    upgrade = [
        *("GET / HTTP/1.1", "Host: localhost", "Upgrade: websocket", "Connection: Upgrade"),
        *("Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: " + "A" * 22 + "=="),
    ]
    with_token = [*upgrade, f"Authorization: Bearer {TOKEN}"]
    async with listening(ScriptedModel(), tmp_path) as port:
        for lines, status in [
            (["\0 not HTTP"], 400),
            (upgrade[:2], 400),
            (["POST / HTTP/1.0", "Content-Length: 2", "", ""], 400),
            (["GET /é HTTP/1.1", *upgrade[1:]], 400),
            (upgrade, 401),
            ([*upgrade, "Authorization: Bearer another"], 401),
            ([*with_token, "Origin: https://localhost.example"], 403),
            ([*with_token, "Origin: null"], 403),
            ([*with_token, "Origin: http://localhost:3000"], 101),
        ]:
            async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
                await stream.send_all("\r\n".join([*lines, "", ""]).encode())
                assert int((await stream.receive_some()).split()[1]) == status

    with pytest.raises(ValueError, match="not a loopback address"):
        await websocket.serve(None, "0.0.0.0", 0, TOKEN)
    with pytest.raises(ValueError, match="at least 16"):
        await websocket.serve(None, "127.0.0.1", 0, "")


@pytest.mark.parametrize("transport", ["pipes", "websocket"])
async def test_a_bad_message_gets_an_error_and_harms_no_turn(transport, tmp_path, monkeypatch):
    async def misbehave(peer):
        turn = await peer.start(thread := await peer.thread())
        for text, code in [
            ("{", -32700),
            ("[" * 5000, -32700),
            ('{"id": NaN}', -32700),
            ("[]", -32600),
            ("{}", -32600),
            ('{"id": 1.5, "method": "thread/list"}', -32600),
            (json.dumps({"id": 1, "method": "thread/list", "padding": "x" * 300_000}), -32602),
        ]:
            await peer.send_raw(text)
            with pytest.raises(Refused) as refused:
                await peer.reply_to(1 if "padding" in text else None)
            assert refused.value.code == code
        await peer.call("turn/interrupt", threadId=thread, turnId=turn)
        assert (await peer.ending(thread))["status"] == "interrupted"

    monkeypatch.setattr(rpc, "MAX_MESSAGE_BYTES", 100_000)
    if transport == "pipes":
        async with in_process(ScriptedModel(stalls()), tmp_path) as peer:
            await misbehave(peer)
    else:
        async with listening(ScriptedModel(stalls()), tmp_path) as port, connected(port) as peer:
            await misbehave(peer)


async def test_a_second_client_takes_over_a_question_and_nobody_means_no(tmp_path):
    def last(request):
        went_on.set()
        return "Done."

    model, went_on = ScriptedModel(runs("touch one"), runs("touch two"), last), trio.Event()
    async with listening(model, tmp_path) as port, connected(port) as onlooker:
        async with connected(port) as second:
            async with connected(port) as first:
                await first.start(thread := await first.thread(approvalPolicy="untrusted"))
                request = await first.request(APPROVE_COMMAND)
                await onlooker.answer(request, decision="cancel")  # it does not follow the thread
                await onlooker.call("account/read")
                resumed = await second.call("thread/resume", threadId=thread)
            assert resumed["thread"]["turns"][0]["status"] == "inProgress"
            await second.answer(await second.request(APPROVE_COMMAND), decision="accept")
            await second.request(APPROVE_COMMAND)
        with trio.fail_after(30):
            await went_on.wait()

    assert [path.name for path in tmp_path.iterdir()] == ["one"]
    assert "No client is there" in json.dumps(model.requests[-1])


async def test_a_client_that_stops_reading_is_dropped_and_delays_nobody(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "MAX_UNSENT_BYTES", 500_000)
    model = ScriptedModel(then=says("x" * 50_000))
    async with (
        pipes() as (slow, slow_end),
        pipes() as (quick, quick_end),
        open_lone_nursery() as nursery,
        open_plain_server(model, tmp_path) as server,
    ):
        dropped = server.connect(slow_end)
        for each in (dropped, server.connect(quick_end)):
            nursery.start_soon(each.read, server.handle)
        thread = await (await slow.initialize()).thread()
        await (await quick.initialize()).call("thread/resume", threadId=thread)

        for _ in range(6):
            assert (await quick.run(thread))["status"] == "completed"
        assert dropped.fell_behind


async def test_a_client_gets_what_it_has_opted_for(tmp_path):
    async with (
        pipes() as (peer, transport),
        open_lone_nursery() as nursery,
        open_plain_server(ScriptedModel("Hi."), tmp_path) as server,
    ):
        nursery.start_soon(server.connect(transport).read, server.handle)
        delta = "item/agentMessage/delta"
        with pytest.raises(Refused, match="Not initialized"):
            await peer.call("thread/list")
        await peer.initialize(experimentalApi=False, optOutNotificationMethods=[delta])
        await peer.run(thread := await peer.thread(), personality="friendly")

        assert peer.notes(delta) == []
        assert "personality" in peer.notes("warning")[0]["message"]
        with pytest.raises(Refused, match="requires experimentalApi"):
            await peer.call("thread/backgroundTerminals/list", threadId=thread)


async def test_a_hundred_threads_stream_and_stop_at_once(tmp_path):
    async with in_process(ScriptedModel(then=says("Half", stalls())), tmp_path) as peer:
        peer.check = lambda message, methods: None  # for speed
        starts = [await peer.send("thread/start") for _ in range(100)]
        threads = [(await peer.reply_to(each))["thread"]["id"] for each in starts]
        for thread in threads:
            await peer.send("turn/start", threadId=thread, input=words("Go"))
        for delta in [await peer.until("item/agentMessage/delta") for _ in threads]:
            await peer.send("turn/interrupt", threadId=delta["threadId"], turnId=delta["turnId"])

        assert {(await peer.ending(thread))["status"] for thread in threads} == {"interrupted"}


@pytest.mark.chaos_sweep(clock="real", block_limit=1, timeout=30)
async def test_closing_at_any_step_ends_each_turn_for_the_client_and_the_store(chaos, tmp_path):
    async def converse():
        await peer.start(thread := await peer.thread(dynamicTools=[tool]))
        await peer.answer(await peer.request("item/tool/call"), success=True, contentItems=[])
        await peer.ending(thread)

    tool = {"name": "mine", "description": "", "inputSchema": {}}
    model, store = ScriptedModel(calls("mine"), "Done."), MemoryStore()
    async with pipes() as (peer, transport):
        peer.check = lambda message, methods: None  # for speed
        with trio.CancelScope() as scope:
            async with (
                open_plain_server(model, tmp_path, store) as server,
                open_lone_nursery() as nursery,
            ):
                nursery.start_soon(server.connect(transport).read, server.handle)
                await peer.initialize()
                with chaos.fault("cancel", scope.cancel):
                    await converse()
                nursery.cancel_scope.cancel()
        await peer.read_to_the_end()

    check_balance(peer.seen)
    records = [record for info in await store.list() for record in await store.read(info.id)]
    marks = [x for x in records if isinstance(x, TurnStarted | TurnComplete | TurnAborted)]
    assert len(marks) == 2 * len(peer.notes("turn/completed"))
