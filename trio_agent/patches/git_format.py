"""Write changes to files in the form that `git apply` reads."""

import hashlib
import os
import re
import stat
import zlib
from base64 import b85encode
from collections.abc import Iterator, Mapping
from string import ascii_letters

from nurseries import giving_way

from .disk import File
from .plan import Edit
from .unified import unified_hunks

_BINARY_LINE_BYTES = 52
BINARY_LINE_LENGTHS = ascii_letters.swapcase()


def git_mode(file: File) -> int:
    """Git keeps only the type, and whether the owner may run it."""
    if file.is_link:
        return stat.S_IFLNK
    return stat.S_IFREG | (0o755 if (file.mode or 0) & stat.S_IXUSR else 0o644)


def differs(edit: Edit) -> bool:
    old, new = edit.before, edit.after
    return (old and (old.data, git_mode(old))) != (new and (new.data, git_mode(new)))


def git_diff(edits: Mapping[str, Edit], moves: Mapping[str, str], hash_name: str) -> Iterator[str]:
    """Yield a section at a time. `moves` gives the old name for a new one, where that is known."""
    sources = _renames(edits, moves)
    moved_away = set(sources.values())
    for name in sorted(edits.keys() - moved_away):
        source = sources.get(name, name)
        old, new = edits[source].before, edits[name].after
        if old and new and old.is_link != new.is_link:
            yield _section(name, old, name, None, hash_name)
            old = None
        yield _section(source, old, name, new, hash_name)


def _renames(edits: Mapping[str, Edit], moves: Mapping[str, str]) -> dict[str, str]:
    gone = {name: e.before for name, e in edits.items() if e.before and not e.after}
    by_content = {file.data: name for name, file in gone.items() if file.data}
    sources = {}
    for name, edit in edits.items():
        if edit.after and not edit.before:
            source = moves.get(name) or by_content.get(edit.after.data, "")
            if source in gone and gone.pop(source).is_link == edit.after.is_link:
                sources[name] = source
    return sources


def _section(source: str, old: File | None, name: str, new: File | None, hash_name: str) -> str:
    a, b = _quoted(f"a/{source}"), _quoted(f"b/{name}")
    lines = [f"diff --git {a} {b}\n", _mode_lines(old, new)]
    if source != name:
        lines.append(f"rename from {_quoted(source)}\nrename to {_quoted(name)}\n")
    lines.append(_index_line(old, new, hash_name))
    before, after = old.data if old else b"", new.data if new else b""
    if before == after:
        return "".join(lines)
    if _is_text(before) and _is_text(after):
        lines.append(f"--- {a if old else os.devnull}\n+++ {b if new else os.devnull}\n")
        lines.append(unified_hunks(before, after).decode())
    else:
        lines.append(f"GIT binary patch\n{_literal(after)}{_literal(before)}")
    return "".join(lines)


def _mode_lines(old: File | None, new: File | None) -> str:
    old_mode, new_mode = (git_mode(file) if file else 0 for file in (old, new))
    if not old_mode:
        return f"new file mode {new_mode:o}\n"
    if not new_mode:
        return f"deleted file mode {old_mode:o}\n"
    return "" if old_mode == new_mode else f"old mode {old_mode:o}\nnew mode {new_mode:o}\n"


def _index_line(old: File | None, new: File | None, hash_name: str) -> str:
    """Even a bare rename has one, so that an undo can tell whether the file has changed since."""
    mode = f" {git_mode(old):o}" if old and new and git_mode(old) == git_mode(new) else ""
    return f"index {blob_id(old, hash_name)}..{blob_id(new, hash_name)}{mode}\n"


def _quoted(name: str) -> str:
    if re.fullmatch(r"[!#-\[\]-~]+", name):
        return name
    escaped = re.sub(rb"[^ !#-\[\]-~]", lambda odd: b"\\%03o" % ord(odd[0]), os.fsencode(name))
    return f'"{escaped.decode()}"'


def _is_text(data: bytes) -> bool:
    """The diff travels as Unicode, so any other encoding is exact only as binary."""
    return b"\0" not in data and data.decode(errors="ignore").encode() == data


def blob_id(file: File | None, hash_name: str) -> str:
    digest = hashlib.new(hash_name, usedforsecurity=False)
    if file is None:
        return "00" * digest.digest_size
    digest.update(b"blob %d\0%b" % (len(file.data), file.data))
    return digest.hexdigest()


def _literal(data: bytes) -> str:
    packed = zlib.compress(data, 1)
    lines = [f"literal {len(data)}"]
    for start in giving_way(range(0, len(packed), _BINARY_LINE_BYTES)):
        part = packed[start : start + _BINARY_LINE_BYTES]
        lines.append(BINARY_LINE_LENGTHS[len(part) - 1] + b85encode(part, pad=True).decode())
    return "\n".join(lines) + "\n\n"
