"""Responses over WebSocket, on real sockets."""

import ast
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import orjson
import pytest
import trio
import trio.testing
import trio_websocket
from helpers import (
    eventually,
    of_type,
    open_in_memory,
    open_over_http,
    until,
    user_texts,
)
from wires import listening

from trio_agent import AuthenticationFailed, ModelError, Responses, RetryPolicy, Settings
from trio_agent.models import Completed, Prompt, ReasoningCounted, TextChunk
from trio_agent.protocol.items import UserMessage
from trio_agent.testing import (
    ScriptedModel,
    calls,
    calls_raw,
    drops,
    fails,
    goes_on,
    has_headers,
    pauses,
    says,
    sends,
    serve,
    stalls,
    thinks,
)

KEY = "sk-a-very-secret-key"
ADD = calls("add", a=1, b=2)
NO_RETRIES = RetryPolicy(retries=0)


def open_over_socket(*replies, **options):
    return open_over_http(*replies, websocket=True, **options)


async def events_of(session, text="Go", **options):
    return [event async for event in await session.start_turn(text, **options)]


def answers(server):
    """Without the prewarming."""
    return [frame for frame in server.frames if frame.get("generate") is not False]


async def test_a_frame_has_only_what_the_sdk_sends():
    # Read, not imported: the SDK takes a second to load.
    package = Path(find_spec("openai").origin).parent
    source = (package / "types/responses/responses_client_event_param.py").read_text()
    [create] = [x for x in ast.parse(source).body if getattr(x, "name", "") == "ResponseCreate"]
    fields = {each.target.id for each in create.body if isinstance(each, ast.AnnAssign)}
    assert "`stream` is implicit over WebSocket and should not be sent" in ast.get_docstring(create)
    settings = Settings(instructions="Be brief.", reasoning_effort="low")
    async with serve(ScriptedModel(ADD, "{}")) as server:
        model = Responses("m", base_url=server.base_url, websocket=True)
        async with open_in_memory(model, settings=settings) as session:
            await session.run("Go", output_schema={"type": "object"})

    sent, of_codex = set().union(*server.frames), {"generate", "client_metadata"}
    assert {"previous_response_id", "reasoning", "text", "tools"} <= sent
    assert sent - of_codex <= fields - {"stream", "background"}


def prompt_of(*texts):
    items = tuple(UserMessage(id=text, text=text) for text in texts)
    return Prompt(thread_id="thread", turn_id="turn", settings=Settings(model="m"), items=items)


@asynccontextmanager
async def by_hand(handler, **options):
    async with trio.open_nursery() as nursery:
        server = await nursery.start(trio_websocket.serve_websocket, handler, "127.0.0.1", 0, None)
        url = f"http://127.0.0.1:{server.port}/v1"
        async with Responses("m", base_url=url, websocket=True, **options).connect() as connection:
            yield connection
        nursery.cancel_scope.cancel()


async def say(socket, *events):
    for kind, fields in events:
        await socket.send_message(orjson.dumps({"type": f"response.{kind}", **fields}).decode())


def answer(text):
    done = ("completed", {"response": {"id": text[:9]}})
    return ("created", {}), ("output_text.delta", {"delta": text}), done


async def test_one_socket_serves_the_session_and_carries_only_what_is_new():
    replies = thinks("Hm.") + says("Adding.") + ADD, says("So") + goes_on(), "Three.", "Again."
    async with open_over_socket(*replies, api_key=KEY, query={"v": "1"}) as (session, server):
        assert (await session.run("1 + 2?")).text == "Three."
        assert (await session.run("More")).text == "Again."

    kinds = [[item["type"] for item in frame["input"]] for frame in answers(server)]
    assert kinds == [["message"], ["function_call_output"], [], ["message"]]
    assert (server.connections, server.model.refusals) == (1, [])
    assert user_texts(server.model.requests[-1]) == ["1 + 2?", "More"]
    [head] = server.request_heads
    assert (head["authorization"], head[":path"]) == (f"Bearer {KEY}", "/v1/responses?v=1")


async def test_the_bytes_of_a_step_do_not_grow_with_history():
    async with open_over_socket(*[ADD] * 40, "Done.") as (session, server):
        await session.run("x" * 400_000)  # several fragments

    sizes = [len(orjson.dumps(frame)) for frame in answers(server)]
    assert sizes[0] > 400_000
    assert sizes[-1] <= sizes[1] + 2 < 1500  # two ids have gained a digit


