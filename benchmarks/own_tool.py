"""The interrupt benchmark, pointed at a user's tool."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trio_agent import tool

from .cues import Cue
from .goals import AtMost
from .interrupts import Phase
from .run import Measure, Part
from .subjects.trio_agent import TOOLS
from .trail import Trail

_NAME = "own"


def own_tool_part(function: str, arguments: str, graceful: bool) -> Part:
    """`function` is "module:name", and `arguments` is the JSON that it is called with."""
    phase = Phase(
        function,
        Cue("call", tool=_NAME, argument=arguments),
        "some",
        times_the_work=True,
        prepare=functools.partial(_offer, function, graceful),
    )
    take = functools.partial(phase.take, roles=["ours"])
    return Part("tool", "Your tool", [Measure("tool", take, [AtMost(function, 0.11, "max")])])


def _offer(name: str, graceful: bool, trail: Trail) -> None:
    function = pkgutil.resolve_name(name)
    TOOLS[_NAME] = [tool(_watched(function, trail), name=_NAME, graceful=graceful)]


def _watched(function: Callable[..., Any], trail: Trail) -> Callable[..., Any]:
    @contextmanager
    def noted() -> Iterator[None]:
        trail.tick()
        try:
            yield
        finally:
            trail.note_end()

    @functools.wraps(function)
    async def watched(*args: object, **kwargs: object) -> object:
        with noted():
            return await function(*args, **kwargs)

    return watched if inspect.iscoroutinefunction(function) else noted()(function)
