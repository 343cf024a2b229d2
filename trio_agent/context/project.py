"""A session's view of its project, taken anew for each turn."""

import os
from functools import lru_cache
from pathlib import Path

import attrs

from ..protocol.items import Notice
from ..protocol.settings import Settings
from ..protocol.text import well_formed
from ..safety.permissions import Permissions, StrPath, default_shell, lineage, real_path
from .agents_md import agents_md_notice
from .files import Reader
from .mentions import Mentionable, Mentions
from .options import ContextOptions
from .skill_files import Skill
from .skill_list import skills_notice
from .skill_search import find_skills
from .world import environment_notice, permissions_notice

_MAX_WARNINGS = 20


@attrs.frozen(kw_only=True)
class Snapshot:
    notices: tuple[Notice, ...]
    """At most one of each of `CONTEXT_KINDS`, in that order."""
    warnings: tuple[str, ...]
    """Only those that no earlier snapshot of the session gave."""
    readable_roots: tuple[Path, ...]
    """Hidden folders with the user's skills, for the sandbox to open."""
    _mentionable: Mentionable = attrs.field(eq=False, repr=False)

    def mentions(self, text: str) -> Mentions:
        """What `text` names. No file is touched."""
        return self._mentionable.resolve(text)


class ProjectContext:
    def __init__(self, cwd: StrPath, options: ContextOptions) -> None:
        self._cwd = real_path(cwd)
        self._options = options
        self._shell = Path(default_shell()).name
        self._reader = Reader()
        self._warned: set[str] = set()

    def read(self, permissions: Permissions, settings: Settings) -> Snapshot:
        """Blocks on the disk. A call that was abandoned in its thread may overlap the next."""
        options, folders = self._options, _folders(self._cwd, self._options)
        reader = Reader(self._reader)
        # Nobody asked for these reads, so credentials stay hidden even under full access.
        sandbox = (
            _confined(permissions) if permissions.mode == "danger-full-access" else permissions
        )
        skills, readable_roots = find_skills(reader, folders, options, sandbox)
        mentionable = Mentionable(self._cwd, skills, options.plugins)
        notices = (
            permissions_notice(permissions, settings),
            skills_notice(mentionable.skills.values(), reader.warnings.append),
            agents_md_notice(reader, folders, options, sandbox),
            environment_notice(self._cwd, self._shell),
        )
        self._reader = reader
        return Snapshot(
            notices=tuple(filter(None, notices)),
            warnings=self._not_yet_given(reader.warnings),
            readable_roots=readable_roots,
            mentionable=mentionable,
        )

    def _not_yet_given(self, warnings: list[str]) -> tuple[str, ...]:
        new = [warning for warning in dict.fromkeys(warnings) if warning not in self._warned]
        self._warned.update(new)
        if untold := new[_MAX_WARNINGS:]:
            new[_MAX_WARNINGS:] = [f"{len(untold)} more files of context have problems."]
        return tuple(map(well_formed, new))


@lru_cache(maxsize=64)
def _confined(permissions: Permissions) -> Permissions:
    return attrs.evolve(permissions, mode="read-only")


def list_skills(cwd: Path, options: ContextOptions) -> tuple[list[tuple[Skill, bool]], list[str]]:
    """Each skill with whether it is the project's own, and the problems. Blocks on the disk."""
    reader, folders = Reader(), _folders(cwd, options)
    skills, _ = find_skills(reader, folders, options, Permissions("read-only", cwd))
    return [(skill, folders[0] in skill.path.parents) for skill in skills], reader.warnings


def _folders(cwd: Path, options: ContextOptions) -> tuple[Path, ...]:
    """From the project's root down to the working folder."""
    upward = lineage(cwd)
    for height, folder in enumerate(upward):
        if any(os.path.lexists(f"{folder}/{marker}") for marker in options.project_root_markers):
            return upward[height::-1]
    return (cwd,)
