"""A git workspace as it was when a turn began: the index, and the files that differed from it."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

import attrs
import trio

from nurseries.groups import open_lone_nursery
from nurseries.processes import Spawner

from ..safety.permissions import Permissions
from .disk import MAX_FILE_BYTES, File
from .git import Git, open_git, with_settings
from .repository import Repository, find_repository
from .snapshot import State, Unread, take_snapshot

_MAX_SUSPECTS_TO_COPY = 200
_NOT_IN_GIT = Unread(
    f"its old content is filtered by git, missing, or over {MAX_FILE_BYTES:,} bytes"
)


async def take_baseline(root: Path, spawner: Spawner, permissions: Permissions) -> Baseline | None:
    repository = await trio.to_thread.run_sync(find_repository, root, permissions)
    if repository is None:
        return None
    repository = await with_settings(repository, spawner)
    prefix = "".join(f"{part}/" for part in root.relative_to(repository.top).parts)
    async with open_git(repository, spawner) as git:
        suspects, untracked = await _survey(git, prefix)
        if len(suspects) > _MAX_SUSPECTS_TO_COPY:  # as in a checkout that was copied
            repository = attrs.evolve(repository, files={**repository.files, **await git.refresh()})
            suspects = await git.suspects(prefix)
    nested = {name for name in untracked if name.endswith("/")}
    dirty = await take_snapshot(repository.top, {*suspects, *untracked} - nested, permissions)
    return Baseline(repository, prefix, dirty, frozenset(nested), spawner, permissions)


@attrs.frozen
class Baseline:
    repository: Repository
    prefix: str
    """The way from the top of the repository to the workspace. Names here include it."""
    _dirty: Mapping[str, State]
    _nested: frozenset[str]
    _spawner: Spawner
    _permissions: Permissions

    async def compare(self, patched: Mapping[str, File | None]) -> dict[str, tuple[State, State]]:
        """Each file that may have changed, then and now, by its name in the workspace.

        `patched` has what patches found in files, which is all that is known of an ignored one.
        """
        noted = {self.prefix + name: file for name, file in patched.items()}
        async with open_git(self.repository, self._spawner) as git:
            suspects, untracked = await _survey(git, self.prefix)
            untracked, new_nested = await self._open_up(git, untracked)
            names = {*self._dirty, *suspects, *untracked, *noted}
            now = await self._snapshot(name for name in names if self._is_inside(name))
            then = dict(self._dirty)
            then |= await self._from_index(git, {*suspects, *noted} & now.keys() - then.keys())
            unknown = now.keys() - then.keys()
            rules_changed = any(_is_ignore_file(x) and then.get(x) != now[x] for x in now)
            in_doubt = unknown if rules_changed else unknown - set(untracked)
            unseen = await self._unseen(git, in_doubt, then, now, new_nested)
        for name in unseen:
            then[name] = noted.get(name, now[name])
        for name in noted.keys() & then.keys():
            if then[name] is _NOT_IN_GIT:
                then[name] = noted[name]
        return {name.removeprefix(self.prefix): (then.get(name), now[name]) for name in now}

    def _is_inside(self, name: str) -> bool:
        return name.startswith(self.prefix) and "/../" not in f"/{name}/" and name[0] != "/"

    async def _snapshot(self, names: Iterable[str]) -> dict[str, State]:
        return await take_snapshot(self.repository.top, names, self._permissions, self._dirty)

    async def _open_up(self, git: Git, untracked: list[str]) -> tuple[list[str], set[str]]:
        """Put the files of each repository that the turn made in its place, as after `git init`."""
        files, opened = [], set()
        while untracked:
            if not (name := untracked.pop()).endswith("/"):
                files.append(name)
            elif name not in self._nested:
                opened.add(name)
                untracked += await git.files_in_nested(name)
        return files, opened

    async def _from_index(self, git: Git, names: set[str]) -> dict[str, State]:
        entries = await git.entries(names, self.prefix)
        contents = await git.contents(entries)
        return {
            name: File(contents[name], entry.mode) if name in contents else _NOT_IN_GIT
            for name, entry in entries.items()
        }

    async def _unseen(
        self,
        git: Git,
        names: set[str],
        then: Mapping[str, State],
        now: Mapping[str, State],
        new_nested: set[str],
    ) -> set[str]:
        """Those of `names` that git did not look at then, so that they may not be new."""
        if not names:
            return set()
        folders = await trio.to_thread.run_sync(_folders_above, names)
        on_disk = await self._snapshot({f"{x}.gitignore" for x in folders} - now.keys())
        ignore_files = {
            name: file.data
            for name, file in {**on_disk, **then}.items()
            if _is_ignore_file(name) and isinstance(file, File) and not file.is_link
        }
        nested = await trio.to_thread.run_sync(self._repositories, folders - new_nested - {""})
        return {x for x in names if x.startswith(nested)} | await git.ignored(names, ignore_files)

    def _repositories(self, folders: set[str]) -> tuple[str, ...]:
        return tuple(x for x in folders if (self.repository.top / x / ".git").exists())


async def _survey(git: Git, prefix: str) -> tuple[list[str], list[str]]:
    suspects: list[str] = []

    async def find_suspects() -> None:
        suspects.extend(await git.suspects(prefix))

    async with open_lone_nursery() as nursery:
        nursery.start_soon(find_suspects)
        untracked = await git.untracked(prefix)
    return suspects, untracked


def _is_ignore_file(name: str) -> bool:
    return name.rpartition("/")[2] == ".gitignore"


def _folders_above(names: Iterable[str]) -> set[str]:
    return {f"{x}/".removeprefix("./") for name in names for x in PurePosixPath(name).parents}
