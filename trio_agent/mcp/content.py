"""What a server returns, as a result for the model."""

import base64
import json
from collections.abc import Iterable

from ..protocol.images import Image
from ..protocol.items import ToolStatus
from ..tools import ToolResult
from .schemas import Json


def call_result(reply: Json) -> ToolResult:
    parts = [_block(block) for block in reply["content"]]
    has_text = any(block["type"] == "text" for block in reply["content"])
    if "structuredContent" in reply and not has_text:  # a text block usually repeats it
        parts.append(json.dumps(reply["structuredContent"], ensure_ascii=False))
    return _joined(parts, "failed" if reply.get("isError") else "completed")


def resource_result(reply: Json) -> ToolResult:
    return _joined(map(_resource, reply["contents"]), "completed")


def _joined(parts: Iterable[str | Image], status: ToolStatus) -> ToolResult:
    lines: list[str] = []
    images: list[Image] = []
    for part in parts:
        if isinstance(part, Image):
            images.append(part)
        lines.append(part if isinstance(part, str) else f"[image {len(images)}]")
    return ToolResult("\n".join(lines), status, images=tuple(images))


def _block(block: Json) -> str | Image:
    match block["type"]:
        case "text":
            return str(block["text"])
        case "resource":
            return _resource(block["resource"])
        case "resource_link":
            return f"[resource {block['name']}: {block['uri']}]"
    return _binary(block["data"], block["mimeType"])


def _resource(resource: Json) -> str | Image:
    if "text" in resource:
        return f"[resource {resource['uri']}]\n{resource['text']}"
    return _binary(resource["blob"], resource.get("mimeType", "binary"))


def _binary(encoded: str, media_type: str) -> str | Image:
    if not media_type.startswith("image/"):
        return f"[{media_type} content is left out: only text and images can be shown]"
    try:
        return Image.from_bytes(base64.b64decode(encoded))
    except ValueError as error:
        return f"[an image is left out: {error}]"
