"""The methods that a client can call."""

from . import catalog, lifecycle, reading, realtime, terminals, turns
from .base import Call, Method

METHODS: dict[str, Method] = {
    name: method
    for module in (catalog, lifecycle, reading, realtime, terminals, turns)
    for name, method in module.TABLE.items()
}

__all__ = ["METHODS", "Call", "Method"]
