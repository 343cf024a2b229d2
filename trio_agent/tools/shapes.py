"""A type annotation as a JSON Schema, and as a strict check of what the model sends."""

import dataclasses
import datetime
import enum
import inspect
import json
import math
import typing
from collections import abc
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin
from uuid import UUID

import attrs

from ..protocol.text import shorten

Json = dict[str, Any]


class Mismatch(ValueError):
    """A value does not have its shape. The message is meant for the model."""


@attrs.frozen
class Shape:
    schema: Json
    parse: Callable[[Any, str], Any]
    """Takes a JSON value and its place for messages. Returns the Python value."""


_MAX_DEPTH = 100  # a generic alias can contain itself with ever new arguments
_KEY_MARKERS = (typing.Required, typing.NotRequired, typing.ReadOnly)
_SCALARS: dict[object, tuple[str, str]] = {
    str: ("string", "a string"),
    int: ("integer", "an integer"),
    bool: ("boolean", "true or false"),
    type(None): ("null", "null"),
}
_FROM_TEXT: dict[object, tuple[Json, Callable[[str], object]]] = {
    Path: ({}, Path),
    UUID: ({"format": "uuid"}, UUID),
    datetime.date: ({"format": "date"}, datetime.date.fromisoformat),
    datetime.datetime: ({"format": "date-time"}, datetime.datetime.fromisoformat),
}
_COLLECTIONS: dict[object, Callable[[list[Any]], object]] = {
    list: list,
    abc.Sequence: list,
    abc.Iterable: list,
    set: set,
    frozenset: frozenset,
    tuple: tuple,
}


def shape_of(kind: Any, within: tuple[object, ...] = ()) -> Shape:
    """Raises `TypeError` for an annotation that JSON cannot express."""
    kind = type(None) if kind is None else kind
    origin, args = get_origin(kind) or kind, get_args(kind)
    if kind in within or len(within) > _MAX_DEPTH:
        raise TypeError(f"{kind} contains itself")
    if origin is Annotated:
        shape = shape_of(args[0], within)
        notes = " ".join(note for note in args[1:] if isinstance(note, str))
        return Shape({**shape.schema, "description": notes}, shape.parse) if notes else shape
    if origin in _KEY_MARKERS:
        return shape_of(args[0], within)
    if isinstance(kind, typing.NewType):
        return shape_of(kind.__supertype__, within)
    if isinstance(origin, typing.TypeAliasType):
        return shape_of(_aliased(origin, args), (*within, kind))
    if origin in (Any, object):
        return Shape({}, lambda value, _: value)
    if origin is float:
        return Shape({"type": "number"}, _parse_float)
    if origin in _SCALARS:
        name, wanted = _SCALARS[origin]
        return Shape({"type": name}, lambda value, place: _exactly(kind, wanted, value, place))
    if origin in _FROM_TEXT:
        return _from_text(*_FROM_TEXT[origin])
    if origin is Literal:
        return _choice(args)
    if isinstance(origin, enum.EnumType):
        return _choice(tuple(origin))
    if origin is typing.Union:
        return _union([shape_of(arg, within) for arg in args])
    if origin is tuple and args and args[-1] is not ...:
        return _fixed_tuple([shape_of(arg, within) for arg in args])
    if origin in _COLLECTIONS:
        return _collection(shape_of(args[0] if args else Any, within), _COLLECTIONS[origin])
    if origin in (dict, abc.Mapping) and (not args or args[0] is str):
        return _mapping(shape_of(args[1] if args else Any, within))
    if typing.is_typeddict(kind) or dataclasses.is_dataclass(kind) or attrs.has(kind):
        return _record(kind, (*within, kind))
    raise TypeError(f"{kind} has no JSON form")


def object_shape(
    fields: Mapping[str, Shape], required: abc.Collection[str], build: Callable[..., object] = dict
) -> Shape:
    def parse(value: Any, place: str) -> object:
        _exactly(dict, "an object", value, place)
        prefix = f"{place}." if place else ""
        problems = [f"{prefix}{name} is missing" for name in required if name not in value]
        parsed = {}
        for name, member in value.items():
            try:
                if name not in fields:
                    known = ", ".join(fields) or "none"
                    raise Mismatch(f"{prefix}{shorten(name, 80)} is not known (known: {known})")
                parsed[name] = fields[name].parse(member, prefix + name)
            except Mismatch as problem:
                problems.append(str(problem))
        if problems:
            raise Mismatch("; ".join(problems[:10]))
        try:
            return build(**parsed)
        except (TypeError, ValueError) as error:  # the class's own validation
            raise Mismatch(f"{place} is not valid: {error}") from error

    schema = {
        "type": "object",
        "properties": {name: shape.schema for name, shape in fields.items()},
        "required": list(required),
        "additionalProperties": False,
    }
    return Shape(schema, parse)


