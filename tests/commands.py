"""Run `trio-agent` as a real process."""

import json
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import attrs
import trio

TRIO_AGENT = [sys.executable, "-m", "trio_agent"]


@attrs.frozen
class Finished:
    status: int
    out: str
    err: str

    @property
    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]


async def trio_agent(*arguments, stdin=b""):
    done = await trio.run_process(
        [*TRIO_AGENT, *arguments],
        stdin=stdin,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
    )
    return Finished(done.returncode, done.stdout.decode(), done.stderr.decode())


def _heed_signals():
    for number in (signal.SIGINT, signal.SIGHUP):  # a background job inherits them ignored
        signal.signal(number, signal.SIG_DFL)


@asynccontextmanager
async def started(*arguments, **streams):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = await trio.lowlevel.open_process(
        [*TRIO_AGENT, *arguments], preexec_fn=_heed_signals, **pipes | streams
    )
    try:
        with trio.fail_after(60):  # noqa: ASYNC100 - the checkpoints are in the block
            yield process
    finally:
        process.kill()
        with trio.move_on_after(10, shield=True):
            await process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                await stream.aclose()


async def read_until(stream, wanted=None):
    """The text up to the chunk that completes `wanted`, or by default all of it."""
    data = b""
    async for chunk in stream:
        data += chunk
        if wanted and wanted.encode() in data:
            return data.decode()
    assert wanted is None, data
    return data.decode()
