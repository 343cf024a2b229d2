"""What a tool returns, as text for the model."""

import dataclasses
import enum
import json
from collections.abc import Collection, Iterator, Mapping
from itertools import islice

import attrs
import trio

from nurseries import StopToken

from .base import ToolError, ToolResult

KEPT_OUTPUT_CHARS = 2**20
"""How much of one result is kept in history. The model sees less."""
KEPT_AT_AN_INTERRUPT = 2**16
MAX_LAZY_ITEMS = 100_000
PIECES_PER_SLICE = 2000


def listed(value: object) -> object:
    """Run an iterator, such as that of `Path.glob`. Any other value comes back as it is."""
    if not isinstance(value, Iterator):
        return value
    items = list(islice(value, MAX_LAZY_ITEMS + 1))
    if len(items) > MAX_LAZY_ITEMS:
        raise ToolError(f"The tool gave more than {MAX_LAZY_ITEMS:,} items.")
    return items


async def as_result(value: object, token: StopToken) -> ToolResult:
    """Never raises `Cancelled`, since the tool has done its work."""
    if isinstance(value, ToolResult):
        return value
    if value is None or isinstance(value, str):
        return ToolResult(str.__str__(value or ""))  # the plain value of a subclass
    value = listed(value)
    pieces, size = [], 0
    try:
        for number, piece in enumerate(_ENCODER.iterencode(value), 1):
            pieces.append(piece)
            size += len(piece)
            if number % PIECES_PER_SLICE == 0:
                if size > (KEPT_AT_AN_INTERRUPT if token.requested else KEPT_OUTPUT_CHARS):
                    pieces.append("\n[… the rest of the result is left out …]")
                    break
                await trio.lowlevel.cancel_shielded_checkpoint()
    except RuntimeError, TypeError, ValueError:  # this must not read as the tool's failure
        return ToolResult(repr(value))
    return ToolResult("".join(pieces))


def _plain(value: object) -> object:
    if attrs.has(kind := type(value)):
        return {field.name: getattr(value, field.name) for field in attrs.fields(kind)}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterator):
        return listed(value)
    # A table, such as a data frame, would give only its column names.
    is_plain = type(value).__module__ in ("builtins", "collections")
    if is_plain and isinstance(value, Collection) and not isinstance(value, bytes | bytearray):
        return listed(iter(value))
    return str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_plain)
