"""Describe the thread files in a folder, reading only the start of a few."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from nurseries import give_way, giving_way

from .base import THREAD_ID
from .catalog import SUBAGENT_MARK, ThreadInfo
from .names import read_name

SUFFIX = ".jsonl"
MAX_HEAD_BYTES = 2 * 2**20
MAX_HEAD_LINES = 100
MAX_LINE_BYTES = 16 * 2**10

_BUFFER_BYTES = 64 * 2**10
_USER_TEXT = re.compile(
    r'\{"type": ?"user_message".*?"text": ?("(?:[^"\\]|\\u\w{4}|\\[^u]){0,1000})'
)


def list_folder(folder: Path, names: Path, wanted: slice, subagents: bool) -> list[ThreadInfo]:
    try:
        newest = sorted(_activity(folder), reverse=True)
    except FileNotFoundError:
        return []
    shown = (each for each in newest if subagents or not _is_subagent(folder / each[1]))
    chosen = islice(shown, wanted.start, wanted.stop)
    return [describe(folder / name, names, updated_at) for updated_at, name in chosen]


def _is_subagent(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        for line in islice(_line_starts(file), 1, 2):  # the one after the header
            return _fields(line).get("type") == SUBAGENT_MARK
    return False


def _activity(folder: Path) -> Iterator[tuple[float, str]]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)  # spares each `stat` the whole path
    try:
        with os.scandir(descriptor) as entries:
            for entry in giving_way(entries):
                name = entry.name
                if name.endswith(SUFFIX) and THREAD_ID.fullmatch(name.removesuffix(SUFFIX)):
                    try:
                        if entry.is_file():
                            yield entry.stat().st_mtime, name
                    except OSError:  # it was archived or removed just now
                        continue
    finally:
        os.close(descriptor)


def describe(path: Path, names: Path, updated_at: float) -> ThreadInfo:
    """A damaged file is listed with what can be made out, so that it can be found and archived."""
    first: dict[str, dict[str, Any]] = {"thread": {}, "turn_started": {}, "user_message": {}}
    with suppress(OSError), path.open("rb", buffering=_BUFFER_BYTES) as file:
        for fields in map(_fields, _line_starts(file)):
            if first.get(kind := str(fields.get("type"))) == {}:
                first[kind] = fields
            if first["turn_started"] and first["user_message"]:
                break
    created_at = first["thread"].get("created_at")
    text, cwd = first["user_message"].get("text"), first["turn_started"].get("cwd")
    return ThreadInfo(
        id=path.stem,
        created_at=created_at if isinstance(created_at, int | float) else updated_at,
        updated_at=updated_at,
        preview=text if isinstance(text, str) else "",
        cwd=cwd if isinstance(cwd, str) else None,
        name=read_name(names / path.stem),
    )


def _line_starts(file: BinaryIO) -> Iterator[bytes]:
    give_way()
    room = MAX_HEAD_BYTES
    for _ in range(MAX_HEAD_LINES):
        if room <= 0 or not (part := file.readline(MAX_LINE_BYTES)):
            return
        yield part
        room -= len(part)
        while part and not part.endswith(b"\n") and room > 0:
            room -= len(part := file.readline(_BUFFER_BYTES))


def _fields(line_start: bytes) -> dict[str, Any]:
    """Of a line that is cut short, only a user's text is worth recovering."""
    with suppress(orjson.JSONDecodeError):
        fields = orjson.loads(line_start.removeprefix(BOM_UTF8))
        return fields if isinstance(fields, dict) else {}
    if found := _USER_TEXT.match(line_start.decode(errors="ignore")):
        with suppress(orjson.JSONDecodeError):
            return {"type": "user_message", "text": orjson.loads(f'{found[1]}"')}
    return {}
