"""JSON from outside that orjson would round or refuse: long integers, and lone surrogates."""

import json
from typing import Any

_MAX_DEPTH = 1024  # as orjson's


def load_json(text: str | bytes, **options: Any) -> Any:
    """`json.loads`, whose only limit on depth is the stack: too deep to print or to send on."""
    try:
        value = json.loads(text, **options)
        if len(text) <= 2 * _MAX_DEPTH or _is_shallow(value):
            return value
    except RecursionError:
        pass
    raise ValueError(f"it is nested over {_MAX_DEPTH:,} levels deep")


def _is_shallow(value: object) -> bool:
    level: list[Any] = [[value]]
    for _ in range(_MAX_DEPTH + 1):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return True
    return False
