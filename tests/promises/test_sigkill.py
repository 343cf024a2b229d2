"""A real process, killed at random moments, and its thread resumed."""

import random
import subprocess
import sys
from pathlib import Path

import trio
from commands import read_until
from helpers import of_type

from trio_agent import FileStore
from trio_agent.testing import ScriptedModel, open_checked_session


async def run_and_kill(word, delay, *arguments):
    command = [sys.executable, Path(__file__).with_name("doomed.py"), *arguments]
    process = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE)
    async with process.stdout:
        try:
            told = await read_until(process.stdout, word)
            await trio.sleep(delay)
        finally:
            process.kill()
        await process.wait()
        return [line.split() for line in (told + await read_until(process.stdout)).splitlines()]


async def test_after_each_sigkill_the_thread_resumes_with_all_that_was_seen(tmp_path):
    moments, store, resume, statuses = random.Random(1), FileStore(tmp_path), [], set()
    for kill in [("hangs", 0), *(("ran", moments.uniform(0, 0.05)) for _ in range(7))]:
        (_, thread_id), *told = await run_and_kill(*kill, tmp_path, *resume)
        resume = [thread_id]

        async with open_checked_session(ScriptedModel(), store=store, resume=thread_id) as session:
            outputs = {
                item.call_id: item.status for item in of_type(session.history, "tool_output")
            }
        stored = {each.turn_id for each in of_type(await store.read(thread_id), "turn_complete")}
        for what, name, *_ in told:
            assert name in {"ran": outputs, "completed": stored}[what]
        statuses |= {*outputs.values()}

    assert statuses == {"completed", "unknown"}
