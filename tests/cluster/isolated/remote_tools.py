"""What the tests send to workers, and what they check from the driver."""

import os
from collections import Counter
from pathlib import Path

import attrs
import trio

from trio_agent import Limits, ToolContext, load_history, tool
from trio_agent.store import postgres
from trio_agent.testing import ScriptedModel, calls, says, stalls

postgres.RELEASE_SECONDS = 60  # so that even on a busy machine a closed thread is free at once
PATIENT = Limits(grace=60, store_wait=60)
"""Nothing here overstays, so these only keep a busy machine from cutting a wait short."""


@attrs.frozen
class Forecast:
    degrees: int


@tool
def pid() -> int:
    return os.getpid()


@tool
async def hang(path: str, context: ToolContext) -> str:
    """Adds its process id to a file for each run, and another line when it is stopped."""
    with Path(path).open("a", buffering=1) as file:
        file.write(f"{os.getpid()}\n")
        context.write("so far")
        try:
            await trio.sleep_forever()
        finally:
            file.write("stopped\n")


@tool(needs_approval=True)
def refund() -> str:
    return "refunded"


def _obey(request):
    """The same on any worker, as it goes only by the last input."""
    last = request["input"][-1]
    text = last["content"][0]["text"] if last.get("role") == "user" else None
    match text and text.rpartition("\n\n")[2].removesuffix("</agent_message>").split():
        case ["stall"]:
            return says("Half", stalls())
        case ["call", name]:
            return calls(name)
        case ["hang", path]:
            return calls("hang", path=path)
        case ["spawn", *task]:
            return calls("spawn_agent", task_name="a", message=" ".join(task))
        case None:
            return "Done."
        case words:
            return " ".join(words)


def obedient():
    return ScriptedModel(then=_obey)


async def check_promises(session, store, events):
    """One ending, balanced events, stored first, and a next turn on valid history."""
    kinds = Counter(event.type for event in events)
    assert events[0].type == "turn_started"
    assert events[-1].type in ("turn_complete", "turn_aborted")
    assert kinds["turn_complete"] + kinds["turn_aborted"] == kinds["turn_started"] == 1
    assert kinds["request_opened"] == kinds["request_resolved"]
    started, completed = (
        sorted(event.item.id for event in events if event.type == kind)
        for kind in ("item_started", "item_completed")
    )
    assert started == completed
    assert await load_history(store, session.id) == session.history
    assert (await session.run("Still here")).text == "Still here"


async def read_until(turn, kind):
    events = []
    async for event in turn:
        events.append(event)
        if event.type == kind:
            return events
    raise AssertionError(f"There was no {kind} event in {events}.")
