"""What a server's tools are called, and how a user names a server."""

import hashlib
import re

_LONGEST = 64
_MENTION = re.compile(r"(?<![\w$@])(?:[$@]([\w-]+)|mcp__([\w-]+?)(?:__|(?![\w-])))")


def qualified_name(server: str, tool: str) -> str:
    """A name that a model's server accepts. It does not depend on which other tools exist."""
    name = f"mcp__{server}__{tool}"
    valid = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if valid == name and len(name) <= _LONGEST:
        return name
    suffix = "_" + hashlib.sha256(tool.encode(errors="surrogatepass")).hexdigest()[:8]
    return valid[: _LONGEST - len(suffix)] + suffix


def mentioned_servers(text: str) -> set[str]:
    """The names, in lower case, that stand in `text` as $name, @name or mcp__name."""
    return {(marked or prefixed).lower() for marked, prefixed in _MENTION.findall(text)}
