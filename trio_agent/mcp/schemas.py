"""Repairs a tool's input schema for the strictest model servers."""

import json
from typing import Any
from urllib.parse import unquote

from . import limits
from .errors import UnusableTool

Json = dict[str, Any]

_TYPES = {
    **{
        name: name for name in ("array", "boolean", "integer", "null", "number", "object", "string")
    },
    "bool": "boolean", "dict": "object", "float": "number", "int": "integer",
    "list": "array", "str": "string",
}
_ONE_SCHEMA = ("additionalProperties", "contains", "else", "if", "items", "not", "then")
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMA_TABLES = ("$defs", "definitions", "patternProperties", "properties")
_NOT_AT_THE_ROOT = ("$ref", "allOf", "anyOf", "oneOf", "const", "enum", "not")


def repair(schema: object) -> Json:
    """The schema as one plain object. It accepts whatever the original does.

    Raises:
        UnusableTool: There is no such schema.
    """
    references: list[object] = []
    root = _repaired({} if schema is None else schema, references, 0)
    _check_size(root)
    flat = _flattened(root, root, set())
    _check_size(flat)
    for reference in references:
        _resolve(reference, flat)
    return flat


def _check_size(schema: Json) -> None:
    if len(json.dumps(schema)) > limits.SCHEMA_CHARS:
        raise UnusableTool(f"its schema has over {limits.SCHEMA_CHARS:,} characters")


def _repaired(schema: object, references: list[object], depth: int) -> Json:
    def inner(child: object) -> Json:
        return _repaired(child, references, depth + 1)

    if depth > limits.SCHEMA_DEPTH:
        raise UnusableTool(f"its schema is over {limits.SCHEMA_DEPTH} levels deep")
    if isinstance(schema, bool):
        return {} if schema else {"not": {}}
    if not isinstance(schema, dict):
        raise UnusableTool(f"its schema has a {type(schema).__name__} where a schema belongs")
    node = _with_valid_keywords(schema)
    for key, value in node.items():
        if key == "$ref":
            references.append(value)
        elif key in _ONE_SCHEMA and (key, value) != ("additionalProperties", False):
            node[key] = inner(value)
        elif key in _SCHEMA_LISTS and isinstance(value, list) and value:
            node[key] = [inner(child) for child in value]
        elif key in _SCHEMA_TABLES and isinstance(value, dict):
            node[key] = {name: inner(child) for name, child in value.items()}
        elif key in _SCHEMA_LISTS or key in _SCHEMA_TABLES:
            raise UnusableTool(f"its schema has a malformed {key}")
    return node


def _with_valid_keywords(schema: Json) -> Json:
    node = {
        key: value
        for key, value in schema.items()
        if value is not None or key in ("const", "default")
    }
    node.pop("$schema", None)
    if isinstance(node.get("items"), list):  # a tuple, before draft 2020-12
        node["prefixItems"] = node.pop("items")
    if node.get("properties") == []:  # how PHP and Lua write an empty table
        node["properties"] = {}
    required = node.pop("required", None)
    if isinstance(required, list):
        node["required"] = list(dict.fromkeys(name for name in required if isinstance(name, str)))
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


def _flattened(node: Json, root: Json, followed: set[str]) -> Json:
    """Merge the parts and alternatives of an object, which may not stand at a schema's root."""
    if not _allows_object(node):
        raise UnusableTool("its arguments are not an object")
    flat = {key: value for key, value in node.items() if key not in _NOT_AT_THE_ROOT}
    flat |= {"type": "object", "properties": dict(node.get("properties", {}))}
    parts = [_flattened(part, root, followed) for part in node.get("allOf", ())]
    if "$ref" in node and (reference := str(node["$ref"])) not in followed:
        if len(followed) >= limits.SCHEMA_DEPTH:
            raise UnusableTool(f"its schema is made of over {limits.SCHEMA_DEPTH} references")
        followed.add(reference)
        parts.append(_flattened(_repaired(_resolve(reference, root), [], 0), root, followed))
    for key in ("anyOf", "oneOf"):
        if forms := [form for form in node.get(key, ()) if _allows_object(form)]:
            parts.append(_any_of([_flattened(form, root, followed) for form in forms]))
    for part in parts:
        flat["properties"] = part["properties"] | flat["properties"]
        if required := [*flat.get("required", ()), *part.get("required", ())]:
            flat["required"] = list(dict.fromkeys(required))
        if "description" in part:
            flat["description"] = f"{flat.get('description', '')} {part['description']}".strip()
    if parts:
        flat.pop("additionalProperties", None)
    return flat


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