async def test_the_whole_thread_goes_again_when_it_differs_from_what_the_server_holds():
    repaired = calls_raw("add", '{"a": 1, "b": 1}', call_id="")
    async with open_over_socket(repaired, "Two.", "Other.") as (session, server):
        await session.run("One")
        await session.run("Two", settings=Settings(instructions="Be brief."))

    assert ["previous_response_id" in frame for frame in answers(server)[1:]] == [False, False]
    assert (server.connections, server.model.refusals) == (1, [])


async def test_the_routing_state_lasts_for_one_turn_and_its_reconnections():
    first, second = (has_headers({"X-Codex-Turn-State": state}) for state in "ab")
    async with open_over_socket(ADD + first, second + drops(), "3.", "Next.") as (session, server):
        await session.run("One")
        await session.run("Two")

    echo = {"x-codex-turn-state": "a"}
    assert [frame.get("client_metadata") for frame in answers(server)] == [None, echo, echo, None]
    assert [head.get("x-codex-turn-state") for head in server.request_heads] == [None, "a"]


async def test_an_interrupt_drops_the_socket_and_its_late_frames():
    async with open_over_socket(says("Half", stalls()), "Fine.") as (session, server):
        turn = await session.start_turn("Go")
        await until(turn, "text_delta")
        await turn.interrupt()
        await eventually(lambda: server.open_connections == 0)

        assert (await session.run("Next")).text == "Fine."
    assert "previous_response_id" not in server.frames[-1]


@pytest.mark.parametrize(
    "code", ["previous_response_not_found", "websocket_connection_limit_reached"]
)
async def test_an_expired_socket_is_replaced_without_a_retry(code):
    replies = "One.", fails(400, code=code), "Two."
    async with open_over_socket(*replies, retry=NO_RETRIES) as (session, server):
        await session.run("A")
        events = await events_of(session, "B")

    assert (events[-1].last_message, of_type(events, "warning")) == ("Two.", [])
    assert (server.connections, len(server.frames[-1]["input"])) == (2, 3)


async def test_an_error_frame_counts_as_its_http_status():
    slow_down = fails(429) + has_headers({"retry-after-ms": "7"})
    async with open_over_socket(slow_down, fails(401, f"Bad {KEY}"), api_key=KEY) as (session, _):
        events = await events_of(session)

    [retry] = of_type(events, "stream_error")
    assert (retry.error.code, retry.delay) == ("rate_limited", 0.007)
    assert isinstance(events[-1].error, AuthenticationFailed)
    assert "Bad [secret]" in events[-1].error.message


async def test_when_retries_run_out_http_takes_over_with_a_fresh_count():
    retry = RetryPolicy(retries=1, first_delay=0)
    async with open_over_socket(*[drops()] * 3, "A.", "B.", retry=retry) as (session, server):
        events = await events_of(session)
        assert (await session.run("More")).text == "B."

    assert [event.attempt for event in of_type(events, "stream_error")] == [1, 1]
    [warning] = of_type(events, "warning")
    assert "over HTTP" in warning.message
    assert len(answers(server)) == 2


async def test_a_server_without_websockets_gets_http_at_once():
    async with serve(ScriptedModel("A.", "B."), websocket=False) as server:
        model = Responses("m", base_url=server.base_url, websocket=True)
        async with open_in_memory(model) as session:
            events = await events_of(session) + await events_of(session)

    [warning] = of_type(events, "warning")
    assert "426" in warning.message
    assert (events[-1].last_message, of_type(events, "stream_error")) == ("B.", [])


