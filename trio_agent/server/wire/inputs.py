"""What a client gives a thread: input, items, tools and review targets."""

import re

from ... import (
    AgentMessage,
    BaseBranch,
    ClientTool,
    Commit,
    CustomReview,
    InterAgentCommunication,
    Notice,
    ToolSpec,
    UncommittedChanges,
)
from ...protocol.items import new_id
from ...protocol.review import ReviewTarget
from ..rpc import INVALID_PARAMS, Json, RpcError, optional, required

MAX_INPUT_CHARS = 2**20


def text_and_images(params: Json, cwd: str) -> tuple[str, list[str]]:
    """The images are URLs or absolute paths."""
    texts, images = [], []
    for part in required(params, "input", list[Json]):
        match required(part, "type"):
            case "text":
                texts.append(required(part, "text"))
            case "skill" | "mention" as kind:
                mark = "$" if kind == "skill" else "@"
                texts.append(f"[{mark}{required(part, 'name')}]({required(part, 'path')})")
            case "image":
                if not (url := required(part, "url")).startswith(("data:", "http://", "https://")):
                    raise RpcError("An image's url must start with data:, http:// or https://.")
                images.append(url)
            case "localImage":
                path = required(part, "path")
                images.append(path if path.startswith("/") else f"{cwd}/{path}")
            case other:
                raise RpcError(f"trio-agent takes no input of the type {other!r}.")
    text = "\n".join(texts)
    if len(text) > MAX_INPUT_CHARS:
        message = f"The input has {len(text):,} characters, over the limit of {MAX_INPUT_CHARS:,}."
        raise RpcError(message, INVALID_PARAMS)
    return text if text.strip() or not images else "[Image]", images


def external_message(params: Json) -> InterAgentCommunication | None:
    """A `toolOutput` is mail, which never counts as the user's word."""
    if (given := optional(params, "toolOutput", Json)) is None:
        return None
    if params.get("input") or params.get("outputSchema"):
        raise RpcError("A toolOutput comes alone, with no input and no outputSchema.")
    author = ".".join(filter(None, (optional(given, "namespace"), required(given, "name"))))
    author = re.sub(r"[^\w.:@-]", "_", author)  # with a slash it could pose as an agent
    return InterAgentCommunication(_text_of(given, "output"), author=author, trigger_turn=True)


def _text_of(fields: Json, name: str) -> str:
    content = required(fields, name, str | list[Json])
    if isinstance(content, str):
        return content
    return "\n".join(required(part, "text") for part in content)


def injected_items(params: Json) -> list[AgentMessage | Notice]:
    """None becomes a `UserMessage`, which the Guardian would take for the user's own word."""
    items: list[AgentMessage | Notice] = []
    for item in required(params, "items", list[Json]):
        if optional(item, "type") not in (None, "message"):
            raise RpcError(f"Only messages can be injected, not a {item['type']}.")
        content = _text_of(item, "content")
        if required(item, "role") == "assistant":
            items.append(AgentMessage(id=new_id("msg"), text=content))
        else:
            items.append(Notice(kind="injected", text=content))
    if not 0 < sum(len(item.text) for item in items) <= MAX_INPUT_CHARS:
        raise RpcError(f"The items must hold from 1 to {MAX_INPUT_CHARS:,} characters.")
    return items


def client_tools(params: Json) -> list[ClientTool]:
    tools = []
    for spec in optional(params, "dynamicTools", list[Json]) or ():
        if optional(spec, "type") not in (None, "function"):
            raise RpcError("trio-agent has no namespaces of tools. Give each tool by itself.")
        name, description = required(spec, "name"), required(spec, "description")
        schema = required(spec, "inputSchema", Json)
        tools.append(ClientTool(ToolSpec(name=name, description=description, parameters=schema)))
    return tools


def review_target(params: Json) -> tuple[ReviewTarget, str]:
    """The target, and a few words for it."""
    target = required(params, "target", Json)
    match required(target, "type"):
        case "uncommittedChanges":
            return UncommittedChanges(), "current changes"
        case "baseBranch":
            return BaseBranch(branch := required(target, "branch")), f"changes against '{branch}'"
        case "commit":
            return Commit(sha := required(target, "sha")), f"commit {sha[:7]}"
        case "custom":
            return CustomReview(words := required(target, "instructions")), words
        case other:
            raise RpcError(f"{other!r} is not a kind of review target.")
