"""Ranks tools by how well their words match a query."""

import math
import re
from collections.abc import Sequence

from ..protocol.tool_spec import ToolSpec

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_NAME_WEIGHT = 3
_SEARCHED_CHARS = 500  # a description says first what the tool is for


def _words(text: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in _WORD.findall(text[:_SEARCHED_CHARS])}


def weighted_words(spec: ToolSpec) -> dict[str, int]:
    arguments = " ".join(spec.parameters.get("properties", ()))
    described = dict.fromkeys(_words(spec.description) | _words(arguments), 1)
    return described | dict.fromkeys(_words(spec.name), _NAME_WEIGHT)


def rank(query: str, index: Sequence[tuple[str, dict[str, int]]]) -> list[str]:
    """The names in `index` that match, best first. A rare word counts more than a common one."""
    scores = {name: math.inf for name, _ in index if name in query.split()}
    for word in sorted(_words(query)):
        matches = [(name, words[word]) for name, words in index if word in words]
        for name, weight in matches:
            scores[name] = scores.get(name, 0) + weight * math.log(1 + len(index) / len(matches))
    return sorted(scores, key=lambda name: (-scores[name], name))
