"""The names of threads in files. Each has a file of its own, since a thread's has one writer."""

import os
import tempfile
from pathlib import Path

from .catalog import MAX_NAME_CHARACTERS


def read_name(path: Path) -> str | None:
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return file.read(MAX_NAME_CHARACTERS).strip() or None
    except OSError:
        return None


def write_name(path: Path, name: str) -> None:
    """A reader sees the old name or the new one, never a part."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(name)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
