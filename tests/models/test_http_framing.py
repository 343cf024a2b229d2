"""The ways in which servers frame an answer, and the connections that sessions share."""

import re
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import pytest
import trio
from helpers import eventually, open_in_memory, open_over_http
from wires import listening

from trio_agent import LimitReached, Responses, RetryPolicy
from trio_agent.testing import ScriptedModel, says, sends, serve, waits

DELTA = b'data: {"type":"response.output_text.delta","item_id":"a","delta":"Hi."}\n\n'
BODY = DELTA + b'data: {"type":"response.completed"}\n\n'
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
SIZED = OK + b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
HANG_UP = b""


def chunk(data, note=b""):
    return b"%x%b\r\n%b\r\n" % (len(data), note, data)


@asynccontextmanager
async def answering(*answers, piece=2**20):
    """Gives each request the next answer. `HANG_UP` after one closes its connection."""

    async def converse(stream):
        connections.append(stream)
        request = b""
        async for data in stream:
            request += data
            length = re.search(rb"content-length: (\d+)", request)
            if length and len(request.partition(b"\r\n\r\n")[2]) == int(length[1]):
                request, answer = b"", left.pop(0)
                for start in range(0, len(answer), piece):
                    await stream.send_all(answer[start : start + piece])
                if not answer or (left[:1] == [HANG_UP] and not left.pop(0)):
                    return

    left, connections = list(answers), []
    async with listening(converse) as address:
        model = Responses("m", base_url=f"http://{address}/v1", retry=RetryPolicy(retries=0))
        async with open_in_memory(model) as session:
            yield session, connections


FRAMINGS = {
    "a length": ([SIZED], 1),
    "chunks with notes and trailers": (
        [OK + CHUNKED + chunk(BODY[:9], b";a=b") + chunk(BODY[9:]) + b"0\r\nX-Sum: 1\r\n\r\n"],
        1,
    ),
    "chunks and a length": (
        [OK + b"Content-Length: 1\r\n" + CHUNKED + chunk(BODY) + chunk(b"")],
        1,
    ),
    "early hints": ([b"HTTP/1.1 103 Early Hints\r\nContent-Type: text/html\r\n\r\n" + SIZED], 1),
    "odd headers": ([SIZED.replace(OK, OK + b"X: folded\r\n line\r\nY: \x01\r\n")], 1),
    "bare line feeds": ([SIZED.replace(b"\r\n", b"\n")], 1),
    "up to the hang-up": ([b"HTTP/1.0 200 OK\r\n\r\n" + BODY, HANG_UP], 2),
    "a promise to close": ([SIZED.replace(OK, OK + b"Connection: close\r\n")], 2),
    "a hang-up when idle": ([SIZED, HANG_UP], 2),
}


@pytest.mark.parametrize("piece", [1, 2**20])
@pytest.mark.parametrize("framing", FRAMINGS)
async def test_an_answer_is_read_however_it_is_framed_and_cut(framing, piece):
    answers, connections_needed = FRAMINGS[framing]
    async with answering(*answers * 2, piece=piece) as (session, connections):
        assert [(await session.run("Hi")).text for _ in range(2)] == ["Hi.", "Hi."]

    if piece > 1:  # in pieces, the end of a body may come too late to keep its connection
        assert len(connections) == connections_needed


async def test_an_answer_that_nobody_asked_for_is_not_taken_for_the_next():
    async with answering(SIZED + SIZED.replace(b"Hi.", b"Old"), SIZED) as (session, _):
        assert [(await session.run("Hi")).text for _ in range(2)] == ["Hi.", "Hi."]


async def test_a_connection_ends_with_a_refusal_since_its_request_may_be_half_read():
    refusal = b"HTTP/1.1 401 No\r\nContent-Length: 0\r\n\r\n"
    async with answering(refusal, SIZED) as (session, connections):
        assert [(await session.run("Hi")).status for _ in range(2)] == ["failed", "completed"]

    assert len(connections) == 2


@pytest.mark.parametrize(
    ("answer", "cause", "shown"),
    [
        (HANG_UP, "closed before any answer", []),
        (b"SSH-2.0-OpenSSH\r\n", "not proper HTTP", []),
        (OK + b"X: y\r\n" * 100_000, "256 KiB of headers", []),
        (OK + CHUNKED + chunk(DELTA), "before the end", ["Hi."]),
        (OK + CHUNKED + chunk(DELTA) + b"oops\r\n", "not proper HTTP", ["Hi."]),
        (SIZED.replace(OK, OK + b"Content-Encoding: gzip\r\n"), "compressed (gzip)", []),
    ],
    ids=["nothing", "no HTTP", "endless headers", "cut off", "a bad chunk", "compressed"],
)
async def test_a_broken_answer_names_the_cause_and_keeps_its_text(answer, cause, shown):
    async with answering(answer, HANG_UP) as (session, _):
        assert cause in (await session.run("Go")).error.message
        assert [item.text for item in session.history[1:]] == shown


async def test_an_event_of_countless_values_is_refused_before_it_is_parsed():
    flood = sends(b'data: {"type":"x","a":[%b]}\n\n' % b",".join([b"[]"] * 200_000))
    async with open_over_http(flood) as (session, _):
        error = (await session.run("Go")).error

    assert isinstance(error, LimitReached)
    assert "500,000 strings" in error.message


async def test_sessions_share_idle_connections_and_leave_none_open():
    script = ScriptedModel(then="Hi.")
    async with serve(script) as server:
        model = Responses("m", base_url=server.base_url)
        async with open_in_memory(model) as first:
            async with AsyncExitStack() as stack:
                others = [await stack.enter_async_context(open_in_memory(model)) for _ in "abc"]
                for session in others:
                    await session.run("One at a time")
                assert server.connections == 1

                script.then = waits(partial(eventually, lambda: server.connections == 3)) + says("")
                async with trio.open_nursery() as nursery:
                    for session in others:
                        nursery.start_soon(session.run, "All at once")
            await eventually(lambda: server.open_connections <= 1)
            assert (await first.run("Still there?")).status == "completed"
        await eventually(lambda: server.open_connections == 0)
