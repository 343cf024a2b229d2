"""Shorthand that the tests share."""

import random
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from trio_agent import MemoryStore, Responses, RetryPolicy, ToolOutput, open_session, tool
from trio_agent.testing import ScriptedModel, serve

QUICK_RETRIES = RetryPolicy(first_delay=0.001)


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    await trio.lowlevel.checkpoint()
    return a + b


@tool
async def nap(seconds: float) -> str:
    await trio.sleep(seconds)
    return f"slept {seconds:g}"


def open_in_memory(model, **options):
    return open_session(model, **{"store": MemoryStore(), "tools": [add, nap], **options})


@asynccontextmanager
async def open_over_http(*replies, tools=(add, nap), **options):
    async with serve(ScriptedModel(*replies)) as server:
        model = Responses("m", **{"base_url": server.base_url, "retry": QUICK_RETRIES, **options})
        async with open_in_memory(model, tools=tools) as session:
            yield session, server


async def until(events, kind, count=1):
    """Read up to that many events of a type, and return the last."""
    async for event in events:
        count -= event.type == kind
        if not count:
            return event
    raise AssertionError(f"There was no {kind} event.")


async def interrupt_at_random(session, turns, seed):
    moments = random.Random(seed)
    for _ in range(turns):
        turn = await session.start_turn("Go")
        for _ in range(moments.randrange(60)):
            await trio.lowlevel.checkpoint()
        await turn.interrupt()


async def eventually(condition):
    with trio.fail_after(20):
        while not condition():  # noqa: ASYNC110 - the state is another process's, or a socket's
            await trio.sleep(0.005)


def waiting(subscription):
    events = []
    with suppress(trio.WouldBlock, trio.EndOfChannel):
        while True:
            events.append(subscription.receive_nowait())
    return events


def of_type(values, kind):
    return [value for value in values if value.type == kind]


def outline(items):
    """History in a form that is short enough to compare whole."""
    return [_outline(item) for item in items]


def _outline(item):
    match item.type:
        case "user_message":
            return f"user: {item.text}"
        case "agent_message":
            return f"{'partial' if item.partial else 'agent'}: {item.text}"
        case "reasoning":
            return f"reasoning: {''.join(item.summary)}"
        case "mail":
            return "mail"
        case "tool_call":
            return f"call: {item.name}"
        case "tool_output":
            return f"output: {item.text}" if item.status == "completed" else item.status
    return getattr(item, "kind", item.type)


def outputs(session):
    return [item for item in session.history if isinstance(item, ToolOutput)]


def user_texts(request):
    return [item["content"][0]["text"] for item in request["input"] if item.get("role") == "user"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False
