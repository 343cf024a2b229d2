"""The folder in which a model may work."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

import attrs
from attrs.validators import deep_iterable, in_

from ..protocol.settings import SANDBOX_MODES, SandboxMode, listed
from ..safety.permissions import StrPath, default_temp_folders, network_from, user_path, user_paths

CODING_TOOLS = (
    "exec_command",
    "write_stdin",
    "apply_patch",
    "update_plan",
    "view_image",
    "request_permissions",
)

_SECRET_NAME = re.compile(
    r"KEY|SECRET|TOKEN|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|AUTH(?!OR(?!IZ))|WEBHOOK|COOKIE"
    r"|_(PAT|PASS|PWD|DSN|JWT)$",
    re.I,
)
_SECRET_VALUE = re.compile(
    r"://[^/@\s:]*:[^/@\s]+@|https?://[^/@\s]+@|password\s*=|authorization:|PRIVATE KEY", re.I
)
# Git refuses to run if one of its numbered keys is gone, and without a proxy there is no network.
_NEEDED = re.compile(r"GIT_CONFIG_KEY_\d+|(HTTPS?|ALL)_PROXY|SSH_AUTH_SOCK", re.I)

_UNATTENDED = {
    "NO_COLOR": "1",
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "false"),
}


def _folder(path: StrPath) -> Path:
    folder = user_path(path)
    if not folder.is_dir():
        raise NotADirectoryError(f"The workspace {folder} is not a folder.")
    return folder


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return listed(names)


@attrs.frozen
class Workspace:
    """Gives the model the coding tools, to work in `path` from inside the sandbox."""

    path: Path = attrs.field(converter=_folder)
    sandbox_mode: SandboxMode = attrs.field(
        default="workspace-write", kw_only=True, validator=in_(SANDBOX_MODES)
    )
    writable_roots: tuple[Path, ...] = attrs.field(default=(), kw_only=True, converter=user_paths)
    """More folders to write in. Like the next two, it applies to "workspace-write"."""
    temp_folders: tuple[Path, ...] = attrs.field(
        factory=default_temp_folders, kw_only=True, converter=user_paths
    )
    network: bool | tuple[str, ...] = attrs.field(
        default=False, kw_only=True, converter=network_from
    )
    """All, none, or the hosts that match patterns such as "*.example.com"."""
    rules: tuple[Path, ...] = attrs.field(default=(), kw_only=True, converter=user_paths)
    """`.rules` files, or folders of them. New rules are saved in the first."""
    tools: tuple[str, ...] = attrs.field(
        default=CODING_TOOLS,
        kw_only=True,
        converter=_names,
        validator=deep_iterable(in_(CODING_TOOLS)),
    )
    turn_diff: bool = attrs.field(default=True, kw_only=True)
    env: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, repr=False)
    """Variables to set for commands, even if they look like secrets."""
    hide_env: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=_names)
    """Names to withhold, beside those that look like secrets."""

    def withheld_names(self) -> list[str]:
        names = {*os.environ, *self.hide_env, "OPENAI_API_KEY"}.difference(self.environment())
        return sorted(name for name in names if name.isascii() and name.isidentifier())

    def environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in self.hide_env and not _is_secret(name, value)
        }
        # Git wants each of its numbered values too, so a secret one is emptied.
        emptied = {name: "" for name in os.environ if name.startswith("GIT_CONFIG_VALUE_")}
        return {**emptied, **inherited, **_UNATTENDED, **self.env}


@lru_cache(maxsize=1024)
def _is_secret(name: str, value: str) -> bool:
    looks_secret = _SECRET_NAME.search(name) or _SECRET_VALUE.search(value)
    return bool(looks_secret) and not _NEEDED.fullmatch(name)
