"""Takes the manual's picture, from the screen of a real session with a scripted model.

PYTHONPATH=tests python tests/cli/terminal_picture.py docs/terminal.svg [COLUMNS [APPROVAL.svg]]
"""

import os
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

import trio
from terminal_rig import ENTER, ESC, IDLE, LISTENING, in_a_terminal
from workbench import patches, runs

from trio_agent.testing import ScriptedModel, calls, says, serve, stalls, uses, waits

CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 18, 14
COLOURS = {"default": "#d8dee9", "red": "#f7768e", "green": "#9ece6a", "brown": "#e0af68"}
COLOURS |= {"blue": "#7aa2f7", "magenta": "#bb9af7", "cyan": "#7dcfff", "black": "#7f849c"}

SOURCE = "def delay(attempt):\n    return 2 * attempt\n"
CHECK = "from retry import delay\nprint('delays:', *map(delay, range(1, 9)))\n"
PLAN = [
    {"step": "Make the delay grow exponentially", "status": "in_progress"},
    {"step": "Check the first eight delays", "status": "pending"},
]
EDIT = "*** Update File: retry.py\n@@\n def delay(attempt):\n-    return {}\n+    return {}"
steered = trio.Event()
REPLIES = (
    calls("update_plan", plan=PLAN) + patches(EDIT.format("2 * attempt", "2**attempt")),
    runs(
        "python3 check.py | tee ~/delays.log",
        sandbox_permissions="require_escalated",
        justification="The log is outside the workspace.",
    )
    + uses(input_tokens=21_000),
    says("The delay now **doubles** with each attempt.", waits(steered.wait))
    + uses(input_tokens=21_300),
    says("To cap it, I will return `min(2**attempt, 60)`, and then", stalls()),
)


def as_svg(screen):
    height = max(y for y in range(screen.lines) if screen.row(y)) + 1
    texts = []
    for y in range(height):
        cells = [(x, screen.buffer[y][x]) for x in range(screen.columns)]
        # A symbol is placed by itself, since fonts differ in how wide they make it.
        for _, run in groupby(cells, lambda c: (c[1][1:], c[1].data.isascii() or c[0] + 2)):
            (x, look), *rest = run
            text = look.data + "".join(cell.data for _, cell in rest)
            x, text = x + len(text) - len(text.lstrip()), text.strip()
            colour = COLOURS.get(look.fg.removeprefix("bright"), COLOURS["default"])
            style = ' font-weight="bold"' * look.bold + ' opacity=".55"' * look.blink
            style += ' font-style="italic"' * look.italics
            style += f' textLength="{len(text) * CELL_WIDTH:.1f}"' * (len(text) > 1)
            place = f'x="{MARGIN + x * CELL_WIDTH:.1f}" y="{MARGIN + 13 + y * CELL_HEIGHT}"'
            texts += [f'<text {place} fill="{colour}"{style}>{escape(text)}</text>'] * bool(text)
    size = f'width="{screen.columns * CELL_WIDTH + 2 * MARGIN:.0f}"'
    size += f' height="{height * CELL_HEIGHT + 2 * MARGIN}"'
    font = 'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="14"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} xml:space="preserve">'
    return "\n".join([head, f'<rect {size} rx="8" fill="#1a1b26"/>', *texts, "</svg>\n"])


async def take_pictures(columns):
    async with serve(ScriptedModel(*REPLIES)) as server:
        os.environ["OPENAI_BASE_URL"] = server.base_url
        async with in_a_terminal(columns=columns, lines=45) as terminal:
            await terminal.shows("context left")
            await terminal.type("Retries come too fast. Make them back off.", ENTER)
            await terminal.shows("outside the sandbox?", LISTENING)
            approval = as_svg(terminal.screen)
            await terminal.type("y")
            await terminal.shows("with each attempt")
            await terminal.type("Cap the delay at a minute", ENTER)
            await terminal.shows("↳")
            steered.set()
            await terminal.shows("and then")
            await terminal.type(ESC)
            await terminal.shows("Interrupted in", IDLE)
            return as_svg(terminal.screen), approval


if __name__ == "__main__":
    targets = [Path(name).resolve() for name in sys.argv[1::2]]
    with tempfile.TemporaryDirectory() as home:
        (project := Path(home, "app")).mkdir()
        (project / "retry.py").write_text(SOURCE)
        (project / "check.py").write_text(CHECK)
        os.environ.pop("OPENAI_API_KEY", None)
        os.environ.update(HOME=home, TRIO_AGENT_HOME=f"{home}/.trio-agent")
        os.environ.pop("PYTHONPATH", None)
        os.chdir(project)
        pictures = trio.run(take_pictures, int(sys.argv[2]) if sys.argv[2:] else 80)
    for target, picture in zip(targets, pictures, strict=False):
        target.write_text(picture)
