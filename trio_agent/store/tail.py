"""Find a thread's latest turn from the end of its file, without decoding the rest."""

import os
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import orjson

from nurseries import giving_way

from ..protocol.codec import record_from_json
from ..protocol.events import TurnStarted

_BLOCK_BYTES = 64 * 2**10


def latest_turn_in(file: BinaryIO) -> TurnStarted | None:
    """A damaged line is passed over. Resuming the thread reports it."""
    for line in giving_way(_lines_backwards(file)):
        if b"turn_started" in line:
            with suppress(KeyError, RecursionError, TypeError, ValueError):
                record = record_from_json(orjson.loads(line.removeprefix(BOM_UTF8).strip()))
                if isinstance(record, TurnStarted):
                    return record
    return None


def _lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    """Without the first, which is the header."""
    end, rest = file.seek(0, os.SEEK_END), b""
    while end:
        start = file.seek(max(0, end - max(_BLOCK_BYTES, len(rest))))
        rest, *lines = (file.read(end - start) + rest).split(b"\n")
        yield from reversed(lines)
        end = start
