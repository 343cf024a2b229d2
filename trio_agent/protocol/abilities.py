"""Whether a store or a connection has an optional part of its interface."""

from collections.abc import Callable
from typing import TypeIs, cast, get_protocol_members


def offers[P](thing: object, protocol: Callable[..., P]) -> TypeIs[P]:
    """Unlike `isinstance`, this sees through a wrapper that forwards with `__getattr__`."""
    return all(hasattr(thing, name) for name in get_protocol_members(cast(type, protocol)))
