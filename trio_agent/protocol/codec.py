"""Events, items and records as JSON values, each tagged with its `type`."""

from base64 import b64encode
from collections.abc import Callable
from typing import Any, get_args

import attrs
import cattrs
from cattrs.errors import CattrsError
from cattrs.gen import make_dict_unstructure_fn

from .errors import AgentError, explain
from .events import AgentEvent, Event
from .records import Record

Json = dict[str, Any]

_RECORD_TYPES: dict[str, type[Record]] = {kind.type: kind for kind in get_args(Record)}
_MISSHAPEN = (AttributeError, CattrsError, KeyError, RecursionError, TypeError)

converter = cattrs.Converter(detailed_validation=False)
attrs.resolve_types(AgentEvent, localns={"Event": Event})


@converter.register_unstructure_hook_factory(lambda kind: attrs.has(kind) and hasattr(kind, "type"))
def _tagged(kind: Any) -> Callable[[object], Json]:
    fields = make_dict_unstructure_fn(kind, converter)
    return lambda value: {"type": kind.type, **fields(value)}


@converter.register_unstructure_hook
def _error_to_json(error: AgentError) -> Json:
    return {"code": error.code, "message": error.message}


@converter.register_unstructure_hook
def _audio_to_json(data: bytes) -> str:
    return b64encode(data).decode()


@converter.register_structure_hook
def _error_from_json(data: Json, _: type) -> AgentError:
    return AgentError.by_code.get(data["code"], AgentError)(data["message"])


@converter.register_structure_hook
def _integer_from_json(data: Any, kind: type) -> int:
    """One that is larger could be read, but never written again."""
    if kind is bool:
        return bool(data)
    if not -(2**63) <= (number := int(data)) < 2**63:
        raise ValueError(f"the number {data} is too large")
    return number


def to_json(value: Event | Record) -> Json:
    """An event or a record as plain dicts, lists, strings and numbers."""
    data: Json = converter.unstructure(value)
    return data


def record_from_json(data: Json) -> Record:
    """The reverse of `to_json`. Raises `ValueError` on other data."""
    try:
        return converter.structure(data, _RECORD_TYPES[data["type"]])
    except _MISSHAPEN as error:
        raise ValueError(explain(error)) from error
