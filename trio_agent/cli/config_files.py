"""Reads the config: the user's, a profile, a trusted project's, `-c` and flags, weakest first."""

import copy
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from .. import StoreError
from ..models.staying import OPENAI_AT
from ..protocol.paths import is_folder
from ..store import home_folder
from ..tools.shapes import Mismatch, fixed_shape_of
from .config import LOCAL, Config, ConfigError, Keys, NoSuchProvider, Otel, Provider
from .config_keys import check_nothing_unsafe_is_ignored, drop_unknown

Table = dict[str, Any]

PROJECT_FOLDER = ".trio-agent"
MAX_DEPTH = 64
_BUILT_IN = frozenset({"openai", LOCAL})
_ON_THIS_MACHINE = {
    "ollama": {"base_url": "http://localhost:11434/v1"},
    "lmstudio": {"base_url": "http://localhost:1234/v1"},
}
_OPEN_MODELS = {"ollama": "gpt-oss:20b", "lmstudio": "openai/gpt-oss-20b"}
_FOR_THE_USER_ALONE = (
    *("fallback_model_provider", "model_provider", "model_providers", "openai_base_url"),
    *("experimental_realtime_ws_base_url", "notify", "otel", "projects"),
)
"""With these a project could have the user's key or prompts sent to a server of its own."""


def load_config(
    overrides: Iterable[str],
    flags: Table,
    folder: Path,
    *,
    if_untrusted: Table | None = None,
    profile: str | None = None,
    ignore_user_config: bool = False,
) -> tuple[Config, list[str]]:
    """The config for work in `folder`, and a warning for whatever is not used.

    `if_untrusted` has the defaults for a folder that the user has not trusted.
    """
    try:
        home = home_folder()
    except StoreError as error:
        raise ConfigError(error.message) from error
    changes = [*map(_override, overrides), copy.deepcopy(flags)]
    table, homes = {} if ignore_user_config else _read(home / "config.toml"), [home]
    warnings: list[str] = []
    hooks = [(home / "config.toml", table.pop("hooks", {}))]
    if profile is not None:
        layer = _read(path := _profile_file(home, profile))
        hooks.append((path, layer.pop("hooks", {})))
        table = _merged(table, layer)
    try:
        project = folder.resolve() / PROJECT_FOLDER
        levels = _trust_levels(project.parent, _merged(table, *changes))
        trusted = "trusted" in levels
        if not trusted:
            table = _merged(if_untrusted or {}, table)
        if (_is_folder(project) if trusted else project.is_dir()) and project != home.resolve():
            if trusted:
                homes.append(project)
                its_own = _read_project(project / "config.toml", warnings)
                hooks.append((project / "config.toml", its_own.pop("hooks", {})))
                table = _merged(table, its_own)
            else:
                warnings.append(
                    f"{project} is ignored. If you trust this folder, say so in "
                    f'{home}/config.toml: [projects."{project.parent}"] trust_level = "trusted"'
                )
        table = _merged(table, *changes)
        hooks.append((home / "config.toml", table.pop("hooks", {})))  # given with -c
        return _parse(table, homes, hooks, warnings, trust_is_open=not levels), warnings
    except Mismatch as error:
        raise ConfigError(f"{error} {_where(homes)}.") from error


def _is_folder(path: Path) -> bool:
    """A trusted project that is out of reach may have hooks and rules that must not be missed."""
    try:
        return is_folder(path)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error


def _where(homes: list[Path]) -> str:
    files = " or ".join(str(each / "config.toml") for each in homes)
    return f"(in {files}, or given with -c)"


def client_table(keys: Mapping[str, Any]) -> Table:
    """A client's keys, which may be dotted. Unlike a file's, one that would not apply is refused.

    To switch off what trio-agent does not have is no such key.
    """
    given = {key: value for key, value in keys.items() if value is not None}
    table = _merged({}, *(_nested(key, copy.deepcopy(value)) for key, value in given.items()))
    rest = copy.deepcopy(table)
    providers = {"model_providers": rest.pop("model_providers", {})}
    plain = {key: value for key, value in rest.items() if key not in ("hooks", "projects")}
    for unknown in (
        *drop_unknown(plain, Keys, ""),
        *drop_unknown(providers, dict[str, dict[str, Provider]], ""),
    ):
        if unknown.value is not False and unknown.value not in ("disabled", {"enabled": False}):
            raise ConfigError(f"trio-agent cannot apply the config key {unknown.key}.")
    return table


def keys_named(overrides: Iterable[str], flags: Table, profile: str | None) -> set[str]:
    """Those that the command line chooses, as against the user's defaults."""
    layer = {} if profile is None else _read(_profile_file(home_folder(), profile))
    return set(_merged(layer, *map(_override, overrides), flags))


def with_provider(config: Config, name: str) -> Config:
    """As if `model_provider` named one of the spare ones."""
    try:
        provider = _checked(Provider, config.spare_providers[name], f"model_providers.{name}", [])
    except Mismatch as error:
        raise ConfigError(f"{error}.") from error
    return attrs.evolve(config, model_provider=name, providers=config.providers | {name: provider})


def _read(path: Path) -> Table:
    try:
        return _shallow(tomllib.loads(path.read_text("utf-8-sig")), str(path))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read {path}: {error}") from error


def _profile_file(home: Path, name: str) -> Path:
    if not re.fullmatch(r"[\w-]{1,100}", name):
        raise ConfigError(f"{name!r} cannot name a profile. Use letters, digits, _ and -.")
    if not (path := home / f"{name}.config.toml").is_file():
        raise ConfigError(f"There is no profile {name}: its keys belong in {path}.")
    return path


