"""How the server gets a session's parts from whoever starts it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from .. import Settings, Workspace


@attrs.frozen(kw_only=True)
class Choices:
    """What a client has asked of a thread."""

    cwd: Path
    config: Mapping[str, Any] = attrs.Factory(dict)
    """Keys of `config.toml`, which may be dotted. A later one wins."""
    instructions: str | None = None
    """In place of the built-in ones."""


@attrs.frozen(kw_only=True)
class ThreadSetup:
    make_models: Callable[[], Mapping[str, Any]]
    """Gives `model`, and maybe `realtime`. It is apart since listing skills needs no API key."""
    options: Mapping[str, Any]
    """For `open_session`, with at least `workspace` and `settings`."""
    provider: str = "openai"
    models: tuple[str, ...]
    """Those to offer, the default first."""
    review_model: str | None = None
    warnings: tuple[str, ...] = ()

    @property
    def workspace(self) -> Workspace:
        workspace: Workspace = self.options["workspace"]
        return workspace

    @property
    def settings(self) -> Settings:
        settings: Settings = self.options["settings"]
        return settings


Prepare = Callable[[Choices], ThreadSetup]
"""Runs in a thread. It raises an `AgentError` for choices that it cannot apply."""
