"""The folder in which a model may work."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import attrs

from ..protocol.settings import SANDBOX_MODES, SandboxMode, positive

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


def _folder(path: str | os.PathLike[str]) -> Path:
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise NotADirectoryError(f"The workspace {folder} is not a folder.")
    return folder


@attrs.frozen
class Workspace:
    """Gives the model `exec_command`, with `path` as its working folder.

    There is no sandbox yet, so commands are refused unless `sandbox_mode` is
    "danger-full-access". They then have all the rights of this process.
    """

    path: Path = attrs.field(converter=_folder)
    sandbox_mode: SandboxMode = attrs.field(
        default="workspace-write", kw_only=True, validator=attrs.validators.in_(SANDBOX_MODES)
    )
    command_timeout: float = attrs.field(default=600, kw_only=True, validator=positive)
    env: Mapping[str, str] = attrs.field(factory=dict, kw_only=True, repr=False)
    """Variables to set for commands, even if they look like secrets."""
    hide_env: Collection[str] = attrs.field(default=(), kw_only=True)
    """Names to withhold, beside those that look like secrets."""

    def environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in self.hide_env and not _is_secret(name, value)
        }
        # Git wants each of its numbered values too, so a secret one is emptied.
        emptied = {name: "" for name in os.environ if name.startswith("GIT_CONFIG_VALUE_")}
        return {**emptied, **inherited, **_UNATTENDED, **self.env}


def _is_secret(name: str, value: str) -> bool:
    looks_secret = _SECRET_NAME.search(name) or _SECRET_VALUE.search(value)
    return bool(looks_secret) and not _NEEDED.fullmatch(name)
