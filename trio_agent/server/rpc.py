"""JSON-RPC as Codex speaks it: one object a message, with no `jsonrpc` field."""

import json
import re
from typing import Any

import orjson

from ..protocol.bulk import TooBulky, TooDeep, check_bulk
from ..protocol.text import shorten, well_formed
from ..tools.shapes import Mismatch, fixed_shape_of

Json = dict[str, Any]
RequestId = str | int

MAX_MESSAGE_BYTES = 32 * 2**20

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
OVERLOADED = -32001

_LEADING_ID = re.compile(
    rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?'
    rb'"id"\s*:\s*(?:"([\w.:-]{1,200})"|(\d{1,18}))\s*,\s*"(method|result|error)"'
)


class RpcError(Exception):
    """Becomes the error reply to a request."""

    def __init__(self, message: str, code: int = INVALID_REQUEST, data: Json | None = None) -> None:
        super().__init__(message)
        self._code = code
        self._data = data

    def reply_to(self, request_id: RequestId | None) -> Json:
        error = {"code": self._code, "message": shorten(str(self), 4000)}
        return {"id": request_id, "error": error | {"data": self._data} if self._data else error}


def encode(message: Json) -> bytes:
    try:
        return orjson.dumps(message)
    except orjson.JSONEncodeError:  # a lone surrogate, as in an undecodable file name
        return _mended(message)


def decode(data: bytes) -> Json:
    if len(data) > MAX_MESSAGE_BYTES:
        raise RpcError(f"The message is over {MAX_MESSAGE_BYTES >> 20} MiB.", INVALID_PARAMS)
    try:
        check_bulk(data)
        message = _parse(data)
    except TooBulky as error:
        code = PARSE_ERROR if isinstance(error, TooDeep) else INVALID_PARAMS
        raise RpcError(f"The message {error}.", code) from error
    except ValueError as error:
        raise RpcError(f"The message is not JSON: {error}", PARSE_ERROR) from error
    if not isinstance(message, dict):
        raise RpcError("A message must be one JSON object.")
    if "id" in message and type(message["id"]) not in (str, int):
        raise RpcError("An id must be a string or an integer.")
    return message


def _parse(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:  # JavaScript sends half an emoji when it has cut a text
        return orjson.loads(_mended(json.loads(data.decode())))


def _mended(value: object) -> bytes:
    return well_formed(json.dumps(value, ensure_ascii=False, default=_unpacked)).encode()


def _unpacked(fragment: orjson.Fragment) -> object:
    return orjson.loads(orjson.dumps(fragment))


def leading_id(data: bytes, *, of_a_reply: bool = False) -> RequestId | None:
    """The id of a message that cannot be read, if it comes first. Someone is waiting on it."""
    if not (found := _LEADING_ID.match(data)) or of_a_reply == (found[3] == b"method"):
        return None
    return int(found[2]) if found[2] else found[1].decode()


class Assembler:
    """Joins a message's pieces. Of one that is too large it keeps just enough to tell."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0

    def add(self, piece: bytes) -> None:
        if self._size <= MAX_MESSAGE_BYTES:
            self._pieces.append(piece)
            self._size += len(piece)

    def take(self) -> bytes:
        message, self._pieces, self._size = b"".join(self._pieces), [], 0
        return message


def optional(fields: Json, name: str, kind: Any = str) -> Any:
    """A field, checked against a type annotation. Null stands for absent."""
    if (value := fields.get(name)) is None or type(value) is (dict if kind is Json else kind):
        return value
    try:
        return fixed_shape_of(kind).parse(value, name)
    except Mismatch as error:
        raise RpcError(f"Invalid request: {error}.") from error


def required(fields: Json, name: str, kind: Any = str) -> Any:
    if (value := optional(fields, name, kind)) is None:
        raise RpcError(f"Invalid request: missing field `{name}`.")
    return value


def refuse_others(fields: Json, known: frozenset[str] | set[str], owner: str) -> None:
    """What a client asks for is never dropped in silence. Null and false ask for nothing."""
    for name in fields.keys() - known:
        if fields[name] is not None and fields[name] is not False:
            raise RpcError(f"trio-agent does not support `{name}` in {owner}.")
