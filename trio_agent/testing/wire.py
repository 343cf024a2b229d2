"""One response of the Responses API, written out as server-sent events."""

from typing import Any

import orjson

from ..protocol.usage import Usage

Json = dict[str, Any]


class Wire:
    """Numbers a response's events and items, and remembers them for its last event."""

    def __init__(self, number: int, model: str) -> None:
        self.usage = Usage(input_tokens=10, output_tokens=5)
        self.end_turn = True
        self._number = number
        self._model = model
        self._events = 0
        self._output: list[Json] = []

    def new_id(self, prefix: str) -> str:
        return f"{prefix}_{self._number}_{len(self._output)}"

    def event(self, kind: str, **fields: object) -> bytes:
        self._events += 1
        data = orjson.dumps({"type": kind, "sequence_number": self._events, **fields})
        return b"event: %b\ndata: %b\n\n" % (kind.encode(), data)

    def item_event(self, kind: str, **fields: object) -> bytes:
        return self.event(f"response.{kind}", output_index=len(self._output), **fields)

    def added(self, item: Json) -> bytes:
        return self.item_event("output_item.added", item=item | {"status": "in_progress"})

    def done(self, item: Json) -> bytes:
        item = item | {"status": "completed"}
        event = self.item_event("output_item.done", item=item)
        self._output.append(item)
        return event

    def created(self) -> bytes:
        return self.event("response.created", response=self._response("in_progress"))

    def completed(self) -> bytes:
        usage = self.usage
        counts = {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_input_tokens},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_output_tokens},
            "total_tokens": usage.total_tokens,
        }
        response = self._response("completed") | {"usage": counts, "end_turn": self.end_turn}
        return self.event("response.completed", response=response)

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self._number}",
            "object": "response",
            "created_at": 0,
            "model": self._model,
            "status": status,
            "output": self._output,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }
