"""Ask git about the working tree, through a throwaway git folder.

That folder has a copy of the index, borrows the user's objects, and has no config of theirs. So
git knows of no hook, filter, monitor or remote, and whatever it writes is thrown away.
"""

import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from io import BytesIO
from pathlib import Path

import attrs
import trio

from nurseries import thread_checkpoint
from nurseries.groups import open_lone_nursery
from nurseries.processes import Spawner

from ..protocol.errors import DiffUnavailable
from ..store import home_folder
from .disk import MAX_FILE_BYTES
from .repository import Copy, Repository, copy_index

MAX_OUTPUT_BYTES = 64 * 2**20
_MAX_PATHSPECS = 100
_INDEX_ENTRY = r"(\d+) (\w+) \d\t([^\0]*)\0(?:  .*\n)*?  size: (\d+).*\n"


@attrs.frozen
class IndexEntry:
    mode: int
    blob: str
    size: int
    """Of the file in the working tree, which a filter can make differ from the blob's."""


async def with_settings(repository: Repository, spawner: Spawner) -> Repository:
    """Take the two settings that matter from the user's config. Reading it runs nothing."""
    argv = [repository.program, f"--git-dir={repository.shared_folder}", "config", "-z"]
    argv += ["--type=path", "--get-regexp", r"^(core\.excludesfile|extensions\.objectformat)$"]
    env = {k: v for k, v in os.environ.items() if k.startswith("GIT_CONFIG_")} | _environment()
    found = dict(x.partition("\n")[::2] for x in _names(await _run(spawner, argv, Path("/"), env)))
    return attrs.evolve(
        repository,
        hash_name="sha256" if found.get("extensions.objectformat") == "sha256" else "sha1",
        user_excludes=found.get("core.excludesfile"),
    )