def _aliased(alias: typing.TypeAliasType, args: tuple[object, ...]) -> Any:
    """What a `type` statement stands for, with its parameters filled in."""
    given = {each: each.__default__ for each in alias.__type_params__ if each.has_default()}
    given.update(zip(alias.__type_params__, args, strict=False))
    value = alias.__value__
    if isinstance(value, typing.TypeVar):
        return given.get(value, value)
    unfilled = getattr(value, "__parameters__", ()) if given else ()
    return value[*(given.get(each, each) for each in unfilled)] if unfilled else value


def _markers(hint: object) -> set[object]:
    """Such as `NotRequired`, in whichever order they wrap a key's type."""
    origin = get_origin(hint)
    return {origin, *_markers(get_args(hint)[0])} if origin in (*_KEY_MARKERS, Annotated) else set()


def _mismatch(wanted: str, value: object, place: str) -> Mismatch:
    shown = json.dumps(value, default=str)
    shown = shown if len(shown) <= 80 else f"{shown[:80]}…"
    return Mismatch(f"{place or 'the arguments'} must be {wanted}, not {shown}")


def _exactly(kind: type, wanted: str, value: Any, place: str) -> Any:
    if type(value) is not kind:  # `isinstance` would take true for an integer
        raise _mismatch(wanted, value, place)
    return value


def _parse_float(value: Any, place: str) -> float:
    exact_integer = type(value) is int and abs(value) <= 2**53  # JSON writes 2.0 as 2
    if not (exact_integer or (type(value) is float and math.isfinite(value))):
        raise _mismatch("a number that a float can hold", value, place)
    return float(value)


def _from_text(schema: Json, convert: Callable[[str], object]) -> Shape:
    def parse(value: Any, place: str) -> object:
        text = _exactly(str, "a string", value, place)
        try:
            return convert(text)
        except ValueError:
            raise _mismatch(f"a {schema['format']}", value, place) from None

    return Shape({"type": "string", **schema}, parse)


def _choice(options: tuple[object, ...]) -> Shape:
    values = [option.value if isinstance(option, enum.Enum) else option for option in options]
    schemas = [shape_of(kind).schema for kind in set(map(type, values))]

    def parse(value: Any, place: str) -> object:
        for option, allowed in zip(options, values, strict=True):
            if type(value) is type(allowed) and value == allowed:
                return option
        raise _mismatch(f"one of {json.dumps(values)}", value, place)

    return Shape({**(schemas[0] if len(schemas) == 1 else {}), "enum": values}, parse)


def _union(options: list[Shape]) -> Shape:
    # In `float | int`, an integer must stay one.
    narrowest_first = sorted(options, key=lambda option: option.parse is _parse_float)

    def parse(value: Any, place: str) -> object:
        problems = []
        for option in narrowest_first:
            try:
                return option.parse(value, place)
            except Mismatch as problem:
                problems.append(str(problem))
        raise Mismatch(", or ".join(problems))

    return Shape({"anyOf": [option.schema for option in options]}, parse)


def _collection(member: Shape, build: Callable[[list[Any]], object]) -> Shape:
    def parse(value: Any, place: str) -> object:
        members = _exactly(list, "an array", value, place)
        return build([member.parse(each, f"{place}[{n}]") for n, each in enumerate(members)])

    return Shape({"type": "array", "items": member.schema}, parse)


def _fixed_tuple(members: list[Shape]) -> Shape:
    size = len(members)

    def parse(value: Any, place: str) -> object:
        if type(value) is not list or len(value) != size:
            raise _mismatch(f"an array of {size}", value, place)
        return tuple(members[n].parse(each, f"{place}[{n}]") for n, each in enumerate(value))

    schemas = [member.schema for member in members]
    # `items` too, since servers refuse an array without it.
    schema = {"prefixItems": schemas, "items": {}, "minItems": size, "maxItems": size}
    return Shape({"type": "array", **schema}, parse)


def _mapping(member: Shape) -> Shape:
    def parse(value: Any, place: str) -> object:
        members = _exactly(dict, "an object", value, place)
        return {key: member.parse(each, f"{place}.{key}") for key, each in members.items()}

    return Shape({"type": "object", "additionalProperties": member.schema}, parse)


def _record(kind: Any, within: tuple[object, ...]) -> Shape:
    hints = typing.get_type_hints(kind, include_extras=True)
    if typing.is_typeddict(kind):
        # `__required_keys__` overlooks these markers where annotations are strings.
        optional = {name for name, hint in hints.items() if typing.NotRequired in _markers(hint)}
        marked = {name for name, hint in hints.items() if typing.Required in _markers(hint)}
        required = [name for name in hints if name in (kind.__required_keys__ | marked) - optional]
    else:
        parameters = inspect.signature(kind).parameters
        required = [name for name, each in parameters.items() if each.default is each.empty]
        hints = {name: hints.get(name, hints.get(f"_{name}", Any)) for name in parameters}
    fields = {name: shape_of(hint, within) for name, hint in hints.items()}
    return object_shape(fields, required, kind)


fixed_shape_of = cache(shape_of)
"""For our own annotations. A user's may be unhashable, or be made anew for each session."""