@pytest.mark.parametrize(
    ("reply", "limit", "cause"),
    [
        (stalls(), "idle_timeout", "silent for 0.2 s"),
        (
            sum([sends({"type": "keepalive"}) + pauses(0.02)] * 300, pauses(0)),
            "progress_timeout",
            "no progress",
        ),
    ],
)
async def test_a_stalled_socket_times_out_and_is_retried(reply, limit, cause):
    async with open_over_socket(reply, "Fine.", "Fine.", **{limit: 0.2}) as (session, _):
        events = await events_of(session)

    assert cause in of_type(events, "stream_error")[0].error.message
    assert events[-1].last_message == "Fine."


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "no proper answer"),
        (b"SSH-2.0\r\n\r\n", "Cannot connect"),
        (None, "No connection"),
        (b"HTTP/1.1 401 No\r\ncontent-length: 20\r\n\r\n" + KEY.encode(), r"API key.*\[secret\]"),
        (b"HTTP/1.1 503 Busy\r\ncontent-length: 0\r\n\r\n", "HTTP 503"),
    ],
)
async def test_an_upgrade_that_fails_names_its_cause(reply, cause):
    async def refuse(stream):
        with suppress(trio.BrokenResourceError):
            await stream.receive_some()
            if reply is None:
                await trio.sleep_forever()
            await stream.send_all(reply)

    async with listening(refuse) as address:
        options = {"api_key": KEY, "connect_timeout": 0.1 if reply is None else 20}
        model = Responses("m", base_url=f"http://{address}", websocket=True, **options)
        async with model.connect() as connection:
            await connection.prewarm(prompt_of())
            with pytest.raises(ModelError, match=cause):
                await connection.stream(prompt_of("Hi"), print)


async def test_a_request_waits_for_the_prewarming_and_builds_on_it():
    async with serve(ScriptedModel("Hello.")) as server:
        model = Responses("m", base_url=server.base_url, websocket=True)
        async with model.connect() as connection, trio.open_nursery() as nursery:
            nursery.start_soon(connection.prewarm, prompt_of("Old"))
            await trio.testing.wait_all_tasks_blocked()
            await connection.stream(prompt_of("Old", "New"), lambda _: None)

    warm, real = server.frames
    assert (warm["generate"], user_texts(warm), user_texts(real)) == (False, ["Old"], ["New"])
    assert [user_texts(request) for request in server.model.requests] == [["Old", "New"]]


async def test_between_responses_pings_are_answered_and_stray_frames_are_dropped():
    async def chatter(request):
        socket = await request.accept()
        await socket.get_message()
        await say(socket, *answer("one"), *answer("stray") * 40)
        await socket.ping()
        pinged.set()
        await socket.get_message()
        await say(socket, *answer("late")[1:], *answer("two"))
        await trio.sleep_forever()

    pinged, events = trio.Event(), []
    async with by_hand(chatter) as connection:
        await connection.stream(prompt_of("A"), events.append)
        await pinged.wait()
        await trio.testing.wait_all_tasks_blocked()
        await connection.stream(prompt_of("A", "B"), events.append)

    assert [event.text for event in events if isinstance(event, TextChunk)] == ["one", "two"]


async def test_a_socket_that_closes_as_it_is_taken_up_is_replaced_at_once():
    async def once(request):
        socket = await request.accept(extra_headers=[(b"x-reasoning-included", b"1")])
        await socket.get_message()
        await say(socket, *answer("x" * 2_000_000))  # over trio-websocket's own limit
        with suppress(trio_websocket.ConnectionClosed):
            await socket.get_message()

    events = []
    async with by_hand(once) as connection:
        await connection.stream(prompt_of("A"), events.append)
        await connection.stream(prompt_of("A", "B"), events.append)

    assert sum(isinstance(event, Completed) for event in events) == 2
    assert events[0] == ReasoningCounted()


async def test_a_proxy_that_refuses_a_tunnel_gets_http():
    async def refuse(stream):
        with suppress(trio.BrokenResourceError):
            seen.append(bytes(await stream.receive_some()).split()[0])
            await stream.send_all(b"HTTP/1.1 403 No\r\ncontent-length: 0\r\n\r\n")
            async for _ in stream:
                pass

    seen = []
    async with listening(refuse) as address:
        model = Responses("m", base_url=f"http://{address}", proxy=address, websocket=True)
        async with open_in_memory(model) as session:
            events = await events_of(session)

    assert "refused a tunnel" in of_type(events, "warning")[0].message
    assert seen[-2:] == [b"CONNECT", b"POST"]


async def test_an_untrusted_certificate_fails_a_socket_without_a_retry(tls):
    async with (
        serve(ScriptedModel(), ssl_context=tls[0]) as server,
        open_in_memory(Responses("m", base_url=server.base_url, websocket=True)) as session,
    ):
        events = await events_of(session)

    assert "certificate" in events[-1].error.message
    assert of_type(events, "stream_error") == []


def test_the_websocket_libraries_load_on_first_use():
    code = "import sys, trio_agent; trio_agent.Responses('m'); sys.exit('wsproto' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
