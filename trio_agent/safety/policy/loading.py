"""Find and read rules files."""

import stat
from collections.abc import Callable, Iterable
from pathlib import Path

from ...protocol.paths import is_folder
from .declarations import Declarations
from .errors import RulesError
from .interpreter import run_starlark
from .rules import Rules

MAX_FILE_BYTES = 1024 * 1024


def load_rules(paths: Iterable[Path]) -> Rules:
    """Blocks. Each path is a file, a folder of `*.rules` files, or missing and skipped."""
    declared = Declarations()
    for path in paths:
        try:
            for file in _files_at(path):
                _load(file, declared)
        except OSError as error:
            place = error.filename or path
            raise RulesError(f"{place}: It cannot be read: {error.strerror}.") from error
    return declared.rules()


def _files_at(path: Path) -> list[Path]:
    if is_folder(path):
        # A glob would pass over an unreadable folder. An editor's lock file starts with a dot.
        return sorted(f for f in path.iterdir() if f.suffix == ".rules" and f.name[0] != ".")
    return [path] if path.exists() or path.is_symlink() else []


def _load(path: Path, declared: Declarations) -> None:
    text = _read(path)
    functions: dict[str, Callable[..., None]] = {
        "prefix_rule": declared.prefix_rule,
        "host_executable": declared.host_executable,
        "network_rule": declared.network_rule,
    }
    if "host_executable" in text:  # it bears on the examples above it too, so it goes first
        run_starlark(path, text, {**functions, "prefix_rule": lambda *args, **kwargs: None})
    run_starlark(path, text, functions)


def _read(path: Path) -> str:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
        raise RulesError(
            f"{path}: Rules must be in a plain file of {MAX_FILE_BYTES:,} bytes at most."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RulesError(f"{path}:{line}: The text is not UTF-8. Save it as UTF-8.") from error
