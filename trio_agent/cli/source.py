"""What the command line says about the config."""

import json
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path

import attrs

from .. import TurnStarted
from ..models.staying import cannot_stay, has_moved, provider_name, provider_to_ask_for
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
        self.check(warnings)
        write = config.sandbox_workspace_write
        roots = [*write.writable_roots, *(str(root.resolve()) for root in self.more_roots)]
        config = attrs.evolve(
            config,
            sandbox_workspace_write=attrs.evolve(write, writable_roots=roots),
            use_rules=not self.ignore_rules,
        )
        return config.for_local_model(self.flags.get("model")) if self.local else config, warnings

    def check(self, warnings: list[str]) -> None:
        if self.strict and warnings:
            raise ConfigError(f"--strict-config allows no warning. {' '.join(warnings)}")

    def trust_is_open(self) -> bool:
        """Never strictly, since a folder that is not yet trusted gets a warning for that."""
        return attrs.evolve(self, strict=False).load()[0].trust_is_open

    def going_on_from(self, turn: TurnStarted | None, warn: Callable[[str], None]) -> ConfigSource:
        """A stored thread stays with its provider and server, unless the command line names one."""
        if turn is None or self.local:
            return self
        named = keys_named(self.overrides, self.flags, self.profile)
        config, _ = self.load()
        if "model_provider" in named or config.recorded_provider == turn.provider:
            return self
        if turn.provider is None:
            warn(has_moved(None, config.recorded_provider))
            return self
        name, address_named = provider_name(turn.provider), "openai_base_url" in named
        keys = {"model_provider": provider_to_ask_for(turn.provider, address_named=address_named)}
        if "model" not in named and config.model_provider != name:
            # A local model's stored name does not lead to its file.
            keys["model"] = "" if turn.provider == LOCAL else turn.model
        source = attrs.evolve(self, flags=self.flags | keys)
        try:
            now = source.load()[0].recorded_provider
        except ConfigError as error:
            again = "To stay there, give its --base-url again. " * (name == "openai")
            way_out = f"{again}To move it, give -c model_provider=NAME."
            raise ConfigError(cannot_stay(turn.provider, way_out, error)) from error
        if now != turn.provider and not address_named:
            warn(has_moved(turn.provider, now))
        return source

    def trusting(self) -> ConfigSource:
        """With the folder trusted for this run."""
        projects = {str(self.folder.resolve()): {"trust_level": "trusted"}}
        return attrs.evolve(self, flags=self.flags | {"projects": projects})

    def save_trust(self) -> None:
        """The user's file keeps its comments, and is replaced whole or not at all."""
        path = (home_folder() / "config.toml").resolve()
        key = json.dumps(folder := str(self.folder.resolve()), ensure_ascii=False)
        try:
            before = path.read_bytes() if path.exists() else b""
            if folder in tomllib.loads(before.decode("utf-8-sig")).get("projects", ()):
                return  # in a file that this run ignores
            after = before + f'\n[projects.{key}]\ntrust_level = "trusted"\n'.encode()
            tomllib.loads(after.decode("utf-8-sig"))
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                (draft := Path(scratch, path.name)).touch(0o600)
                draft.write_bytes(after)
                draft.replace(path)
        except (OSError, TypeError, ValueError) as error:
            raise ConfigError(f"Cannot add this folder to [projects] in {path}: {error}") from error
