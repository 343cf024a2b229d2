"""Where to look for context."""

from collections.abc import Iterable
from pathlib import Path

import attrs
from attrs.validators import deep_iterable, instance_of

from ..protocol.settings import listed, not_negative
from ..safety.permissions import StrPath, user_path, user_paths
from .plugins import Plugin


def _names(names: Iterable[str]) -> tuple[str, ...]:
    names = listed(names)
    for name in names:
        if not name or "\0" in name or Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"Expected the name of a file in the project, not {name!r}.")
    return names


def _home(path: StrPath | None) -> Path | None:
    return None if path is None else user_path(path)


def _plugins(plugins: Iterable[Plugin]) -> tuple[Plugin, ...]:
    return listed(plugins)


@attrs.frozen(kw_only=True)
class ContextOptions:
    """By default, only the project's own files are read."""

    project_root_markers: tuple[str, ...] = attrs.field(default=(".git",), converter=_names)
    """The project's root is the nearest folder, going up, that holds one of these."""
    project_doc_max_bytes: int = attrs.field(
        default=32768, validator=[instance_of(int), not_negative]
    )
    """Shared by the project's AGENTS.md files. With 0, none of them is read."""
    project_doc_fallback_filenames: tuple[str, ...] = attrs.field(default=(), converter=_names)
    """Tried in a folder that has no AGENTS.md."""
    home: Path | None = attrs.field(default=None, converter=_home)
    """Adds this folder's AGENTS.md and `skills`, and `~/.agents/skills`."""
    skill_roots: tuple[Path, ...] = attrs.field(default=(), converter=user_paths)
    plugins: tuple[Plugin, ...] = attrs.field(
        default=(), converter=_plugins, validator=deep_iterable(instance_of(Plugin))
    )
