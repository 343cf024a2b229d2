"""What a scripted model does with one request. Join the parts of a reply with `+`."""

import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial

import attrs
import trio

from ..protocol.items import Phase
from ..protocol.usage import Usage
from .wire import Json, Wire

Wait = Callable[[], Awaitable[object]]
Piece = bytes | Wait
Part = Callable[[Wire], Iterable[Piece]]


class Dropped(Exception):
    """The script closes the connection here."""


@attrs.frozen
class Reply:
    parts: tuple[Part, ...] = ()
    status: int = 200
    headers: Mapping[str, str] = attrs.field(factory=dict)
    _cut: tuple[int, Reply] | None = None

    def __add__(self, other: Reply) -> Reply:
        status, headers = max(self.status, other.status), {**self.headers, **other.headers}
        return Reply(self.parts + other.parts, status, headers, self._cut or other._cut)

    def cut_at(self, byte: int, then: Reply | None = None) -> Reply:
        """This reply, with the connection dropped after that many bytes, or with `then` there."""
        return attrs.evolve(self, cut=(byte, then or drops()))

    @property
    def size(self) -> int:
        """The body's length in bytes, as the first response of a model named "scripted"."""
        pieces = self.pieces(Wire(1, "scripted"))
        return sum(len(piece) for piece in pieces if isinstance(piece, bytes))

    def pieces(self, wire: Wire) -> Iterator[Piece]:
        """The body's bytes, and the waits between them."""
        if self._cut is None:
            yield from self._whole(wire)
            return
        room, instead = self._cut
        for piece in self._whole(wire):
            if isinstance(piece, bytes) and (room := room - len(piece)) < 0:
                yield piece[:room]
                yield from instead._inside(wire)
                return
            yield piece

    def _whole(self, wire: Wire) -> Iterator[Piece]:
        if self.status == 200:
            yield wire.created()
        yield from self._inside(wire)
        if self.status == 200:
            yield wire.completed()

    def _inside(self, wire: Wire) -> Iterator[Piece]:
        for part in self.parts:
            yield from part(wire)


def says(*deltas: str | Reply, phase: Phase | None = None, every: float = 0) -> Reply:
    """A message, one delta every `every` seconds. A wait or a drop may stand between deltas."""

    def part(wire: Wire) -> Iterator[Piece]:
        item: Json = {"type": "message", "id": wire.new_id("msg"), "role": "assistant"}
        item |= {"phase": phase} if phase else {}
        place = {"item_id": item["id"], "content_index": 0}
        empty = {"type": "output_text", "text": "", "annotations": []}
        whole = empty | {"text": _text(deltas)}
        yield wire.added(item | {"content": []})
        yield wire.item_event("content_part.added", part=empty, **place)
        yield from _stream(wire, "output_text.delta", place | {"logprobs": []}, deltas, every)
        yield wire.item_event("output_text.done", text=whole["text"], logprobs=[], **place)
        yield wire.item_event("content_part.done", part=whole, **place)
        yield wire.done(item | {"content": [whole]})

    return Reply((part,))


def thinks(*deltas: str | Reply, encrypted: str | None = "sealed", every: float = 0) -> Reply:
    """A reasoning item, with the deltas as its summary."""

    def part(wire: Wire) -> Iterator[Piece]:
        item: Json = {"type": "reasoning", "id": wire.new_id("rs"), "summary": []}
        place = {"item_id": item["id"], "summary_index": 0}
        yield wire.added(item)
        yield from _stream(wire, "reasoning_summary_text.delta", place, deltas, every)
        summary = [{"type": "summary_text", "text": _text(deltas)}]
        yield wire.done(item | {"summary": summary, "encrypted_content": encrypted})

    return Reply((part,))


def calls(name: str, /, **arguments: object) -> Reply:
    """A call to a function tool."""
    return calls_raw(name, json.dumps(arguments, ensure_ascii=False))


def calls_raw(
    name: str, arguments: str, *, call_id: str | None = None, freeform: bool = False
) -> Reply:
    """A call exactly as given, however wrong its name, arguments or id."""
    kind, field, events = (
        ("custom_tool_call", "input", "custom_tool_call_input")
        if freeform
        else ("function_call", "arguments", "function_call_arguments")
    )

    def part(wire: Wire) -> Iterator[Piece]:
        item: Json = {"type": kind, "id": wire.new_id("fc"), "name": name, field: ""}
        item["call_id"] = wire.new_id("call") if call_id is None else call_id
        yield wire.added(item)
        yield wire.item_event(f"{events}.delta", item_id=item["id"], delta=arguments)
        yield wire.item_event(f"{events}.done", item_id=item["id"], **{field: arguments})
        yield wire.done(item | {field: arguments})

    return Reply((part,))


def compacts(encrypted: str = "sealed") -> Reply:
    """The item with which a server answers a request to compact."""
    return Reply(
        (lambda wire: [wire.done({"type": "compaction", "encrypted_content": encrypted})],)
    )


def uses(**counts: int) -> Reply:
    """The tokens that the response reports, as fields of `Usage`. The default is 10 and 5."""
    return _setting("usage", Usage(**counts))


def goes_on() -> Reply:
    """Report `end_turn: false`, which asks for another request."""
    return _setting("end_turn", False)


def has_headers(headers: Mapping[str, str]) -> Reply:
    return Reply(headers={name.lower(): value for name, value in headers.items()})


def sends(event: Json | bytes) -> Reply:
    """Any event, or any bytes."""
    return _piece(event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode())


def fails(status: int, message: str = "Scripted failure", *, code: str | None = None) -> Reply:
    """An HTTP error in place of a stream."""
    body = json.dumps({"error": {"message": message, "code": code}}).encode()
    return attrs.evolve(_piece(body), status=status)


def waits(wait: Wait) -> Reply:
    """Send nothing until `await wait()` returns, as with `waits(event.wait)`."""
    return _piece(wait)


def pauses(seconds: float) -> Reply:
    return waits(partial(trio.sleep, seconds))


def stalls() -> Reply:
    """Keep the connection open, and never send another byte."""
    return waits(trio.sleep_forever)


def drops() -> Reply:
    """Close the connection."""
    return waits(drop)


async def drop() -> None:
    await trio.lowlevel.checkpoint()
    raise Dropped


def _piece(piece: Piece) -> Reply:
    return Reply((lambda _: (piece,),))


def _setting(name: str, value: object) -> Reply:
    def part(wire: Wire) -> tuple[()]:
        setattr(wire, name, value)
        return ()

    return Reply((part,))


def _text(deltas: Iterable[str | Reply]) -> str:
    return "".join(delta for delta in deltas if isinstance(delta, str))


def _stream(
    wire: Wire, kind: str, place: Json, deltas: Iterable[str | Reply], every: float
) -> Iterator[Piece]:
    for delta in deltas:
        if isinstance(delta, Reply):
            yield from delta._inside(wire)
            continue
        if every:
            yield partial(trio.sleep, every)
        yield wire.item_event(kind, delta=delta, **place)
