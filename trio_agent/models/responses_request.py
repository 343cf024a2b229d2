"""A prompt as the body of a Responses request."""

from collections.abc import Sequence
from typing import assert_never

import orjson

from ..protocol.items import (
    AgentMessage,
    Compaction,
    Item,
    Mail,
    Notice,
    Reasoning,
    ShellCommand,
    ToolCall,
    ToolOutput,
    UserMessage,
)
from ..protocol.text import well_formed
from ..protocol.tool_spec import ToolSpec
from .base import Prompt
from .encoding import Json, as_object, given, output_format, takes_freeform_tools, user_text
from .origins import unlabelled
from .snapshot import Cursor

_COMPACT_OPTIONS = ("model", "instructions")


class RequestEncoder:
    """Encodes each item once, for as long as each prompt extends the one before it."""

    def __init__(self, *, chat_response_format: bool = False) -> None:
        self._chat_response_format = chat_response_format
        self._cursor = Cursor()
        self._encoded = bytearray()
        self.plain_models: set[str | None] = set()
        """The models that must not be asked for encrypted reasoning."""

    def sibling(self) -> RequestEncoder:
        """One that can work at the same time as this one, and learns what this one does."""
        sibling = RequestEncoder(chat_response_format=self._chat_response_format)
        sibling.plain_models = self.plain_models
        return sibling

    async def encode(self, prompt: Prompt, *, for_compact_endpoint: bool = False) -> bytes:
        if not for_compact_endpoint:
            return await self.whole(self.options(prompt), {"stream": True}, prompt)
        options = options_to_wire(prompt)
        kept = {key: options[key] for key in _COMPACT_OPTIONS if key in options}
        return await self.whole(orjson.dumps(kept), {}, prompt)

    def options(self, prompt: Prompt) -> bytes:
        """What HTTP and the WebSocket both send beside the input, as a JSON object."""
        options = options_to_wire(prompt)
        if prompt.settings.model not in self.plain_models:
            options["include"] = ["reasoning.encrypted_content"]
        if self._chat_response_format and prompt.output_schema is not None:
            form = output_format(prompt)
            options["response_format"] = {"type": "json_schema", "json_schema": form}
        return orjson.dumps(options, default=dict)

    async def whole(self, options: bytes, fields: Json, prompt: Prompt) -> bytes:
        if not self._cursor.is_in(prompt.items):
            self._cursor, self._encoded = Cursor(), bytearray()
        cursor, encoded = self._cursor, self._encoded

        def take(items: Sequence[Item]) -> None:
            encoded.extend(b"," * bool(encoded) + _encode(items))

        await cursor.advance(prompt.items, take)
        trigger = b',{"type":"compaction_trigger"}' if prompt.compaction_trigger else b""
        return _body(options, fields, encoded, trigger)

    def increment(self, options: bytes, fields: Json, items: Sequence[Item]) -> bytes:
        return _body(options, fields, _encode(items))


def _encode(items: Sequence[Item]) -> bytes:
    return orjson.dumps([item_to_wire(item) for item in items])[1:-1]


def _body(options: bytes, fields: Json, *items: bytes | bytearray) -> bytes:
    more = b"," + orjson.dumps(fields)[1:-1] if fields else b""
    return b"".join((options[:-1], more, b',"input":[', *items, b"]}"))


def options_to_wire(prompt: Prompt) -> Json:
    settings = prompt.settings
    body: Json = {
        "model": settings.model,
        "store": False,
        "prompt_cache_key": prompt.thread_id,
    }
    if settings.instructions:
        body["instructions"] = well_formed(settings.instructions)
    if prompt.tools:
        body["tool_choice"] = "auto"
        body["parallel_tool_calls"] = settings.parallel_tool_calls is not False
        freeform = takes_freeform_tools(settings.model)
        body["tools"] = [_tool_to_wire(tool, freeform) for tool in prompt.tools]
    if reasoning := given(effort=settings.reasoning_effort, summary=settings.reasoning_summary):
        body["reasoning"] = reasoning
    if prompt.output_schema is not None:
        body["text"] = {"format": {"type": "json_schema", **output_format(prompt)}}
    return body


def _tool_to_wire(tool: ToolSpec, freeform: bool) -> Json:
    named = {"name": tool.name, "description": tool.description}
    if freeform and tool.grammar is not None:
        grammar = {"type": "grammar", "syntax": "lark", "definition": tool.grammar}
        return {"type": "custom", **named, "format": grammar}
    # Strict mode allows no optional argument.
    return {"type": "function", **named, "parameters": tool.parameters, "strict": False}


def item_to_wire(item: Item) -> Json:
    """Item ids are left out: with `store: false`, the server would look them up and fail."""
    match item:
        case UserMessage():
            return {"type": "message", "role": "user", "content": _with_images(item)}
        case Notice() | Mail() | ShellCommand():
            return _message("user", "input_text", user_text(item))
        case Compaction():
            return {"type": "compaction", "encrypted_content": unlabelled(item.encrypted_content)}
        case AgentMessage():
            return _message("assistant", "output_text", item.text) | given(phase=item.phase)
        case Reasoning():
            return {
                "type": "reasoning",
                "summary": [{"type": "summary_text", "text": text} for text in item.summary],
                **given(
                    content=[{"type": "reasoning_text", "text": text} for text in item.content],
                    encrypted_content=unlabelled(item.encrypted_content),
                ),
            }
        case ToolCall():
            call = {"call_id": item.id, "name": item.name}
            if item.freeform:
                return {"type": "custom_tool_call", **call, "input": item.arguments}
            return {"type": "function_call", **call, "arguments": as_object(item.arguments)}
        case ToolOutput():
            kind = "custom_tool_call_output" if item.freeform else "function_call_output"
            output = _with_images(item) if item.images else item.text
            return {"type": kind, "call_id": item.call_id, "output": output}
        case _:
            assert_never(item)


def _with_images(item: UserMessage | ToolOutput) -> list[Json]:
    # The API's schema lets only a function's output go without it.
    detail = {} if isinstance(item, ToolOutput) and not item.freeform else {"detail": "auto"}
    images = ({"type": "input_image", "image_url": image.url, **detail} for image in item.images)
    return [{"type": "input_text", "text": item.text}, *images]


def _message(role: str, part_type: str, text: str) -> Json:
    return {"type": "message", "role": role, "content": [{"type": part_type, "text": text}]}
