"""The strict scripted server that every library talks to."""

import time
from collections.abc import Iterator
from functools import partial

import trio

from trio_agent.testing import Reply, ScriptedModel, calls, fails, has_headers, says, serve, waits
from trio_agent.testing.replies import Piece
from trio_agent.testing.wire import Json

from .child import Link
from .cues import RETRY_SECONDS, Cue
from .trail import TICK_SECONDS, Trail

STALL_TICKS = 400


async def serve_cues(link: Link) -> None:
    """Send the base URL, then serve until the link closes."""
    model = _CuedModel()
    async with serve(model) as server:
        model.request_heads = server.request_heads
        link.send(server.base_url)
        await link.receive()


class _CuedModel(ScriptedModel):
    """Keeps no request, and notes the history that a "recall" brings, even if it is refused."""

    def __init__(self) -> None:
        super().__init__(then=_reply)
        self.request_heads: list[dict[str, str]] = []

    def respond(self, body: bytes) -> tuple[Reply, Iterator[Piece]]:
        response = super().respond(body)
        items = self.requests.pop()["input"]
        self.request_heads.clear()
        cue, _ = _find_cue(items)
        if cue.action == "recall":
            messages = [(item["role"], _text(item["content"])) for item in items if "role" in item]
            Trail(cue.trail).note_messages(messages)
        return response


def _reply(request: Json) -> Reply:
    items = request["input"]
    cue, place = _find_cue(items)
    outputs = [_text(item["output"]) for item in items[place:] if "output" in item]
    if place < cue.earlier_items:
        return fails(400, f"The history has {place} items, not {cue.earlier_items}.")
    if cue.action in ("answer", "recall"):
        return _step_or_answer(cue, outputs)

    trail = Trail(cue.trail)
    # The server drops a reply when its client hangs up, so these ticks end with the connection.
    tick = waits(partial(_tick_later, trail))
    match cue.action:
        case "stall":
            return Reply().cut_at(0, then=Reply(tick.parts * STALL_TICKS))
        case "stream":
            return says(*(part for delta in cue.answer for part in (delta, tick)))
        case "refuse":
            trail.tick()
            return fails(429) + has_headers({"retry-after-ms": f"{RETRY_SECONDS * 1000:.0f}"})
        case "call" if outputs:
            trail.tick()
            return says(*cue.answer)
        case "call" if cue.tool == "exec_command":
            return calls(cue.tool, cmd=trail.command())
        case _:
            return calls(cue.tool, folder=cue.trail)


def _step_or_answer(cue: Cue, outputs: list[str]) -> Reply:
    if outputs != [f"step {number}" for number in range(len(outputs))]:
        return fails(400, f"The tool's outputs are wrong: {outputs}")
    if len(outputs) < cue.steps:
        return calls("echo", text=f"step {len(outputs)}")
    return says(*cue.answer)


async def _tick_later(trail: Trail) -> None:
    # A server that was held up may not yet know of a hang-up. After another sleep, it does.
    moment = time.monotonic()
    await trio.sleep(TICK_SECONDS)
    trail.tick(moment)


def _find_cue(items: list[Json]) -> tuple[Cue, int]:
    place = next(at for at in reversed(range(len(items))) if items[at].get("role") == "user")
    return Cue.parse(_text(items[place]["content"])), place


def _text(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
