"""Append an allow rule to a rules file."""

import fcntl
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from ...store.file_log import make_private_folder
from .errors import RulesError
from .rules import checked_prefix

LOCK_LIMIT = 5.0  # seconds


def save_rule(path: Path, prefix: Sequence[str]) -> None:
    """Blocks. Does nothing if the file has that line already."""
    words = ", ".join(map(_quoted, checked_prefix(prefix)))
    try:
        line = f'prefix_rule(pattern=[{words}], decision="allow")'.encode()
        make_private_folder(path.parent)
        with open(path, "a+b", buffering=0, opener=_open_private) as file:
            _lock(file)
            file.seek(0)
            content = file.read()
            if line not in content.splitlines():
                separator = b"\n" if content and not content.endswith(b"\n") else b""
                _append_whole(file, separator + line + b"\n", len(content))
    except (OSError, UnicodeError) as error:
        raise RulesError(f"{path}: The rule cannot be saved: {error}") from error


def _quoted(word: str) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", word)
    return '"' + re.sub(r"[\0-\x1f\x7f]", lambda found: f"\\x{ord(found[0]):02x}", escaped) + '"'


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _lock(file: BinaryIO) -> None:
    deadline = time.monotonic() + LOCK_LIMIT
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.005)
    raise TimeoutError("another program keeps the file locked")


def _append_whole(file: BinaryIO, data: bytes, size: int) -> None:
    if file.write(data) < len(data):
        file.truncate(size)  # half a rule would stop the whole file from loading
        raise OSError("there is no room for it")
