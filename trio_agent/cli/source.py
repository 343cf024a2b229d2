"""What the command line says about the config."""

import json
import tempfile
import tomllib
from pathlib import Path

import attrs

from .. import TurnStarted
from ..store import home_folder
from .config import LOCAL, Config, ConfigError
from .config_files import Table, keys_named, load_config


@attrs.frozen(kw_only=True)
class ConfigSource:
    folder: Path
    overrides: tuple[str, ...]
    flags: Table
    """The keys that flags stand for."""
    local: bool = False
    profile: str | None = None
    more_roots: tuple[Path, ...] = ()
    ignore_user_config: bool = False
    ignore_rules: bool = False
    strict: bool = False

    def load(self) -> tuple[Config, list[str]]:
        config, warnings = load_config(
            self.overrides,
            self.flags,
            self.folder,
            profile=self.profile,
            ignore_user_config=self.ignore_user_config,
        )
        if self.strict and warnings:
            raise ConfigError(f"--strict-config allows no warning. {' '.join(warnings)}")
        write = config.sandbox_workspace_write
        roots = [*write.writable_roots, *(str(root.resolve()) for root in self.more_roots)]
        config = attrs.evolve(
            config,
            sandbox_workspace_write=attrs.evolve(write, writable_roots=roots),
            use_rules=not self.ignore_rules,
        )
        return config.for_local_model(self.flags.get("model")) if self.local else config, warnings

    def going_on_from(self, turn: TurnStarted | None) -> "ConfigSource":
        """A stored thread stays with its provider, unless the command line names one."""
        if turn is None or turn.provider is None or self.local:
            return self
        named = keys_named(self.overrides, self.flags, self.profile)
        if "model_provider" in named or self.load()[0].model_provider == turn.provider:
            return self
        keys = {"model_provider": turn.provider}
        if "model" not in named:  # a local model's stored name does not lead to its file
            keys["model"] = "" if turn.provider == LOCAL else turn.model
        source = attrs.evolve(self, flags=self.flags | keys)
        try:
            source.load()
        except ConfigError as error:
            raise ConfigError(
                f"The thread last used the provider {turn.provider!r}. To move it, give "
                f"-c model_provider=NAME. {error.message}"
            ) from error
        return source

    def trusting(self) -> "ConfigSource":
        """With the folder trusted for this run."""
        projects = {str(self.folder.resolve()): {"trust_level": "trusted"}}
        return attrs.evolve(self, flags=self.flags | {"projects": projects})

    def save_trust(self) -> None:
        """The user's file keeps its comments, and is replaced whole or not at all."""
        path = (home_folder() / "config.toml").resolve()
        key = json.dumps(str(self.folder.resolve()), ensure_ascii=False)
        try:
            before = path.read_bytes() if path.exists() else b""
            after = before + f'\n[projects.{key}]\ntrust_level = "trusted"\n'.encode()
            tomllib.loads(after.decode("utf-8-sig"))
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                (draft := Path(scratch, path.name)).touch(0o600)
                draft.write_bytes(after)
                draft.replace(path)
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot add this folder to [projects] in {path}: {error}") from error
