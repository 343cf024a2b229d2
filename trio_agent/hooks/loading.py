"""Read hooks in the format of Codex's hooks.json."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import attrs

from ..protocol.exact_json import load_json
from .errors import HooksError
from .hook import DEFAULT_TIMEOUT, EVENTS, Hook, HookEvent

Warn = Callable[[str], object]

_NO_VARIABLES: Mapping[str, str] = MappingProxyType({})
_NOT_EVENTS = ("$schema", "description", "state")  # Codex keeps its trust hashes in `state`.
_GROUP_KEYS = ("matcher", "hooks", "description")
_HOOK_KEYS = ("type", "command", "timeout", "onFailure", "async", "statusMessage", "commandWindows")


def load_hooks(
    path: str | os.PathLike[str],
    env: Mapping[str, str] = _NO_VARIABLES,
    *,
    warn: Warn | None = None,
) -> list[Hook]:
    """The hooks of a hooks.json, or none if there is no such file. See `hooks_from`."""
    file = Path(path)
    try:
        if file.exists() and not file.is_file():  # Opening a FIFO would wait for ever.
            raise HooksError(f"{file} is not a regular file.")
        table = load_json(file.read_bytes(), object_pairs_hook=_without_repeats)
    except FileNotFoundError, NotADirectoryError:
        if file.is_symlink():
            raise HooksError(f"{file} is a link to a file that does not exist.") from None
        return []
    except OSError as error:
        raise HooksError(f"{file} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise HooksError(f"{file} is not valid JSON: {error}.") from error
    return hooks_from(table, str(file), env, warn=warn)


def hooks_from(
    table: object,
    source: str,
    env: Mapping[str, str] = _NO_VARIABLES,
    *,
    warn: Warn | None = None,
) -> list[Hook]:
    """The hooks of `{"<Event>": [...]}` or `{"hooks": {...}}`, each with the variables `env`.

    Raises `HooksError` if the table is malformed. What is only unsupported is skipped, and `warn`
    is told. Both name `source` and the place in it.
    """
    return list(_Reader(source, env, warn).events(table, ""))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:  # The second would silently replace the first, which may be a guard.
            raise ValueError(f"the key {key!r} appears twice in one object")
        table[key] = value
    return table


@attrs.frozen
class _Reader:
    source: str
    env: Mapping[str, str]
    warn: Warn | None

    def events(self, table: object, parent: str) -> Iterator[Hook]:
        for key, value in self._table(table, parent).items():
            place = f"{parent}.{key}".removeprefix(".")
            if key == "hooks" and not parent:
                yield from self.events(value, place)
            elif key in EVENTS:
                for group, group_place in self._tables(value, place):
                    yield from self._group(key, group, group_place)
            elif key not in _NOT_EVENTS:
                self._warn(place, "There is no such event, so its hooks are skipped.")

    def _group(self, event: HookEvent, group: Mapping[str, Any], place: str) -> Iterator[Hook]:
        entries = self._tables(group.get("hooks"), f"{place}.hooks")
        self._check_keys(group, _GROUP_KEYS, place)
        for entry, entry_place in entries:
            if not isinstance(kind := entry.get("type"), str):
                raise self._error(f"{entry_place}.type", 'Expected "command".')
            if kind == "command":
                yield self._hook(event, group.get("matcher"), entry, entry_place)
            else:
                self._warn(entry_place, f"The type {kind!r} is not supported, so it is skipped.")

    def _hook(self, event: HookEvent, matcher: Any, entry: Mapping[str, Any], place: str) -> Hook:
        self._check_keys(entry, _HOOK_KEYS, place)
        given = {key: value for key, value in entry.items() if value is not None}
        if not isinstance(command := given.get("command"), str):
            raise self._error(f"{place}.command", "Expected a string.")
        if not isinstance(is_async := given.get("async", False), bool):
            raise self._error(f"{place}.async", "Expected true or false.")
        if is_async:
            self._warn(place, "No hook runs in the background, so the turn waits for this one.")
        try:
            return Hook(
                event,
                command,
                matcher=matcher,
                timeout=given.get("timeout", DEFAULT_TIMEOUT),
                on_failure=given.get("onFailure", "continue" if is_async else None),
                env=self.env,
                source=self.source,
            )
        except (TypeError, ValueError) as error:
            raise self._error(place, str(error)) from error

    def _table(self, value: object, place: str) -> Mapping[Any, Any]:
        if not isinstance(value, Mapping):
            raise self._error(place, "Expected an object.")
        return value

    def _tables(self, value: object, place: str) -> list[tuple[Mapping[str, Any], str]]:
        if not isinstance(value, list | tuple):
            raise self._error(place, "Expected a list.")
        placed = ((item, f"{place}[{index}]") for index, item in enumerate(value))
        return [(self._table(item, item_place), item_place) for item, item_place in placed]

    def _check_keys(self, table: Mapping[str, Any], known: tuple[str, ...], place: str) -> None:
        for key in table:
            if key not in known:
                self._warn(f"{place}.{key}", "This key is unknown, and is ignored.")

    def _error(self, place: str, problem: str) -> HooksError:
        return HooksError(self._located(place, problem))

    def _warn(self, place: str, problem: str) -> None:
        if self.warn:
            self.warn(self._located(place, problem))

    def _located(self, place: str, problem: str) -> str:
        return f"{self.source}, at {place or 'the top level'}: {problem}"
