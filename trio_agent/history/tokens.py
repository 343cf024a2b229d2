"""Rough token counts, for what the server has not counted yet."""

from ..protocol.items import (
    Compaction,
    Item,
    Reasoning,
    ShellCommand,
    ToolCall,
    ToolOutput,
    UserMessage,
)
from ..protocol.text import CHARS_PER_TOKEN

TOKENS_PER_ITEM = 5
TOKENS_PER_IMAGE = 1500


def estimate(item: Item) -> int:
    match item:
        case ToolCall():
            text = item.name + item.arguments
        case Reasoning():
            text = "".join(item.content) or item.encrypted_content or ""
        case Compaction():
            text = item.encrypted_content
        case ShellCommand():
            text = item.command + item.output
        case _:
            text = item.text
    size = len(text) if text.isascii() else len(text.encode())  # other scripts cost more
    images = len(item.images) if isinstance(item, UserMessage | ToolOutput) else 0
    return TOKENS_PER_ITEM + size // CHARS_PER_TOKEN + images * TOKENS_PER_IMAGE
