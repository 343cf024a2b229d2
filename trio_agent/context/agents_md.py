"""Gather the AGENTS.md files that apply in a folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..protocol.items import Notice
from ..safety.permissions import Permissions
from .files import Boundary, Reader, decode
from .notices import standing
from .options import ContextOptions

_NAMES = ("AGENTS.override.md", "AGENTS.md")
_MAX_HOME_BYTES = 65_536


def agents_md_notice(
    reader: Reader, folders: Sequence[Path], options: ContextOptions, sandbox: Permissions
) -> Notice | None:
    """`folders` run from the project's root down to the working folder."""
    sections: list[str] = []
    if options.home:
        sections += _sections(reader, [options.home], _NAMES, _MAX_HOME_BYTES, None)
    if limit := options.project_doc_max_bytes:
        names = (*_NAMES, *options.project_doc_fallback_filenames)
        in_project = [folder for folder in folders if folder != options.home]
        sections += _sections(reader, in_project, names, limit, sandbox)
    if not sections:
        return None
    heading = f"Follow these when you work in {folders[-1]}. Where they differ, the later one wins."
    return standing("agents_md", "\n\n".join((heading, *sections)))


def _sections(
    reader: Reader, folders: Sequence[Path], names: Sequence[str], limit: int, boundary: Boundary
) -> Iterator[str]:
    room = limit
    for folder in folders:
        for name in names:
            path = f"{folder}/{name}"
            if (data := reader.load(path, limit, boundary, _unparsed)) is not None:
                break
        else:
            continue
        whole = len(data) <= room
        if not whole:
            reader.warnings.append(
                f"{path} is cut to {room:,} bytes, to fit the limit of {limit:,}"
                + (" (project_doc_max_bytes)." if boundary else ".")
            )
        if text := decode(data[:room], whole=whole).strip():
            yield f"From {path}{'' if whole else ' (only its start)'}:\n{text}"
            room = max(0, room - len(data))


def _unparsed(_: Path, data: bytes) -> bytes:
    return data
