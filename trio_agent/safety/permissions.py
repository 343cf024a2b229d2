"""What may be read and written: one set of rules for the sandbox and for in-process tools."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Literal

import attrs

from ..protocol.settings import SANDBOX_MODES, SandboxMode, listed
from ..store import home_folder

StrPath = str | os.PathLike[str]
Access = Literal["write", "read", "none"]
Rules = Mapping[Path, Access]
"""Access by real path. A rule covers all below it, up to the next rule."""

PROTECTED_NAMES = (".git", ".trio-agent", ".codex", ".agents")
"""Read-only in a root, because what they hold is run or obeyed outside the sandbox."""

CREDENTIAL_STORES = (
    ".aws",
    ".azure",
    ".cache/huggingface/token",
    ".cargo/credentials.toml",
    ".claude",
    ".codex",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".docker",
    ".gem/credentials",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".terraform.d/credentials.tfrc.json",
    ".trio-agent",
    ".vault-token",
    "Library/Keychains",
)
_STORE_VARIABLES = (
    "AWS_SHARED_CREDENTIALS_FILE",
    "CLOUDSDK_CONFIG",
    "CODEX_HOME",
    "DOCKER_CONFIG",
    "GH_CONFIG_DIR",
    "GNUPGHOME",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "NETRC",
)
MAX_PATH_CHARS = 4096
"""Linux takes no longer path, and judging one costs the square of its depth."""


def real_path(path: StrPath) -> Path:
    return Path(os.path.realpath(path))


def real_paths(paths: Iterable[Path]) -> Iterator[Path]:
    """`real_path` of each, but quick for paths that are real already and share their folders."""
    plain: set[Path] = set()
    for path in paths:
        for place in lineage(path):
            if place not in plain and (place.name == ".." or os.path.islink(place)):  # noqa: PTH114
                yield real_path(path)
                break
            plain.add(place)
        else:
            yield path if path.is_absolute() else real_path(path)


def user_path(path: StrPath) -> Path:
    """The real path of one that a user wrote, perhaps with a tilde."""
    return real_path(os.path.expanduser(path))  # noqa: PTH111 - Path raises for an unknown user


def user_paths(paths: Iterable[StrPath]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(map(user_path, listed(paths))))


def network_from(network: bool | Iterable[str]) -> bool | tuple[str, ...]:
    if isinstance(network, str):
        raise TypeError(f"network is True, False or a list of hosts, not the string {network!r}.")
    return network if isinstance(network, bool) else tuple(network)


def default_shell() -> str:
    return shutil.which("bash") or "/bin/sh"


def default_temp_folders() -> list[str]:
    return ["/tmp", os.environ.get("TMPDIR") or "/tmp"]


@attrs.frozen
class Permissions:
    """What a command or a tool may touch. A relative path is judged from `root`."""

    mode: SandboxMode = attrs.field(validator=attrs.validators.in_(SANDBOX_MODES))
    root: Path = attrs.field(converter=user_path)
    writable_roots: tuple[Path, ...] = attrs.field(default=(), converter=user_paths)
    """Writable in any mode. To open a protected or hidden path, name it or a path inside it."""
    readable_roots: tuple[Path, ...] = attrs.field(default=(), converter=user_paths)
    """Hidden paths, or paths inside them, that may be read after all."""
    network: bool | tuple[str, ...] = attrs.field(default=False, converter=network_from)
    """None, all, or the hosts that match patterns such as "*.example.com"."""
    temp_folders: tuple[Path, ...] = attrs.field(
        factory=default_temp_folders, converter=user_paths, kw_only=True
    )
    """Writable in workspace-write."""

    def why_not_read(self, path: StrPath) -> str | None:
        """Return the reason to give the model, or None if `path` may be read."""
        return self._why_not("read", path)

    def why_not_write(self, path: StrPath) -> str | None:
        """Return the reason to give the model, or None if `path` may be written or removed."""
        return self._why_not("write", path)

    def rules(self) -> Rules:
        """The rules for the links and `.git` files that are on disk now."""
        if self.mode == "danger-full-access":
            return {Path("/"): "write"}
        rules: dict[Path, Access] = {Path("/"): "read"}
        if self.mode == "workspace-write":
            rules |= dict.fromkeys((*self.temp_folders, self.root), "write")
        else:
            rules[self.root] = "read"  # It may lie inside a hidden folder.
        rules |= dict.fromkeys(real_paths(hidden_paths()), "none")
        rules |= dict.fromkeys(self.writable_roots, "write")
        # Each of these only ever narrows access: a link named `.git` must not open a hidden path.
        for path in real_paths(self.protected_paths()):
            if access_to(path, rules) == "write" and path not in self.writable_roots:
                rules[path] = "read"
        for path in self.readable_roots:
            if access_to(path, rules) == "none":
                rules[path] = "read"
        return rules

    def protected_paths(self) -> Iterator[Path]:
        """What stays read-only in the roots, whether or not it exists. Links are not resolved."""
        for root in (self.root, *self.writable_roots):
            yield from (root / name for name in PROTECTED_NAMES)
            if git_folder := pointed_at(root / ".git", "gitdir:"):
                yield git_folder
                if shared_folder := pointed_at(git_folder / "commondir"):
                    yield shared_folder

    def _why_not(self, action: Literal["read", "write"], path: StrPath) -> str | None:
        if "\0" in os.fspath(path):
            return f"Cannot {action} {path!r}: a path cannot hold a NUL byte."
        if self.mode == "danger-full-access":
            return None
        rules, given = self.rules(), self.root / path
        target = real_path(given)
        # The name counts as well as the target, since removing a link changes its own folder.
        name = target if given.name == ".." else real_path(given.parent) / given.name
        for place in (target, name):
            if problem := self._problem(action, place, rules):
                subject = "it" if place == given else f"it leads to {place}, which"
                return f"Cannot {action} {path}: {subject} {problem}."
        return None

    def _problem(self, action: Literal["read", "write"], path: Path, rules: Rules) -> str | None:
        access = access_to(path, rules)
        if access == "none":
            return "is in a store of credentials, hidden by the sandbox"
        if path.is_relative_to("/proc"):  # It shows our environment. A command gets its own.
            return "describes processes outside the sandbox"
        if access == "write" or action == "read":
            return None
        if any(access_to(parent, rules) == "write" for parent in path.parents):
            return "holds version control data or agent settings, kept read-only by the sandbox"
        if writable := [str(folder) for folder in rules if rules[folder] == "write"]:
            return f"is outside the sandbox's writable folders ({', '.join(writable)})"
        return "is not writable, because the sandbox is read-only"


def hidden_paths() -> list[Path]:
    """The user's credential stores, whether or not they exist. Links are not resolved."""
    moved = [Path(store) for name in _STORE_VARIABLES if (store := os.environ.get(name))]
    stores = (*_stores_in(Path.home(), os.environ.get("XDG_CONFIG_HOME")), *moved, home_folder())
    # Pointing one of those variables at /dev/null is a common way to switch a store off.
    return [store for store in stores if str(store) != os.devnull]