def _read_project(path: Path, warnings: list[str]) -> Table:
    table = _read(path)
    for key in _FOR_THE_USER_ALONE:
        if table.pop(key, None) is not None:
            warnings.append(f"A project cannot set {key}, so it is ignored in {path}.")
    return table


def _trust_levels(folder: Path, table: Table) -> list[object]:
    """Not through a trusted parent: a stranger's repository may be cloned into one."""
    return [
        entry.get("trust_level")
        for name, entry in _tables(table, "projects").items()
        if "\0" not in name and Path(os.path.realpath(name)) == folder
    ]


def _parse(
    table: Table,
    homes: list[Path],
    hooks: list[tuple[Path, object]],
    warnings: list[str],
    *,
    trust_is_open: bool,
) -> Config:
    providers, servers = _tables(table, "model_providers"), _tables(table, "mcp_servers")
    secrets = frozenset(_secret_variables([*providers.values(), *servers.values()]))
    plain = {key: table[key] for key in table if key not in ("model_providers", "otel", "projects")}
    check_nothing_unsafe_is_ignored(plain)
    keys = _checked(Keys, plain, "", warnings)
    if (wanted := keys.model_provider).startswith(OPENAI_AT):
        keys = attrs.evolve(keys, model_provider="openai")
    elif wanted in _OPEN_MODELS:
        keys = attrs.evolve(keys, model=keys.model or _OPEN_MODELS[wanted])
    otel = _checked(Otel, table.get("otel", {}), "otel", warnings)
    warnings += otel.warnings
    spare = {name: each for name, each in providers.items() if name != keys.model_provider}
    if reserved := sorted(_BUILT_IN.intersection(providers)):
        raise Mismatch(f"model_providers.{reserved[0]} has a built-in name. Choose another")
    providers, in_use = copy.deepcopy(_ON_THIS_MACHINE) | providers, {}
    for name in {
        keys.model_provider,
        keys.fallback_model_provider or keys.model_provider,
    } - _BUILT_IN:
        if name not in providers:
            known = ", ".join(sorted({*_BUILT_IN, *providers}))
            kind = NoSuchProvider if name == keys.model_provider else ConfigError
            raise kind(f"There is no model provider {name!r}. Known: {known} {_where(homes)}.")
        in_use[name] = _checked(Provider, providers[name], f"model_providers.{name}", warnings)
    config = Config(
        **attrs.asdict(keys, recurse=False),
        providers=in_use,
        spare_providers=spare,
        otel=otel,
        trust_is_open=trust_is_open,
        secret_variables=secrets,
        homes=tuple(homes),
        hook_tables=tuple(hooks),
    )
    if wanted.startswith(OPENAI_AT) and config.recorded_provider != wanted:
        raise NoSuchProvider(f"The base URL leads to {config.recorded_provider!r}, not {wanted!r}.")
    return config


def _tables(table: Table, key: str) -> dict[str, Table]:
    tables: dict[str, Table] = fixed_shape_of(dict[str, Table]).parse(table.get(key, {}), key)
    return tables


def _checked(kind: type, table: Table, place: str, warnings: list[str]) -> Any:
    warnings += (each.warning for each in drop_unknown(table, kind, f"{place}." if place else ""))
    return fixed_shape_of(kind).parse(table, place or "config")


def _secret_variables(tables: Iterable[Table]) -> Iterator[str]:
    for table in tables:
        yield from (str(table[key]) for key in ("env_key", "bearer_token_env_var") if key in table)
        if isinstance(headers := table.get("env_http_headers"), dict):
            yield from map(str, headers.values())


def _merged(table: Table, *changes: Table) -> Table:
    merged = dict(table)
    for change in changes:
        for key, value in change.items():
            both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _merged(merged[key], value) if both_tables else value
    return merged


def _override(override: str) -> Table:
    key, equals, text = override.partition("=")
    if not equals:
        raise ConfigError(f"-c takes key=value, not {override!r}.")
    try:
        value = tomllib.loads(f"value={text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    except RecursionError as error:
        raise _too_deep(f"The value of {key[:100]}") from error
    return _nested(key, value)


def _nested(key: str, value: object) -> Table:
    source = f"The config key {key[:100]}"
    if key.count(".") >= MAX_DEPTH:  # before the parser, whose cost is the square of that
        raise _too_deep(source)
    try:
        change = tomllib.loads(f"{key}=0")  # so that a key is spelt as in the file
    except tomllib.TOMLDecodeError, RecursionError:
        change = {}
    innermost = change
    while isinstance(inner := next(iter(innermost.values()), None), dict):
        innermost = inner
    if inner != 0:
        raise ConfigError(f"A config is set as key=value, and {key[:100]!r} is not a key.")
    innermost[next(iter(innermost))] = value
    return _shallow(change, source)


def _shallow(table: Table, source: str) -> Table:
    """Whatever copies, merges or checks a table does so by recursion."""
    level: list[Any] = [table]
    for _ in range(MAX_DEPTH):
        inside = (x for each in level for x in (each.values() if isinstance(each, dict) else each))
        if not (level := [x for x in inside if isinstance(x, dict | list)]):
            return table
    raise _too_deep(source)


def _too_deep(source: str) -> ConfigError:
    return ConfigError(f"{source} is nested over {MAX_DEPTH} levels deep.")
