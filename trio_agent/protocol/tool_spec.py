"""How a tool is advertised to a model."""

import re
from collections.abc import Mapping
from typing import Any

import attrs

from .text import well_formed


@attrs.frozen(kw_only=True)
class ToolSpec:
    name: str = attrs.field()
    description: str = attrs.field(converter=well_formed)
    parameters: Mapping[str, Any]
    """A JSON Schema for the object of arguments."""
    grammar: str | None = None
    """A Lark grammar. A model that can do so then sends plain text in place of the object."""

    @name.validator
    def _check_name(self, _: object, name: str) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise ValueError(
                f"{name!r} cannot name a tool: use 1 to 64 ASCII letters, digits, _ or -."
            )
