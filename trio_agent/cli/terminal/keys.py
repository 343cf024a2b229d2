"""The keyboard: prompt_toolkit's parser, fed from trio."""

import codecs
import math
import os
import re
import select
from collections.abc import Callable
from contextlib import suppress

import attrs
import trio
from prompt_toolkit.input.vt100_parser import Vt100Parser
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

from ..console import STDIN

ESCAPE_SECONDS = 0.01
"""Esc also starts the sequence of an arrow key. With nothing after it for this long, it is Esc."""
SEQUENCE_SECONDS = 0.5
"""The wait for the rest of a sequence that has plainly begun."""
MAX_PASTE_CHARS = 2**21

_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_UNFINISHED = re.compile(r"\x1b(?:O|\[[0-?]{0,32})?\Z")
_MODIFIED_ENTER = re.compile(r"\x1b\[(?:13;\d+u|27;\d+;13~)")
_SEQUENCE = re.compile(r"(\x1b(?:\[[0-?]*[ -/]*[@-~]|O[A-Za-z]|[^\x1b])?|[\x00-\x1f\x7f])")
_NAMES = {
    "c-m": "enter",
    "c-j": "newline",
    "alt-enter": "newline",
    "c-i": "tab",
    "c-h": "backspace",
}


@attrs.frozen
class Key:
    name: str
    """Either "text", "paste", or a key such as "enter", "left", "c-a" or "alt-b" (for Alt)."""
    text: str = ""


class KeyDecoder:
    """Text and pastes come whole, since the parser would take them a character at a time."""

    def __init__(self) -> None:
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._paste: list[str] | None = None
        self._pasted = 0

    @property
    def patience(self) -> float:
        """How long to wait for more input, before `flush`."""
        if self._paste is not None or not self._held:
            return math.inf
        return ESCAPE_SECONDS if self._held == "\x1b" else SEQUENCE_SECONDS

    def feed(self, data: bytes) -> list[Key]:
        text, self._held, keys = self._held + self._utf8.decode(data), "", []
        while text:
            part, mark, text = text.partition(_PASTE_START if self._paste is None else _PASTE_END)
            if not mark and (unfinished := _UNFINISHED.search(part)):
                part, self._held = part[: unfinished.start()], unfinished[0]
            if self._paste is None:
                keys += _keys_in(part)
                self._paste, self._pasted = [] if mark else None, 0
                continue
            if self._pasted <= MAX_PASTE_CHARS:
                self._paste.append(part)
                self._pasted += len(part)
            if mark:
                keys.append(Key("paste", re.sub("\r\n?", "\n", "".join(self._paste))))
                self._paste = None
        return keys

    def flush(self) -> list[Key]:
        held, self._held = self._held, ""
        return _keys_in(held) if held == "\x1b" else []


def _keys_in(text: str) -> list[Key]:
    pieces = enumerate(_SEQUENCE.split(text))
    return [Key(_name(piece)) if n % 2 else Key("text", piece) for n, piece in pieces if piece]


def _name(sequence: str) -> str:
    if _MODIFIED_ENTER.fullmatch(sequence):
        return "newline"
    presses: list[KeyPress] = []
    Vt100Parser(presses.append).feed_and_flush(sequence)
    names = [each.key.value if isinstance(each.key, Keys) else each.key for each in presses]
    match [_NAMES.get(name, name) for name in names]:
        case [name]:
            return name
        case ["escape", name]:
            return _NAMES.get(f"alt-{name}", f"alt-{name}")
    return "unknown"


async def read_keys(press: Callable[[Key, float], None]) -> None:
    """Until the terminal is gone. `press` also gets the time at which the key arrived."""
    decoder, arrived = KeyDecoder(), 0.0
    with suppress(OSError):
        while True:
            with trio.move_on_after(decoder.patience) as waiting:
                await trio.lowlevel.wait_readable(STDIN)
            # If the loop was held up, the rest of a sequence may have come in time after all.
            if waiting.cancelled_caught and not select.select([STDIN], [], [], 0)[0]:
                keys = decoder.flush()
            elif data := os.read(STDIN, 2**14):  # noqa: ASYNC232 - it is readable
                keys, arrived = decoder.feed(data), trio.current_time()
            else:
                return
            for key in keys:
                press(key, arrived)
