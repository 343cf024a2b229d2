"""The rules by which the strictest servers refuse a request."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ..models.encoding import is_object
from .wire import Json

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = tuple(f"{kind}_output" for kind in _CALLS)
_MAY_FOLLOW = {
    "start": ("user",),
    "user": ("assistant", "end"),
    "assistant": ("user", "tool"),
    "tool": ("tool", "assistant", "end"),
}


def request_problems(request: Json) -> list[str]:
    """Why a strict server would answer 400 to this request body. Empty if it would not."""
    if "messages" in request:
        return _chat_problems(request)
    items = request.get("input")
    if not items:
        return ["The input is empty."]
    items = [] if isinstance(items, str) else items
    names = [tool.get("name", "") for tool in request.get("tools") or ()]
    return [
        *(f"{name!r} is not a valid tool name." for name in names if not _NAME.fullmatch(name)),
        *(["Two tools have one name."] if len(set(names)) < len(names) else []),
        *_pairing_problems(items),
        *_reasoning_problems(items),
        *(problem for item in items for problem in _item_problems(item)),
    ]


def _chat_problems(request: Json) -> list[str]:
    """Those of the same thread as a Responses request, and those of its order."""
    messages = request["messages"]
    messages = messages[1:] if messages and messages[0].get("role") == "system" else messages
    roles = ["start", *(message.get("role") for message in messages), "end"]
    items = [item for message in messages for item in _as_items(message)]
    tools = [tool.get("function", {}) for tool in request.get("tools") or ()]
    return [
        *(
            f"Roles must alternate, and {after} follows {before}."
            for before, after in pairwise(roles)
            if after not in _MAY_FOLLOW.get(before, ())
        ),
        *request_problems({"input": items, "tools": tools}),
    ]


def _as_items(message: Json) -> Iterator[Json]:
    calls = message.get("tool_calls") or ()
    if message.get("role") == "tool":
        yield {"type": "function_call_output", "call_id": message.get("tool_call_id")}
    elif message.get("content") or not calls:
        yield message
    for call in calls:
        yield {**call.get("function", {}), "type": "function_call", "call_id": call.get("id", "")}


def _pairing_problems(items: Sequence[Json]) -> Iterator[str]:
    seen: set[str] = set()
    waiting: dict[str, str] = {}
    for item in items:
        kind, call_id = item.get("type"), item.get("call_id", "")
        if kind in _CALLS:
            if call_id in seen:
                yield f"Two calls have the id {call_id!r}."
            seen.add(call_id)
            waiting[call_id] = f"{kind}_output"
        elif kind in _OUTPUTS:
            if waiting.pop(call_id, None) != kind:
                yield f"The {kind} for {call_id!r} answers no open call of its kind."
        elif waiting and item.get("role") not in (None, "assistant"):
            break
    for call_id in waiting:
        yield f"No output follows the call {call_id!r}."


def _reasoning_problems(items: Sequence[Json]) -> Iterator[str]:
    for item, following in pairwise([*items, {}]):
        if item.get("type") != "reasoning":
            continue
        if not (item.get("encrypted_content") or item.get("content")):
            yield "A reasoning item has no content, and the server has not stored it."
        led_to = following.get("type") in ("reasoning", *_CALLS)
        if not (led_to or following.get("role") == "assistant"):
            yield "A reasoning item is not followed by what it led to."


def _item_problems(item: Json) -> Iterator[str]:
    kind = item.get("type", "message")
    if kind in _CALLS:
        if not 1 <= len(item.get("call_id", "")) <= 64:
            yield f"{item.get('call_id')!r} is not a valid call id."
        if not _NAME.fullmatch(item.get("name", "")):
            yield f"{item.get('name')!r} is not a valid name for a call."
        if kind == "function_call" and not is_object(item.get("arguments", "")):
            yield f"The arguments of {item.get('call_id')!r} are not a JSON object."
    elif kind == "message":
        content = item.get("content")
        if not (content if isinstance(content, str) else any(map(_is_filled, content or ()))):
            yield f"A message of the {item.get('role')} is empty."


def _is_filled(part: Json) -> bool:
    return part.get("text") != ""
