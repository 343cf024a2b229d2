"""Run tree-sitter-bash, which takes quadratic time on some input, within a limit."""

import time
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_PIPES = 500  # a long pipeline that ends in an error is slow after the last byte is read
_CHUNK = 512


def syntax_tree(source: bytes, deadline: float) -> Node | None:
    """None if it takes too long. The deadline is on the thread's CPU clock, which ignores load."""
    from tree_sitter import Parser

    def read(offset: int, _: object) -> bytes:
        return source[offset : offset + _CHUNK] if time.thread_time() < deadline else b""

    if source.count(b"|") > MAX_PIPES:
        return None
    parser = Parser(_bash())
    if len(source) > _CHUNK:
        # Only a parse from a callback can be cut short, but its nodes are slow to read.
        parser.parse(read)
    return parser.parse(source).root_node if time.thread_time() < deadline else None


@cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())
