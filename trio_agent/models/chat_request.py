"""A prompt as the body of a Chat Completions request.

Many chat templates refuse a thread unless the user and the assistant take turns. So neighbours
on one side merge into one message, and a short message bridges what cannot merge.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import orjson

from ..protocol.items import (
    AgentMessage,
    Compaction,
    Item,
    Reasoning,
    ToolCall,
    ToolOutput,
    UserMessage,
)
from ..protocol.text import well_formed
from .base import Prompt
from .encoding import Json, as_function_call, as_object, given, output_format, user_text
from .origins import SUMMARY_MISSING
from .snapshot import Cursor

_AFTER_RESULTS = {"role": "assistant", "content": "I have the results."}
_GO_ON = b'{"role":"user","content":"Go on."},'


class ChatEncoder:
    """Encodes a message once, and again only if a later item merges into it."""

    def __init__(self, reasoning_field: str | None, extra_body: Mapping[str, Any]) -> None:
        self._reasoning_field = reasoning_field
        self._extra_body = extra_body
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._cursor = Cursor()
        self._encoded = bytearray()
        self._last_run: list[Item] = []
        self._last_run_at = 0
        self.lacks_a_summary = False

    def learn(self, reasoning_field: str | None) -> None:
        """A strict server refuses a field that it does not use itself."""
        if reasoning_field and self._reasoning_field is None:
            self._reasoning_field = reasoning_field
            self._start_afresh()

    async def encode(self, prompt: Prompt) -> bytes:
        if not self._cursor.is_in(prompt.items):
            self._start_afresh()
        await self._cursor.advance(prompt.items, self._take)
        options = _options(prompt) | dict(self._extra_body)
        head = orjson.dumps({k: v for k, v in options.items() if v is not None}, default=dict)
        parts: list[bytes | bytearray] = [head[:-1], b',"messages":[']
        if instructions := prompt.settings.instructions:
            parts += orjson.dumps({"role": "system", "content": well_formed(instructions)}), b","
        # A server would take the assistant's last message for the start of its answer.
        first, last = (_needs_a_user(prompt.items[:1]), _needs_a_user(prompt.items[-1:]))
        parts += _GO_ON * first, self._encoded, _GO_ON * last
        return b"".join(parts).removesuffix(b",") + b"]}"

    def _take(self, items: Sequence[Item]) -> None:
        self.lacks_a_summary |= any(isinstance(item, Compaction) for item in items)
        for by_the_model, run in groupby(items, _is_the_models):
            if self._last_run and _is_the_models(self._last_run[0]) == by_the_model:
                del self._encoded[self._last_run_at :]
            else:
                self._last_run, self._last_run_at = [], len(self._encoded)
            self._last_run += run
            if by_the_model:
                messages = [_assistant_message(self._last_run, self._reasoning_field)]
            else:
                messages = [*_other_messages(self._last_run)]
            self._encoded += orjson.dumps(messages)[1:-1] + b","


def _is_the_models(item: Item) -> bool:
    return isinstance(item, AgentMessage | Reasoning | ToolCall)


def _needs_a_user(edge: Sequence[Item]) -> bool:
    return any(map(_is_the_models, edge))


def _options(prompt: Prompt) -> Json:
    settings = prompt.settings
    body: Json = {
        "model": settings.model,
        "stream": True,
        "stream_options": {"include_usage": True},
        "reasoning_effort": settings.reasoning_effort,
    }
    if prompt.tools:
        body["parallel_tool_calls"] = settings.parallel_tool_calls is not False
        body["tools"] = [
            _function(name=tool.name, description=tool.description, parameters=tool.parameters)
            for tool in prompt.tools
        ]
    if prompt.output_schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": output_format(prompt)}
    return body


def _function(**fields: object) -> Json:
    return {"type": "function", "function": fields}


def _assistant_message(run: Sequence[Item], reasoning_field: str | None) -> Json:
    text = "\n\n".join(item.text for item in run if isinstance(item, AgentMessage))
    calls = [
        {"id": call.id, **_function(name=call.name, arguments=as_object(call.arguments))}
        for call in (as_function_call(item) for item in run if isinstance(item, ToolCall))
    ]
    thoughts = [part for item in run if isinstance(item, Reasoning) for part in item.content]
    reasoning = {reasoning_field: "\n\n".join(thoughts)} if reasoning_field else {}
    # Templates join the content to other text, so it is never null.
    return {"role": "assistant", "content": text, **given(tool_calls=calls, **reasoning)}


def _other_messages(run: Sequence[Item]) -> Iterator[Json]:
    """The tools' messages, then one of the user's, which also carries the tools' images."""
    parts: list[Json] = []
    for item in run:
        match item:
            case ToolOutput():
                yield {"role": "tool", "tool_call_id": item.call_id, "content": item.text}
                text = f"The call {item.call_id} gave this:" if item.images else ""
            case Compaction():
                text = SUMMARY_MISSING.text
            case _:
                assert not isinstance(item, AgentMessage | Reasoning | ToolCall)
                text = user_text(item)
        parts += [{"type": "text", "text": text}] if text else []
        if isinstance(item, UserMessage | ToolOutput):
            parts += ({"type": "image_url", "image_url": {"url": each.url}} for each in item.images)
    if not parts and isinstance(run[0], ToolOutput):
        return
    if isinstance(run[0], ToolOutput):
        yield _AFTER_RESULTS
    plain = all(part["type"] == "text" for part in parts)  # not every server takes a list
    yield {"role": "user", "content": "\n\n".join(p["text"] for p in parts) if plain else parts}
