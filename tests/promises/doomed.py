"""Runs turns in a stored thread until it is killed. Says what a user would have seen."""

import os
import sys

import trio

from trio_agent import FileStore, ToolContext, open_session, tool
from trio_agent.testing import ScriptedModel, calls, says, thinks
from trio_agent.turn import calls as turn_calls

turn_calls.WRITE_AHEAD_SECONDS = 60  # so that even on a busy machine a call is stored first


def tell(*words):
    os.write(1, " ".join(words).encode() + b"\n")


@tool
async def hang(context: ToolContext) -> str:
    tell("ran", context.call_id, "hangs")
    await trio.sleep_forever()


@tool
async def act(context: ToolContext) -> str:
    tell("ran", context.call_id)
    await trio.sleep(0.002)
    return "x" * 20_000


def reply(request):
    model.requests.clear()
    if request["input"][-1].get("role") == "user":
        return thinks("Hm.") + calls("act") + calls("act")
    return says(*"Done.")


model = ScriptedModel(then=reply)


async def main(folder, thread_id=None):
    async with open_session(
        model, tools=[act, hang], store=FileStore(folder), resume=thread_id
    ) as session:
        tell("thread", session.id)
        if thread_id is None:  # later kills fall where they may
            model.replies += [calls("act"), calls("hang")]
        while True:
            result = await session.run("Go")
            if not result.warnings:
                tell(result.status, result.ending.turn_id)


trio.run(main, *sys.argv[1:])
