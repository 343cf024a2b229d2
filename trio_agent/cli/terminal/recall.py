"""What was typed, for the arrow keys: `history.jsonl`, which only its owner can read."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

from ...protocol.exact_json import load_json

MAX_READ_BYTES = 2**20
MAX_ENTRY_CHARS = 20_000


def load_inputs(path: Path) -> list[str]:
    """The latest ones, oldest first. A damaged line is skipped."""
    inputs = []
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - MAX_READ_BYTES, 0))
        for entry in file.read(MAX_READ_BYTES).splitlines():
            with suppress(ValueError, LookupError, TypeError):
                inputs.append(str(load_json(entry)["text"]))
    return inputs


def save_input(path: Path, text: str) -> None:
    """In one write, since other terminals add to the file too. Raises `OSError`."""
    if len(text) <= MAX_ENTRY_CHARS:
        entry = json.dumps({"ts": int(time.time()), "text": text})
        with open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{entry}\n".encode())
