"""What is at a path. These raise `OSError` if they cannot tell, where `Path` would say no."""

import stat
from pathlib import Path


def exists(path: Path) -> bool:
    return _mode(path) is not None


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path) or 0)


def is_folder(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path) or 0)


def _mode(path: Path) -> int | None:
    try:
        return path.stat().st_mode
    except FileNotFoundError, NotADirectoryError, ValueError:  # the last: no file has such a name
        return None
