"""The keys of a config that trio-agent has no use for."""

import difflib
from collections.abc import Iterator
from typing import Any, Union, get_args, get_origin

import attrs

from ..tools.shapes import Mismatch

_RESTRICTING = {
    "profile": "Copy that profile's keys to the top of the file",
    "default_permissions": "Use sandbox_mode and [sandbox_workspace_write]",
    "features.network_proxy": "List the hosts in sandbox_workspace_write.network_access",
    "shell_environment_policy.filters": "Use exclude and include_only",
}
"""Codex's keys that may narrow what a model can do, each with what to write in its place."""


@attrs.frozen
class Unknown:
    key: str
    value: object
    similar: str | None

    @property
    def warning(self) -> str:
        hint = f" Did you mean {self.similar}?" if self.similar else ""
        return f"The config key {self.key} is not known, and is ignored.{hint}"


def check_nothing_unsafe_is_ignored(table: dict[str, Any]) -> None:
    for key, advice in _RESTRICTING.items():
        value: Any = table
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value and not (isinstance(value, dict) and value.get("enabled") is False):
            raise Mismatch(f"{key} is not supported, and ignoring it would be unsafe. {advice}")
    if table.get("allow_login_shell") is False:
        raise Mismatch(
            "allow_login_shell = false is not supported, and ignoring it would be unsafe"
        )


def drop_unknown(table: object, kind: Any, prefix: str) -> Iterator[Unknown]:
    """Takes them out of `table` as it goes."""
    if not isinstance(table, dict):
        return
    if get_origin(kind) is Union:
        for option in get_args(kind):
            yield from drop_unknown(table, option, prefix)
    elif get_origin(kind) is dict:
        for name, inner in table.items():
            yield from drop_unknown(inner, get_args(kind)[1], f"{prefix}{name}.")
    elif attrs.has(kind):
        known = attrs.fields_dict(kind)
        for key in list(table):
            if key in known:
                yield from drop_unknown(table[key], known[key].type, f"{prefix}{key}.")
            else:
                similar = difflib.get_close_matches(key, known, n=1, cutoff=0.8)
                yield Unknown(prefix + key, table.pop(key), next(iter(similar), None))
