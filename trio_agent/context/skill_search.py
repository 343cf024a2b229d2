"""Find the skills of a project, of the user and of plugins."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

import attrs

from ..safety.permissions import Permissions, hidden_paths, real_path, real_paths
from .files import Boundary, Reader
from .options import ContextOptions
from .skill_files import MAX_SKILL_BYTES, MAX_YAML_BYTES, Skill, parse_policy, parse_skill

_PROJECT_ROOTS = (".trio-agent/skills", ".codex/skills", ".agents/skills")
_MAX_DEPTH = 6
_MAX_ENTRIES = 2000
_MAX_SKILLS = 500


@attrs.frozen
class _Root:
    folder: str
    boundary: Boundary = None
    prefix: str = ""


def find_skills(
    reader: Reader, folders: Sequence[Path], options: ContextOptions, sandbox: Permissions
) -> tuple[list[Skill], tuple[Path, ...]]:
    """Return the skills in rank order, and the hidden folders in which the user keeps some."""
    skills: dict[Path, Skill] = {}
    users_folders: list[Path] = []
    files = (
        (root, file) for root in _roots(folders, options, sandbox) for file in _search(reader, root)
    )
    for root, file in islice(files, _MAX_SKILLS):
        skill = _load(reader, root, file)
        if skill is None:
            continue
        skills.setdefault(skill.path, skill)
        if root.boundary is not sandbox:  # A project never opens a hidden path.
            inside = str(skill.path).startswith(f"{root.folder}/")
            users_folders.append(Path(root.folder) if inside else skill.path.parent)
    if beyond := next(files, None):
        reader.warnings.append(f"Only {_MAX_SKILLS} skills are read. The next is {beyond[1]}.")
    return list(skills.values()), _hidden_among(tuple(users_folders), options.home)


def _roots(folders: Sequence[Path], options: ContextOptions, sandbox: Permissions) -> list[_Root]:
    users = list(map(str, options.skill_roots))
    if options.home:
        users += [f"{options.home}/skills", os.path.expanduser("~/.agents/skills")]  # noqa: PTH111
    named = set(users)  # The user's home may be a folder of the project too.
    projects = (f"{folder}/{name}" for folder in reversed(folders) for name in _PROJECT_ROOTS)
    return [
        *(_Root(folder, sandbox) for folder in projects if folder not in named),
        *(_Root(str(real_path(folder))) for folder in users if os.path.lexists(folder)),
        *(
            _Root(str(folder), plugin.root, f"{plugin.name}:")
            for plugin in options.plugins
            for folder in plugin.skill_roots
        ),
    ]


def _search(reader: Reader, root: _Root) -> Iterator[str]:
    """Each SKILL.md under `root`, the shallowest first. A skill's own folder is not searched."""
    waiting, room = deque([(root.folder, 0)]), _MAX_ENTRIES
    seen: set[tuple[int, int]] = set()
    while waiting:
        folder, depth = waiting.popleft()
        try:
            status = os.stat(folder)  # noqa: PTH116 (Making a Path costs more than the call.)
            if (identity := (status.st_dev, status.st_ino)) in seen:
                continue
            seen.add(identity)
            if os.path.lexists(file := f"{folder}/SKILL.md"):
                yield file
            elif depth < _MAX_DEPTH and room >= 0:
                with os.scandir(folder) as listing:
                    names = sorted(entry.name for entry in islice(listing, room + 1))
                room -= len(names)
                waiting += ((f"{folder}/{name}", depth + 1) for name in names if name[0] != ".")
        except FileNotFoundError, NotADirectoryError:
            continue
        except OSError as error:
            reader.warnings.append(f"{folder} is not searched for skills: {error.strerror}.")
    if room < 0:
        reader.warnings.append(
            f"The search for skills in {root.folder} stopped after {_MAX_ENTRIES:,} entries."
        )


def _load(reader: Reader, root: _Root, file: str) -> Skill | None:
    skill = reader.load(file, MAX_SKILL_BYTES, root.boundary, parse_skill)
    if skill is None:
        return None
    policy_file = file.removesuffix("SKILL.md") + "agents/openai.yaml"
    if policy := reader.load(policy_file, MAX_YAML_BYTES, root.boundary, parse_policy):
        skill = attrs.evolve(skill, policy=policy)
    return attrs.evolve(skill, name=root.prefix + skill.name) if root.prefix else skill


@lru_cache(maxsize=16)
def _hidden_among(folders: tuple[Path, ...], home: Path | None) -> tuple[Path, ...]:
    stores = {home, *real_paths(hidden_paths())}
    # Only what lies below a store: the store itself holds more than skills.
    return tuple(
        folder
        for folder in dict.fromkeys(folders)
        if folder not in stores and not stores.isdisjoint(folder.parents)
    )
