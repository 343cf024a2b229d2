"""From a request's bytes to a response's, with no parsing or encoding on the usual path."""

import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal

import attrs
import orjson
from wsproto.frame_protocol import FrameProtocol

from trio_agent.testing import Reply, request_problems
from trio_agent.testing.chat_wire import as_chunks
from trio_agent.testing.wire import Json, Wire

from ..cues import CLOSING, OPENING, Cue
from ..trail import Trail
from .replies import reply_to, spawned_by, step_result

Dialect = Literal["responses", "chat", "websocket"]

_PLACEHOLDER = 987_654_321_012
"""Stands for the response's number, in ids. A real one has as many digits."""
_numbers = itertools.count(10**11)


@attrs.frozen
class Refusal(Exception):
    status: int
    message: str


def find_cue(request: bytearray) -> tuple[Cue, int]:
    """The last one, and its place."""
    place = request.rfind(OPENING.encode())
    if place < 0:
        return Cue(), len(request)
    fields = request[place + len(OPENING) : request.index(CLOSING.encode(), place)]
    return _parse(fields.decode()), place


def respond(request: bytearray, cue: Cue, place: int, dialect: Dialect) -> Iterator[bytes]:
    """The response's writes, with a pause after each but the last. Raises `Refusal`."""
    turn = request[place:]
    outputs = turn.count(b'"tool_call_id"' if dialect == "chat" else b'_call_output"')
    if dialect == "responses" and (cue.strict or cue.action == "recall"):
        _validate(cue, orjson.loads(request)["input"])
    if outputs == cue.steps:  # once in each turn, so that it is in no step's cost
        _check_work(cue, 2 * request.count(b'"assistant"', 0, place), turn)
    if cue.trail and (cue.action == "refuse" or outputs > spawned_by(cue) + cue.steps):
        Trail(cue.trail).tick()
    if cue.action == "refuse":
        raise Refusal(429, "Come back later.")
    passes_the_trail_on = cue.action == "call" or cue.fan_out
    shape = cue if passes_the_trail_on else attrs.evolve(cue, trail="", strict=False)
    return _numbered(_writes(shape, outputs, dialect))


def empty_response() -> Iterator[bytes]:
    """For a WebSocket's prewarm."""
    return _numbered(_encode(Reply(), "websocket"))


_parse = lru_cache(maxsize=256)(Cue.parse)


def _validate(cue: Cue, items: list[Json]) -> None:
    if cue.action == "recall":
        said = [
            (item.get("role", "tool"), _text(item.get("content") or item.get("output") or ""))
            for item in items
        ]
        Trail(cue.trail).note_messages(said)
    if problems := request_problems({"input": items}):
        raise Refusal(400, " ".join(problems))


def _check_work(cue: Cue, earlier_items: int, turn: bytearray) -> None:
    if earlier_items < cue.earlier_items:
        raise Refusal(400, f"The history has {earlier_items} items, not {cue.earlier_items}.")
    if cue.tool != "apply_patch":  # whoever asks for a patch looks at the files
        for number in range(cue.steps):
            if step_result(number) not in turn:
                raise Refusal(400, f"Step {number} has the wrong output: {bytes(turn[:1500])!r}")


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _numbered(writes: tuple[bytes, ...]) -> Iterator[bytes]:
    placeholder, number = b"%d" % _PLACEHOLDER, b"%d" % next(_numbers)
    return (write.replace(placeholder, number) for write in writes)


@lru_cache(maxsize=256)
def _writes(cue: Cue, outputs: int, dialect: Dialect) -> tuple[bytes, ...]:
    return _encode(reply_to(cue, outputs), dialect)


def _encode(reply: Reply, dialect: Dialect) -> tuple[bytes, ...]:
    pieces = reply.pieces(Wire(_PLACEHOLDER, "scripted"))
    frame: Callable[[bytes], bytes] = as_message if dialect == "websocket" else _as_chunk
    writes = [bytearray()]
    for piece in as_chunks(pieces) if dialect == "chat" else pieces:
        if not isinstance(piece, bytes):
            writes.append(bytearray())
        elif piece:
            writes[-1] += frame(piece)
    if dialect != "websocket":
        writes[-1] += _as_chunk(b"")
    return tuple(map(bytes, writes))


def _as_chunk(event: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(event), event)


def as_message(event: bytes) -> bytes:
    data = event.partition(b"data: ")[2].strip().decode()
    return bytes(FrameProtocol(client=False, extensions=[]).send_data(data))