@lru_cache(maxsize=4)
def _stores_in(home: Path, config: str | None) -> tuple[Path, ...]:
    stores = [home / name for name in CREDENTIAL_STORES]
    if config:
        in_config = (name for name in CREDENTIAL_STORES if name.startswith(".config/"))
        stores += [Path(config, name.removeprefix(".config/")) for name in in_config]
    return tuple(stores)


def access_to(path: Path, rules: Rules) -> Access:
    """The access that the nearest rule gives to a real path."""
    if sys.platform == "darwin":  # There `.GIT` is `.git`.
        path, rules = _folded(path), {_folded(rule): access for rule, access in rules.items()}
    return next(rules[place] for place in lineage(path) if place in rules)


def _folded(path: Path) -> Path:
    return Path(str(path).casefold())


@lru_cache(maxsize=512)
def lineage(path: Path) -> tuple[Path, ...]:
    """`path` and its parents. Cached, since making paths is most of what a command costs us."""
    return (path, *path.parents)


def pointed_at(file: Path, label: str = "") -> Path | None:
    """The folder that one of git's one-line files names."""
    try:
        if not file.is_file():
            return None
        with file.open("rb") as opened:
            line = os.fsdecode(opened.readline(MAX_PATH_CHARS))
    except OSError:
        return None
    target = line.removeprefix(label).strip()
    return file.parent / target if target and line.startswith(label) and "\0" not in line else None
