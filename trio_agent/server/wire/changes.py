"""Patches as Codex's `fileChange` items."""

import os
from collections.abc import Iterable

from ... import FileChange
from ..rpc import Json


def change_item(item_id: str, changes: list[Json]) -> Json:
    return {"type": "fileChange", "id": item_id, "status": "inProgress", "changes": changes}


def applied(changes: Iterable[FileChange]) -> list[Json]:
    return [
        _change(
            each.path,
            each.kind,
            each.diff if each.kind == "update" else _content(each.diff),
            each.move_to,
        )
        for each in changes
    ]


def as_written(patch: str, cwd: str) -> list[Json]:
    """For a stored call, of which only the patch's text is known. Raises `PatchError`."""
    from ...patches.syntax import Add, Delete, Update, parse_patch

    def absolute(path: str) -> str:
        return os.path.normpath(os.path.join(cwd, path))  # noqa: PTH118

    changes = []
    for operation in parse_patch(patch):
        path = absolute(operation.path)
        match operation:
            case Add(text=text):
                changes.append(_change(path, "add", text))
            case Delete():
                changes.append(_change(path, "delete", ""))
            case Update(move_to=target, hunks=hunks):
                diff = "".join(f"{line}\n" for hunk in hunks for line in ("@@", *hunk.lines))
                changes.append(_change(path, "update", diff, target and absolute(target)))
    return changes


def _change(path: str, kind: str, diff: str, move_to: str | None = None) -> Json:
    moved = {"move_path": move_to} if kind == "update" else {}
    return {"path": path, "kind": {"type": kind, **moved}, "diff": diff}


def _content(hunks: str) -> str:
    """Codex shows a file that is added or deleted as it is, not as a diff."""
    lines = hunks.removesuffix("\n\\ No newline at end of file\n").partition("\n")[2]
    return lines[1:].replace(f"\n{lines[:1]}", "\n") if lines else ""
