"""The terminal's pure parts, for more inputs than a real process has time for."""

import re
from os import terminal_size

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from terminal_rig import Screen

from trio_agent import (
    AgentMessage,
    ItemCompleted,
    ItemStarted,
    TextDelta,
    ToolCall,
    ToolOutput,
    ToolOutputDelta,
)
from trio_agent.cli.terminal.blocks import Draft, Frame
from trio_agent.cli.terminal.drawing import Artist
from trio_agent.cli.terminal.keys import Key, KeyDecoder
from trio_agent.cli.terminal.markdown import MAX_PIECE_CHARS, MarkdownStream
from trio_agent.cli.terminal.painter import Painter
from trio_agent.cli.terminal.view import View

MESSAGE = """\
# Steps

1. First, *a* &amp; b
   - inner
2. Second

```python
x = 1

y = "<z>"
```
| a | b |
|---|---|
| 1 | 2 |

Done."""
SHOWN = """
• Steps

  1. First, a & b
     - inner
  2. Second

  x = 1

  y = "<z>"

  a  b
  ────
  1  2

  Done."""


def on_a_screen(text, step):
    screen, view, painter = Screen(40, 8), View("/"), Painter()
    parser, size = pyte.Stream(screen), terminal_size((40, 8))
    for start in range(0, len(text), step):
        blocks = view.take(TextDelta(turn_id="t", item_id="m", text=text[start : start + step]), 0)
        parser.feed(painter.paint(blocks, Frame(activity=view.activity(0)), size))
    blocks = view.take(ItemCompleted(turn_id="t", item=AgentMessage(id="m", text=text)), 0)
    parser.feed(painter.paint(blocks, Frame(), size))
    return "\n".join([*screen.scrollback, *map(screen.row, range(8))]).rstrip()


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_a_message_ends_up_the_same_however_it_was_cut(step):
    assert on_a_screen(MESSAGE, step) == SHOWN


@pytest.mark.parametrize("unit", ["word ", "word", "word\n", "- word\n", "| word |\n"])
@pytest.mark.parametrize("start", ["", "```\n", "| a |\n|---|\n"])
def test_no_message_leaves_much_to_draw_again_or_loses_a_word(start, unit):
    stream, pieces = MarkdownStream(), []
    for text in [start, *[unit * 100] * 50]:
        pieces += stream.feed(text)
        assert len(repr(stream.unsettled)) < 3 * MAX_PIECE_CHARS

    assert repr(pieces + stream.finish()).count("word") == 5000


PARTS = [
    "\n",
    "\n\n",
    "> ",
    "- ",
    "1. ",
    "#",
    "```",
    "|",
    "|-|\n",
    "[",
    "](",
    ")",
    "![",
    "*",
    "<a>",
]
PARTS += ["    ", "\t", "x", "漢", "\x1b[2J", "\x9b", "\u2066", "&#x202e;", "&#13;", "\r", "\\"]


@settings(max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PARTS), max_size=25).map("".join), st.integers(1, 30))
def test_any_text_can_be_drawn_and_only_styles_are_obeyed(text, width):
    stream, artist = MarkdownStream(), Artist()
    rows = [row for x in stream.feed(text) + stream.finish() for row in artist.rows(x, width)]
    rows += artist.draft(Draft(text, text), width)[0]

    assert re.sub("\x1b\\[[\\d;]*m", "", "".join(rows)).isprintable()


def test_a_flood_of_output_is_shown_by_its_ends():
    view, call = View("/"), ToolCall(id="c", name="exec_command", arguments='{"cmd": "seq"}')
    view.take(ItemStarted(turn_id="t", item=call), 0)
    for start in range(0, 100_000, 500):
        text = "".join(f"{n}\n" for n in range(start, start + 500))
        view.take(ToolOutputDelta(turn_id="t", item_id="c", text=text), 0)
    output = ToolOutput(call_id="c", text="", exit_code=0)
    _, shown = view.take(ItemCompleted(turn_id="t", item=call, output=output), 0)

    assert shown.body.spans[0][0] == "0\n1\n… 99,995 more lines\n99997\n99998\n99999"


def test_keys_are_the_same_wherever_the_input_is_cut():
    data = "é\x1b[A\x1b[200~a\x1b\r\nb\x1b[201~\x1b[13;2u\x1b[I\x1bb\r\x1b".encode()
    keys = [Key("text", "é"), Key("up"), Key("paste", "a\x1b\nb"), Key("newline")]
    keys += [Key("unknown"), Key("alt-b"), Key("enter"), Key("escape")]
    for cut in range(len(data)):
        decoder = KeyDecoder()

        assert decoder.feed(data[:cut]) + decoder.feed(data[cut:]) + decoder.flush() == keys
