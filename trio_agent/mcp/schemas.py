"""Repairs a tool's input schema for the strictest model servers."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any
from urllib.parse import unquote

from ..protocol.text import well_formed
from . import limits
from .errors import UnusableTool

Json = dict[str, Any]

_TYPES = {
    **{
        name: name for name in ("array", "boolean", "integer", "null", "number", "object", "string")
    },
    "bool": "boolean",
    "dict": "object",
    "float": "number",
    "int": "integer",
    "list": "array",
    "str": "string",
}
# Older drafts gave some of these other types.
_VALUE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "title"), (str,)),
    **dict.fromkeys(("enum", "examples", "required"), (list,)),
    **dict.fromkeys(("exclusiveMaximum", "exclusiveMinimum"), (int, float)),
}
_ONE_SCHEMA = ("additionalProperties", "contains", "else", "if", "items", "not", "then")
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMA_TABLES = ("$defs", "definitions", "patternProperties", "properties")
_NOT_AT_THE_ROOT = ("$ref", "allOf", "anyOf", "oneOf", "const", "enum", "not")
_MOST_ROOT_PARTS = 200


def repair(schema: object) -> Json:
    """The schema as one plain object, with the same meaning as far as that form allows.

    Raises:
        UnusableTool: It is beyond repair.
    """
    references: list[object] = []
    root = _repaired(_encodable({} if schema is None else schema, count(1)), references)
    flat = _Flattener(root).flatten(root)
    for reference in references:
        _resolve(reference, flat)
    return flat


def _encodable(value: object, numbers: Iterator[int], depth: int = 0) -> object:
    """Without what would fail the encoding of every request: lone surrogates, huge integers."""
    if depth > limits.SCHEMA_DEPTH:
        raise UnusableTool(f"its schema is over {limits.SCHEMA_DEPTH} levels deep")
    if next(numbers) > limits.SCHEMA_CHARS:  # before the seconds that its repair would take
        raise UnusableTool(f"its schema has over {limits.SCHEMA_CHARS:,} values")
    match value:
        case dict():
            return {
                well_formed(key): _encodable(child, numbers, depth + 1)
                for key, child in value.items()
            }
        case list():
            return [_encodable(child, numbers, depth + 1) for child in value]
        case str():
            return well_formed(value)
        case int() if not -(2**63) <= value < 2**64:
            return float(str(value))
    return value


def _repaired(schema: object, references: list[object]) -> Json:
    if isinstance(schema, bool):
        return {} if schema else {"not": {}}
    if not isinstance(schema, dict):
        raise UnusableTool(f"its schema has a {type(schema).__name__} where a schema belongs")
    node = _with_valid_keywords(schema)
    for key, value in node.items():
        if key == "$ref":
            references.append(value)
        elif key in _ONE_SCHEMA and (key, value) != ("additionalProperties", False):
            node[key] = _repaired(value, references)
        elif key in _SCHEMA_LISTS and isinstance(value, list) and value:
            node[key] = [_repaired(child, references) for child in value]
        elif key in _SCHEMA_TABLES and isinstance(value, dict):
            node[key] = {name: _repaired(child, references) for name, child in value.items()}
        elif key in _SCHEMA_LISTS or key in _SCHEMA_TABLES:
            raise UnusableTool(f"its schema has a malformed {key}")
    return node


def _with_valid_keywords(schema: Json) -> Json:
    node = {key: value for key, value in schema.items() if _is_usable(key, value)}
    if isinstance(node.get("items"), list):  # a tuple, before draft 2020-12
        node["prefixItems"] = node.pop("items")
    if node.get("properties") == []:  # how PHP and Lua write an empty table
        node["properties"] = {}
    if "required" in node:
        names = (name for name in node["required"] if isinstance(name, str))
        node["required"] = list(dict.fromkeys(names))
    types = _types(node)
    if types:
        node["type"] = types if len(types) > 1 else types[0]
    else:
        node.pop("type", None)
    if "array" in types:
        node.setdefault("items", {})
    if "object" in types:
        node.setdefault("properties", {})
    return node


def _is_usable(keyword: str, value: object) -> bool:
    if keyword in _VALUE_TYPES:
        return type(value) in _VALUE_TYPES[keyword]
    return keyword != "$schema" and (value is not None or keyword in ("const", "default"))


def _types(node: Json) -> list[str]:
    """The types that `node` allows; none stands for all."""
    stated = node.get("type", [])
    names = [str(name).lower() for name in (stated if isinstance(stated, list) else [stated])]
    if "any" in names:
        return []
    if unknown := [name for name in names if name not in _TYPES]:
        raise UnusableTool(f"its schema has the unknown type {unknown[0][:40]!r}")
    return list(dict.fromkeys(_TYPES[name] for name in names))


def _resolve(reference: object, root: Json) -> Json:
    start, *steps = str(reference).split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        if isinstance(target, list):
            target = {str(index): child for index, child in enumerate(target)}
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        target = target.get(key) if isinstance(target, dict) else None
    if not isinstance(target, dict):
        raise UnusableTool(f"its schema refers to {str(reference)[:100]!r}, which is not in it")
    return target


class _Flattener:
    """Merges the parts and alternatives of an object, which may not stand at a schema's root."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._parts_seen = 0

    def flatten(self, node: Json, followed: tuple[object, ...] = ()) -> Json:
        self._parts_seen += 1
        if self._parts_seen > _MOST_ROOT_PARTS:
            raise UnusableTool(f"its schema's root is made of over {_MOST_ROOT_PARTS} parts")
        if not _allows_object(node):
            raise UnusableTool("its arguments are not an object")
        flat = {key: value for key, value in node.items() if key not in _NOT_AT_THE_ROOT}
        flat |= {"type": "object", "properties": node.get("properties", {})}
        for part in self._parts(node, followed):
            flat = _both(flat, part)
        if len(json.dumps(flat)) > limits.SCHEMA_CHARS:
            raise UnusableTool(f"its schema has over {limits.SCHEMA_CHARS:,} characters")
        return flat

    def _parts(self, node: Json, followed: tuple[object, ...]) -> Iterator[Json]:
        for part in node.get("allOf", ()):
            yield self.flatten(part, followed)
        if (reference := node.get("$ref", "#")) not in ("#", *followed):
            target = _repaired(_resolve(reference, self._root), [])
            yield self.flatten(target, (*followed, reference))
        for key in ("anyOf", "oneOf"):
            if key in node:
                forms = [form for form in node[key] if _allows_object(form)] or node[key]
                yield _any_of([self.flatten(form, followed) for form in forms])


def _both(first: Json, second: Json) -> Json:
    both = first | {"properties": second["properties"] | first["properties"]}
    both.pop("additionalProperties", None)
    if required := [*first.get("required", ()), *second.get("required", ())]:
        both["required"] = list(dict.fromkeys(required))
    if "description" in second:
        both["description"] = f"{first.get('description', '')} {second['description']}".strip()
    return both


def _allows_object(node: Json) -> bool:
    return "object" in (_types(node) or ["object"])


def _any_of(forms: list[Json]) -> Json:
    """One object for all of `forms`. Which arguments go together is left to its description."""
    choices: dict[str, list[Json]] = {}
    for form in forms:
        for name, schema in form["properties"].items():
            if schema not in choices.setdefault(name, []):
                choices[name].append(schema)
    first, *others = (form.get("required", []) for form in forms)
    return {
        "properties": {
            name: {"anyOf": schemas} if len(schemas) > 1 else schemas[0]
            for name, schemas in choices.items()
        },
        "required": [name for name in first if all(name in other for other in others)],
        "description": f"The arguments must match one of: {json.dumps(forms)}",
    }
