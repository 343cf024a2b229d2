"""Read what `git_format` wrote, and run it backwards."""

import os
import re
import stat
import zlib
from base64 import b85decode
from io import BytesIO

import attrs

from .disk import MAX_FILE_BYTES, File
from .git_format import BINARY_LINE_LENGTHS, blob_id, git_mode

_NAME = rb'"[^"\n]+"|[^"\s]+'
_MODE = rb"100644|100755|120000"
_HASH = rb"[0-9a-f]{64}|[0-9a-f]{40}"
_HEAD = re.compile(
    rb"diff --git (?P<old_name>%b) (?P<new_name>%b)\n"
    rb"(?:(?:old|deleted file) mode (?P<old_mode>%b)\n)?"
    rb"(?:new(?: file)? mode (?P<new_mode>%b)\n)?"
    rb"(?:rename from .+\nrename to .+\n)?"
    rb"index (?P<old_id>%b)\.\.(?P<new_id>%b)(?: (?P<mode>%b))?\n"
    % (_NAME, _NAME, _MODE, _MODE, _HASH, _HASH, _MODE)
)
_HUNK_HEAD = re.compile(rb"(?m)^@@ -[\d,]+ \+(\d+)(?:,(\d+))? @@\n")
_HUNK_LINE = re.compile(rb"(?m)^([ +-])(.*)\n(\\ No newline)?")


@attrs.frozen
class Version:
    """One side of a change."""

    name: str
    mode: int | None
    """None stands for no file."""
    blob_id: str

    def is_(self, file: File | None) -> bool:
        hash_name = "sha1" if len(self.blob_id) == 40 else "sha256"
        return (file and git_mode(file), blob_id(file, hash_name)) == (self.mode, self.blob_id)


@attrs.frozen
class Section:
    old: Version
    new: Version
    _body: bytes

    def reverse(self, file: File | None) -> File | None:
        """The old file, given the new one. Raises `ValueError` unless it has the old hash."""
        if self.old.mode is None:
            return None
        data = file.data if file else b""
        if self._body.startswith(b"GIT binary patch\n"):
            data = _second_literal(self._body)
        else:
            data = _reverse_hunks(self._body, data)
        old = File(data, _restored_mode(self.old.mode, file))
        if not self.old.is_(old) or (old.is_link and (not data or b"\0" in data)):
            raise ValueError(f"it does not give back the old content of {self.old.name}")
        return old


def parse_diff(diff: str) -> list[Section]:
    """Raises `ValueError` for other text, and for a name that no diff of a turn would have."""
    preamble, *sections = re.split(rb"(?m)^(?=diff --git )", diff.encode())
    if preamble:
        raise ValueError("it does not start with `diff --git`")
    return [_section(text) for text in sections]


def _section(text: bytes) -> Section:
    if not (head := _HEAD.match(text)):
        raise ValueError("a file's header is malformed, or lacks the full hashes")
    return Section(_version(head, "old"), _version(head, "new"), text[head.end() :])


def _version(head: re.Match[bytes], side: str) -> Version:
    mode = head[f"{side}_mode"] or head["mode"]
    name = _name(head[f"{side}_name"])
    return Version(name, int(mode, 8) if mode else None, head[f"{side}_id"].decode())


def _name(quoted: bytes) -> str:
    plain = re.sub(rb"\\([0-3][0-7]{2})", lambda odd: bytes([int(odd[1], 8)]), quoted.strip(b'"'))
    name = os.fsdecode(plain).partition("/")[2]
    if "\0" in name or {"", ".", "..", ".git"} & {*name.split("/")}:
        raise ValueError(f"{name!r} is not the name of a file in the workspace")
    return name


def _restored_mode(mode: int, file: File | None) -> int | None:
    """A diff has only the executable bit, so the other bits stay as they are."""
    if file is None or file.mode is None or file.is_link or stat.S_ISLNK(mode):
        return None if mode == git_mode(File(b"")) else mode
    if mode == git_mode(file):
        return file.mode
    if mode & stat.S_IXUSR:
        return file.mode | stat.S_IXUSR | (file.mode & 0o044) >> 2
    return file.mode & ~0o111


def _reverse_hunks(body: bytes, data: bytes) -> bytes:
    new = BytesIO(data).readlines()
    old: list[bytes] = []
    done = 0
    parts = _HUNK_HEAD.split(body)
    for first, length, lines in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        count = int(length or 1)
        start = int(first) - bool(count)
        if start < done:
            raise ValueError("its hunks overlap")
        old += new[done:start]
        for sign, line, unended in _HUNK_LINE.findall(lines):
            if sign != b"+":
                old.append(line if unended else line + b"\n")
        done = start + count
    return b"".join(old + new[done:])


def _second_literal(body: bytes) -> bytes:
    lines = body.rpartition(b"\nliteral ")[2].split()[1:]
    packed = b"".join(
        b85decode(line[1:])[: BINARY_LINE_LENGTHS.index(chr(line[0])) + 1] for line in lines
    )
    try:
        return zlib.decompressobj().decompress(packed, MAX_FILE_BYTES)
    except zlib.error as error:
        raise ValueError("a binary patch is damaged") from error
