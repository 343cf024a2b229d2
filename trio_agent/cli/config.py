"""`config.toml` and `-c key=value`, with Codex's key names."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import attrs
import click

from .. import StoreError
from ..protocol.settings import SandboxMode
from ..store import home_folder
from ..tools.shapes import Mismatch, shape_of
from .console import visible

Table = dict[str, Any]

LOCAL = "local"


class ConfigError(click.ClickException):
    exit_code = 2

    def format_message(self) -> str:
        return visible(self.message)


@attrs.frozen(kw_only=True)
class Provider:
    base_url: str
    name: str = ""
    env_key: str = ""
    wire_api: Literal["responses"] = "responses"
    query_params: dict[str, str] = attrs.field(factory=dict)
    http_headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    env_http_headers: dict[str, str] = attrs.field(factory=dict)
    stream_max_retries: int = attrs.field(default=5, validator=attrs.validators.ge(0))
    stream_idle_timeout_ms: int = attrs.field(default=300_000, validator=attrs.validators.gt(0))


@attrs.frozen(kw_only=True)
class Config:
    model: str = ""
    model_provider: str = "openai"
    model_providers: dict[str, Provider] = attrs.field(factory=dict)
    """Only the chosen one: another may need what this release lacks."""
    openai_base_url: str = ""
    model_reasoning_effort: str = ""
    model_reasoning_summary: str = ""
    model_instructions_file: str = ""
    developer_instructions: str = ""
    sandbox_mode: SandboxMode = "read-only"
    tool_output_token_limit: int = attrs.field(default=10_000, validator=attrs.validators.gt(0))
    secret_variables: frozenset[str] = frozenset()
    """The keys of all the providers, whatever they are called. No command may see them."""

    @property
    def names_a_server(self) -> bool:
        from_environment = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
        return bool(self.model_provider != "openai" or self.openai_base_url or from_environment)

    def for_local_model(self, model: str | None) -> "Config":
        """The file's `model` is left behind, unless it was meant for the local provider."""
        kept = self.model if self.model_provider == LOCAL else ""
        return attrs.evolve(self, model_provider=LOCAL, model=model or kept)


def load_config(overrides: Iterable[str], flags: Table) -> tuple[Config, list[str]]:
    """The config, and a warning for each key that is not used. Flags beat `-c` beats the file."""
    try:
        path = home_folder() / "config.toml"
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        table = {}
    except StoreError as error:
        raise ConfigError(error.message) from error
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read {path}: {error}") from error
    for override in overrides:
        _override(table, override)
    table |= flags

    warnings = list(_drop_unknown(table, Config, ""))
    try:
        providers = shape_of(dict[str, Table]).parse(
            table.pop("model_providers", {}), "model_providers"
        )
        config: Config = shape_of(Config).parse(table, "config")
        if reserved := sorted({"openai", LOCAL}.intersection(providers)):
            raise Mismatch(f"model_providers.{reserved[0]} has a built-in name. Choose another")
        chosen = {}
        if (name := config.model_provider) not in ("openai", LOCAL):
            if name not in providers:
                known = ", ".join(sorted({"openai", LOCAL, *providers}))
                raise Mismatch(f"There is no model provider {name!r}. Known: {known}")
            warnings += _drop_unknown(providers[name], Provider, f"model_providers.{name}.")
            chosen[name] = shape_of(Provider).parse(providers[name], f"model_providers.{name}")
    except Mismatch as error:
        raise ConfigError(f"{error} (in {path}, or given with -c).") from error
    secrets = frozenset(name for each in providers.values() for name in _secret_variables(each))
    return attrs.evolve(config, model_providers=chosen, secret_variables=secrets), warnings


def _secret_variables(provider: Table) -> Iterator[str]:
    headers = provider.get("env_http_headers")
    yield from map(
        str, [provider.get("env_key"), *(headers.values() if isinstance(headers, dict) else ())]
    )


def _override(table: Table, override: str) -> None:
    key, equals, text = override.partition("=")
    try:
        change = tomllib.loads(f"{key}=0")  # so that a key is spelt as in the file
    except tomllib.TOMLDecodeError:
        change = {}
    if not (equals and change):
        raise ConfigError(f"-c takes key=value, not {override!r}.")
    try:
        value = tomllib.loads(f"value={text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    name, inner = change.popitem()
    while isinstance(inner, dict):
        if not isinstance(table.get(name), dict):
            table[name] = {}
        table = table[name]
        name, inner = inner.popitem()
    table[name] = value


def _drop_unknown(table: Table, kind: type[Config | Provider], prefix: str) -> Iterator[str]:
    known: Mapping[str, object] = attrs.fields_dict(kind)
    for key in [key for key in table if key not in known]:
        del table[key]
        similar = difflib.get_close_matches(key, known, n=1, cutoff=0.8)
        hint = f" Did you mean {similar[0]}?" if similar else ""
        yield f"The config key {prefix}{key} is not known, and is ignored.{hint}"
