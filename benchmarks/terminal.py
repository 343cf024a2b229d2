"""What the interactive terminal costs: `python -m benchmarks.terminal`.

Drawing is timed without I/O, as CPU time from the events to the text for the terminal. Esc is
timed by the terminal itself, in a real one, while a long message streams.
"""

import os
import pty
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from statistics import median

import trio

from trio_agent import (
    AgentMessage,
    Event,
    ItemCompleted,
    ItemStarted,
    TextDelta,
    ToolCall,
    ToolOutput,
    ToolOutputDelta,
)
from trio_agent.cli.terminal.blocks import Block, Draft, Frame
from trio_agent.cli.terminal.painter import Painter
from trio_agent.cli.terminal.view import View
from trio_agent.testing import ScriptedModel, says, serve, stalls

ROUNDS, INTERRUPTS = 3, 11
EVENTS_PER_FRAME = 5
SIZE = os.terminal_size((100, 40))
SECTION = """\
## Step {n}

It calls `retry({n})` with a **longer** delay, so that the server has time to recover from it.

- the first attempt waits a second
- attempt {n} waits twice as long as the one before

```python
def delay(attempt: int) -> float:
    return min(2**attempt, {n})
```

"""


def markdown(chars: int) -> str:
    return "".join(SECTION.format(n=n) for n in range(chars // len(SECTION) + 1))[:chars]


def message(text: str) -> Iterator[Event]:
    for start in range(0, len(text), 20):
        yield TextDelta(turn_id="t", item_id="m", text=text[start : start + 20])
    yield ItemCompleted(turn_id="t", item=AgentMessage(id="m", text=text))


def output(chars: int) -> Iterator[Event]:
    call = ToolCall(id="c", name="exec_command", arguments='{"cmd": "make"}')
    yield ItemStarted(turn_id="t", item=call)
    for n in range(chars // 1000):
        yield ToolOutputDelta(turn_id="t", item_id="c", text=f"compiling {n:39}\n" * 20)
    yield ItemCompleted(turn_id="t", item=call, output=ToolOutput(call_id="c", text=""))


def drawing_ms(events: list[Event]) -> float:
    view, painter, started = View("/"), Painter(), time.process_time()
    for start in range(0, len(events), EVENTS_PER_FRAME):
        blocks: list[Block] = []
        for event in events[start : start + EVENTS_PER_FRAME]:
            blocks += view.take(event, 0)
        painter.paint(blocks, Frame(activity=view.activity(0), draft=Draft("", "")), SIZE)
    return (time.process_time() - started) * 1000


async def escape_ms(chars: int) -> float:
    """The message comes all at once, so the terminal is still drawing it."""
    ours, theirs = pty.openpty()
    script = ScriptedModel(then=says(markdown(chars), stalls()))
    with tempfile.TemporaryDirectory() as home:
        async with serve(script) as server, trio.lowlevel.FdStream(ours) as terminal:

            async def until(pattern: bytes) -> re.Match[bytes]:
                data = b""
                with trio.fail_after(60):
                    while not (found := re.search(pattern, data)):
                        data = data[-100:] + await terminal.receive_some()
                return found

            process = await trio.lowlevel.open_process(
                [sys.executable, "-m", "trio_agent", "-C", home, "--base-url", server.base_url],
                stdin=theirs,
                stdout=theirs,
                env={"PATH": os.environ["PATH"], "TRIO_AGENT_HOME": home},
            )
            try:
                await until(b"context left")
                times = []
                for _ in range(INTERRUPTS):
                    await terminal.send_all(b"Go\r")
                    await until(b"Step 0")
                    await terminal.send_all(b"\x1b")
                    times.append(int((await until(rb"Interrupted in (\d+) ms"))[1]))
                return median(times)
            finally:
                process.kill()
                with trio.move_on_after(5, shield=True):
                    await process.wait()
                os.close(theirs)


def drawn(make: Callable[[int], Iterator[Event]]) -> Callable[[int], float]:
    return lambda chars: median(drawing_ms(list(make(chars))) for _ in range(ROUNDS))


ROWS: list[tuple[str, int, Callable[[int], float]]] = [
    ("Drawing streamed Markdown", 5000, drawn(lambda chars: message(markdown(chars)))),
    ("Drawing one endless paragraph", 5000, drawn(lambda n: message("word " * (n // 5)))),
    ("Drawing a command's output", 100_000, drawn(output)),
    ("From Esc to the turn's end, while drawing", 5000, lambda n: trio.run(escape_ms, n)),
]

if __name__ == "__main__":
    print("| Work | Characters | Median (ms) | At ten times the size (ms) |\n|---|---|---|---|")
    for name, chars, measure in ROWS:
        print(f"| {name} | {chars:,} | {measure(chars):.0f} | {measure(10 * chars):.0f} |")
