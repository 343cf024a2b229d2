"""A prompt as the body of a Responses request."""

import re
from typing import Any, assert_never

import orjson
import trio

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

Json = dict[str, Any]

ITEMS_PER_SLICE = 250
_COMPACT_OPTIONS = ("model", "instructions")
_TAKES_FREEFORM_TOOLS = re.compile(r"gpt-[5-9]")  # other servers refuse them


class RequestEncoder:
    """Encodes each item once, for as long as each prompt extends the one before it."""

    def __init__(self, *, chat_response_format: bool = False) -> None:
        self._chat_response_format = chat_response_format
        self._items: tuple[Item, ...] = ()
        self._encoded = bytearray()
        self.plain_models: set[str | None] = set()
        """The models that must not be asked for encrypted reasoning."""

    async def encode(self, prompt: Prompt, *, for_compact_endpoint: bool = False) -> bytes:
        """Checkpoints only between slices of a long backlog, such as a resumed thread."""
        if prompt.items[: len(self._items)] != self._items:
            self._items, self._encoded = (), bytearray()
        while fresh := prompt.items[len(self._items) : len(self._items) + ITEMS_PER_SLICE]:
            encoded = orjson.dumps([item_to_wire(item) for item in fresh])[1:-1]
            self._encoded += b"," + encoded if self._items else encoded
            self._items += fresh
            if len(fresh) == ITEMS_PER_SLICE:
                await trio.lowlevel.checkpoint()
        options = options_to_wire(prompt)
        if prompt.settings.model not in self.plain_models:
            options["include"] = ["reasoning.encrypted_content"]
        if self._chat_response_format and "text" in options:
            options["response_format"] = {
                "type": "json_schema",
                "json_schema": options["text"]["format"],
            }
        if for_compact_endpoint:
            options = {key: options[key] for key in _COMPACT_OPTIONS if key in options}
        head = orjson.dumps(options, default=dict)[:-1]
        trigger = b',{"type":"compaction_trigger"}' if prompt.compaction_trigger else b""
        return b"".join((head, b',"input":[', self._encoded, trigger, b"]}"))


def options_to_wire(prompt: Prompt) -> Json:
    settings = prompt.settings
    body: Json = {
        "model": settings.model,
        "stream": True,
        "store": False,
        "prompt_cache_key": prompt.thread_id,
    }
    if settings.instructions:
        body["instructions"] = well_formed(settings.instructions)
    if prompt.tools:
        body["tool_choice"] = "auto"
        body["parallel_tool_calls"] = settings.parallel_tool_calls is not False
        freeform = bool(_TAKES_FREEFORM_TOOLS.match(settings.model or ""))
        body["tools"] = [_tool_to_wire(tool, freeform) for tool in prompt.tools]
    if reasoning := _given(effort=settings.reasoning_effort, summary=settings.reasoning_summary):
        body["reasoning"] = reasoning
    if (schema := prompt.output_schema) is not None:
        form = {"type": "json_schema", "name": "output", "strict": prompt.strict_output}
        body["text"] = {"format": form | {"schema": schema}}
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
        case Notice():
            return _message("user", "input_text", item.text)
        case Mail():
            return _message("user", "input_text", item.for_the_model)
        case Compaction():
            return {"type": "compaction", "encrypted_content": item.encrypted_content}
        case AgentMessage():
            return _message("assistant", "output_text", item.text) | _given(phase=item.phase)
        case Reasoning():
            return {
                "type": "reasoning",
                "summary": [{"type": "summary_text", "text": text} for text in item.summary],
                **_given(
                    content=[{"type": "reasoning_text", "text": text} for text in item.content],
                    encrypted_content=item.encrypted_content,
                ),
            }
        case ToolCall():
            call = {"call_id": item.id, "name": item.name}
            if item.freeform:
                return {"type": "custom_tool_call", **call, "input": item.arguments}
            return {"type": "function_call", **call, "arguments": _as_object(item.arguments)}
        case ToolOutput():
            kind = "custom_tool_call_output" if item.freeform else "function_call_output"
            output = _with_images(item) if item.images else item.text
            return {"type": kind, "call_id": item.call_id, "output": output}
        case ShellCommand():
            ending = "Stopped early" if item.exit_code is None else f"Exit code: {item.exit_code}"
            text = (
                f"<user_shell_command>\n<command>\n{item.command}\n</command>\n"
                f"<result>\n{ending}\nOutput:\n{item.output}\n</result>\n</user_shell_command>"
            )
            return _message("user", "input_text", text)
        case _:
            assert_never(item)


def _with_images(item: UserMessage | ToolOutput) -> list[Json]:
    images = ({"type": "input_image", "image_url": image.url} for image in item.images)
    return [{"type": "input_text", "text": item.text}, *images]


def _message(role: str, part_type: str, text: str) -> Json:
    return {"type": "message", "role": role, "content": [{"type": part_type, "text": text}]}


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}


def _as_object(arguments: str) -> str:
    """Servers that render a chat template parse old arguments, and refuse broken ones for ever."""
    try:
        if isinstance(orjson.loads(arguments), dict):
            return arguments
    except orjson.JSONDecodeError:
        pass
    return orjson.dumps(_given(invalid_arguments=arguments.strip())).decode()
