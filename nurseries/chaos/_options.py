"""The options that `sweep` and `fuzz` share."""

from collections.abc import Collection
from typing import Literal, TypedDict

import attrs
from attrs.validators import gt, in_, instance_of

from ._leaks import LeakKind, known_kinds


class Options(TypedDict, total=False):
    """Keywords of `sweep` and `fuzz`, for typing a function that passes them on."""

    seed: int
    clock: Literal["virtual", "real"]
    max_steps: int
    timeout: float
    block_limit: float
    allow_leaks: Collection[LeakKind]


@attrs.frozen(kw_only=True)
class Settings:
    seed: int = attrs.field(default=0, validator=instance_of(int))
    clock: str = attrs.field(default="virtual", validator=in_(("virtual", "real")))
    max_steps: int = attrs.field(default=100_000, validator=gt(0))
    timeout: float = attrs.field(default=10.0, validator=gt(0))
    block_limit: float = attrs.field(default=0.1, validator=gt(0))
    allow_leaks: frozenset[str] = attrs.field(default=frozenset(), converter=known_kinds)