@asynccontextmanager
async def open_git(repository: Repository, spawner: Spawner) -> AsyncIterator[Git]:
    # Not in the temp folder, where a sandboxed command could write a config for git to obey.
    home_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="diff-", dir=home_folder())).absolute()
    try:
        await trio.to_thread.run_sync(_lay_out, folder, repository)
        yield Git(repository, spawner, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@attrs.frozen
class Git:
    """Names are relative to the top of the repository."""

    _repository: Repository
    _spawner: Spawner
    _folder: Path

    async def suspects(self, prefix: str) -> list[str]:
        """Tracked files whose status is not as in the index. Their content may be."""
        options = ("-z", "--name-only", "--ignore-submodules=all")
        return _names(await self._run("diff-files", *options, "--", prefix or "."))

    async def untracked(self, prefix: str) -> list[str]:
        """A nested repository is listed as a whole, with a closing slash."""
        return _names(await self._run("ls-files", "-zo", "--exclude-standard", "--", prefix or "."))

    async def files_in_nested(self, folder: str) -> list[str]:
        """List a nested repository as if it were a plain folder."""
        listing = await self._run(
            *("ls-files", "-zo", "--exclude-standard"),
            tree=self._repository.top / folder,
            GIT_INDEX_FILE=str(self._folder / "no-index"),
        )
        return [folder + name for name in _names(listing)]

    async def refresh(self) -> dict[str, Copy]:
        """Clear the suspects whose content is as in the index, and return the new index."""
        await self._run("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
        return await trio.to_thread.run_sync(copy_index, self._folder)

    async def entries(self, names: Collection[str], prefix: str) -> dict[str, IndexEntry]:
        if not names:
            return {}
        paths = names if len(names) <= _MAX_PATHSPECS else [prefix or "."]
        listing = await self._run("ls-files", "-z", "--stage", "--debug", "--", *paths)
        return await trio.to_thread.run_sync(_entries, listing, names, abandon_on_cancel=True)

    async def contents(self, entries: Mapping[str, IndexEntry]) -> dict[str, bytes]:
        """What the files held, for those that are small enough and not changed by a filter."""
        wanted = {name: entry for name, entry in entries.items() if entry.size <= MAX_FILE_BYTES}
        if not wanted:
            return {}
        ids = "".join(f"{entry.blob}\n" for entry in wanted.values()).encode()
        batch = await self._run("cat-file", "--batch", "--buffer", stdin=ids)
        return await trio.to_thread.run_sync(_contents, batch, wanted, abandon_on_cancel=True)

    async def ignored(self, names: Iterable[str], ignore_files: Mapping[str, bytes]) -> set[str]:
        """Those of `names` that would be ignored if `ignore_files` were the only such files."""
        tree = self._folder / "tree"
        await trio.to_thread.run_sync(_write_files, tree, ignore_files)
        # With "./", a name that starts with a colon is not taken for a magic pathspec.
        asked = b"".join(os.fsencode(f"./{name}\0") for name in names)
        options = ("-z", "--stdin", "--no-index")
        listing = await self._run(
            "check-ignore", *options, stdin=asked, tree=tree, GIT_LITERAL_PATHSPECS="0"
        )
        return {name.removeprefix("./") for name in _names(listing)}

    async def _run(
        self, *arguments: str, stdin: bytes = b"", tree: Path | None = None, **variables: str
    ) -> bytes:
        tree = tree or self._repository.top
        argv = [self._repository.program, f"--git-dir={self._folder}", f"--work-tree={tree}"]
        if self._repository.user_excludes is not None:
            argv += ["-c", f"core.excludesFile={self._repository.user_excludes}"]
        env = _environment() | {
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",
        }
        return await _run(self._spawner, [*argv, *arguments], tree, env | variables, stdin)


def _environment() -> dict[str, str]:
    return {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}


async def _run(
    spawner: Spawner, argv: list[str], cwd: Path, env: Mapping[str, str], stdin: bytes = b""
) -> bytes:
    output, complaint = bytearray(), bytearray()
    async with spawner.spawn(argv, cwd=cwd, env=env, stdin="pipe", separate_stderr=True) as git:

        async def feed() -> None:
            with suppress(trio.BrokenResourceError):  # its exit status will say why
                await git.send_input(stdin)
            git.close_input()

        async def listen() -> None:
            while chunk := await git.receive_stderr():
                complaint[:] = (complaint + chunk)[-500:]

        async with open_lone_nursery() as nursery:
            nursery.start_soon(feed)
            nursery.start_soon(listen)
            while chunk := await git.receive_output():
                output += chunk
                if len(output) > MAX_OUTPUT_BYTES:
                    raise DiffUnavailable(f"Git's answer is over {MAX_OUTPUT_BYTES:,} bytes.")
        if await git.wait() not in (0, 1):  # 1 means that nothing matched
            raise DiffUnavailable(f"Git failed: {complaint.decode(errors='replace').strip()}")
    return bytes(output)


def _lay_out(folder: Path, repository: Repository) -> None:
    config = "[core]\nrepositoryformatversion = 1\n"
    if repository.hash_name != "sha1":
        config += f"[extensions]\nobjectformat = {repository.hash_name}\n"
    files = {name: copy.data for name, copy in repository.files.items()}
    files["HEAD"] = b"ref: refs/heads/none\n"
    files["config"] = config.encode()
    files["objects/info/alternates"] = bytes(repository.shared_folder / "objects")
    _write_files(folder, files)
    for name, copy in repository.files.items():
        os.utime(folder / name, ns=(copy.modified_ns, copy.modified_ns))
    (folder / "refs").mkdir()


def _write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        thread_checkpoint()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _names(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]


def _entries(listing: bytes, names: Collection[str]) -> dict[str, IndexEntry]:
    return {
        found[3]: IndexEntry(int(found[1], 8), found[2], int(found[4]))
        for found in re.finditer(_INDEX_ENTRY, os.fsdecode(listing))
        if found[3] in names
    }


def _contents(batch: bytes, entries: Mapping[str, IndexEntry]) -> dict[str, bytes]:
    contents, stream = {}, BytesIO(batch)
    for name, entry in entries.items():
        size = stream.readline().split()[-1]
        if size == b"missing":
            continue
        data = stream.read(int(size) + 1)[:-1]
        if len(data) != entry.size:  # checked out with CRLF, perhaps
            data = data.replace(b"\n", b"\r\n")
        if len(data) == entry.size:
            contents[name] = data
    return contents
