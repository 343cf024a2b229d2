"""The fields of an MCP server's form, read from a schema that may be malformed."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import attrs

_BOUNDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "minItems": "at least {} of them",
    "maxItems": "at most {} of them",
}


@attrs.frozen
class Field:
    name: str
    _schema: Mapping[str, Any]
    _required: bool

    @property
    def title(self) -> str:
        return str(self._schema.get("title") or self.name)

    @property
    def hint(self) -> str:
        schema = self._schema
        notes = [schema.get("description"), "Required." if self._required else "Optional."]
        if "default" in schema:
            notes.append(f"Default: {schema['default']}.")
        if members := _options(schema.get("items")):
            notes.append(f"With commas between, any of: {', '.join(x for x, _ in members)}.")
        return " ".join(map(str, filter(None, notes)))

    @property
    def options(self) -> list[tuple[str, object]]:
        """Labels and values, if one is to be chosen. None is for no value."""
        is_boolean = self._schema.get("type") == "boolean"
        options: list[tuple[str, object]] = [("Yes", True), ("No", False)]
        options = options if is_boolean else _options(self._schema)
        return [*options, ("Leave it out", None)] if options and not self._required else options

    def parse(self, text: str) -> object:
        """Raises `ValueError`, with a message for the user."""
        if not text:
            if self._required and "default" not in self._schema:
                raise ValueError("This one needs an answer.")
            return self._schema.get("default")
        value = self._converted(text)
        size = len(value) if isinstance(value, str | list) else value
        for key, wording in _BOUNDS.items():
            bound = self._schema.get(key)
            if isinstance(bound, int | float) and (size < bound if "min" in key else size > bound):
                raise ValueError(f"Give {wording.format(bound)}.")
        return value

    def _converted(self, text: str) -> str | float | list[object]:
        kind = self._schema.get("type")
        if kind in ("integer", "number"):
            with suppress(ValueError):
                return int(text)
            with suppress(ValueError):
                if kind == "number" and math.isfinite(float(text)):
                    return float(text)
            raise ValueError(f"Give a {'whole ' * (kind == 'integer')}number.")
        if kind == "array":
            words = [word.strip() for word in text.split(",")]
            members = dict(_options(self._schema.get("items")))
            if unknown := [word for word in words if members and word not in members]:
                raise ValueError(f"{unknown[0]!r} is not among them.")
            return [members.get(word, word) for word in words]
        return text


def fields_in(schema: Mapping[str, Any]) -> list[Field]:
    properties, required = schema.get("properties"), _list(schema.get("required"))
    named = properties.items() if isinstance(properties, dict) else ()
    return [Field(name, each, name in required) for name, each in named if isinstance(each, dict)]


def _options(schema: object) -> list[tuple[str, object]]:
    if not isinstance(schema, Mapping):
        return []
    titled = (x for x in _list(schema.get("oneOf") or schema.get("anyOf")) if isinstance(x, dict))
    return [
        *((str(value), value) for value in _list(schema.get("enum"))),
        *((str(x.get("title", x["const"])), x["const"]) for x in titled if "const" in x),
    ]


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
