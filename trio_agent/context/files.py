"""Read files that anyone may have written, and read each again only when it changes."""

import codecs
import os
import re
import stat
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from ..safety.permissions import Permissions, real_path
from .errors import UnusableFile

Boundary = Permissions | Path | None
"""What a file must stay within: the sandbox, a plugin's folder, or, for the user's own, nothing."""

# File times are coarse: a second write this soon after the first may leave them as they are.
_SETTLING_NS = 50_000_000
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")


def read_start(path: Path, limit: int, boundary: Boundary) -> bytes:
    """Up to `limit` bytes of a regular file, and one more if it goes on."""
    target = real_path(path)
    if isinstance(boundary, Path) and not target.is_relative_to(boundary):
        raise UnusableFile("it leads out of the plugin")
    if isinstance(boundary, Permissions) and boundary.why_not_read(target):
        raise UnusableFile(f"the sandbox hides {target}")
    try:
        status = target.stat()
        if not stat.S_ISREG(status.st_mode):  # Merely opening a device can act on it.
            raise UnusableFile("it is not a regular file")
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY
        with os.fdopen(os.open(target, flags), "rb") as file:
            if not os.path.samestat(status, os.fstat(file.fileno())):
                raise UnusableFile("it was replaced while being opened")
            return file.read(min(limit, status.st_size) + 1) or b""
    except OSError as error:
        raise UnusableFile(_reason(error)) from error


def decode(data: bytes, *, whole: bool = True) -> str:
    """UTF-8 or marked UTF-16, with stray bytes taken as cp1252. A cut character is dropped."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
    else:
        decoder = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
    text = _STRAY_BYTE.sub(_as_cp1252, decoder.decode(data, whole))
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")


def _as_cp1252(stray: re.Match[str]) -> str:
    return stray[0].encode(errors="surrogateescape").decode("cp1252", "replace")


def whole_text(data: bytes, limit: int) -> str:
    if len(data) > limit:
        raise UnusableFile(f"it is larger than {limit:,} bytes")
    return decode(data)


def _reason(error: OSError) -> str:
    return (error.strerror or "it cannot be read").lower()


@attrs.frozen
class _Outcome:
    version: object
    value: Any = None
    problem: str = ""


class Reader:
    """One pass over the files. It keeps what it uses of the pass before, and no more."""

    def __init__(self, previous: Reader | None = None) -> None:
        self.warnings: list[str] = []
        self._earlier = previous._outcomes if previous else {}
        self._outcomes: dict[object, _Outcome] = {}

    def load[T](
        self, path: str, limit: int, boundary: Boundary, parse: Callable[[Path, bytes], T]
    ) -> T | None:
        """What `parse` makes of the file. None if it is absent or, with a warning, unusable."""
        try:
            status = os.stat(path)  # noqa: PTH116 (Making a Path costs more than the call.)
        except OSError as error:
            if os.path.lexists(path):
                self._leave_out(path, _reason(error))
            return None
        version = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, boundary)
        outcome = self._earlier.get((path, limit, parse))
        if outcome is None or outcome.version != version:
            settled = abs(time.time_ns() - status.st_ctime_ns) > _SETTLING_NS
            try:
                outcome = _Outcome(
                    version, parse(Path(path), read_start(Path(path), limit, boundary))
                )
            except UnusableFile as error:
                outcome = _Outcome(version, problem=str(error))
            if not settled:
                outcome = attrs.evolve(outcome, version=None)
        self._outcomes[path, limit, parse] = outcome
        if outcome.problem:
            self._leave_out(path, outcome.problem)
        value: T | None = outcome.value
        return value

    def _leave_out(self, path: str, problem: str) -> None:
        self.warnings.append(f"{path} is left out: {problem}.")
