"""The tools of one request: it advertises them, and runs the calls that come back."""

import dataclasses
import enum
import json
import logging
from collections.abc import Iterable, Mapping, Set
from contextlib import nullcontext

import attrs

from ..protocol.errors import explain
from ..protocol.items import ToolCall
from ..protocol.text import shorten
from .base import Tool, ToolContext, ToolError, ToolResult

logger = logging.getLogger("trio_agent")

KEPT_OUTPUT_CHARS = 2**20
"""How much of one result is kept in history. The model sees less."""


class ToolRouter:
    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            if not hasattr(tool, "spec"):
                raise TypeError(f"{tool!r} is not a tool. Decorate a function with @tool.")
            if self._tools.setdefault(tool.spec.name, tool) is not tool:
                raise ValueError(f"Two tools are named {tool.spec.name}.")
        self.specs = tuple(tool.spec for tool in self._tools.values())

    def is_parallel(self, name: str) -> bool:
        return name not in self._tools or self._tools[name].parallel

    async def run(self, call: ToolCall, context: ToolContext) -> ToolResult | None:
        """The call's result, or None if an interrupt cancelled it. A failure is a result."""
        tool = self._tools.get(call.name)
        if tool is None:
            known = f"Use one of: {', '.join(self._tools)}." if self._tools else "There are none."
            return ToolResult(f"There is no tool {shorten(call.name, 100)!r}. {known}", "failed")
        result = None
        try:
            with nullcontext() if tool.graceful else context.token.move_on_at_stop():
                result = _as_result(await tool.call(call.arguments, context))
        except ToolError as error:
            result = ToolResult(str(error), "failed")
        except (Exception, SystemExit) as error:  # a tool built on argparse must not end the host
            logger.info("The tool %s raised", call.name, exc_info=True)
            result = ToolResult(f"The tool failed with {explain(error)}", "failed")
        return result and attrs.evolve(result, text=shorten(result.text, KEPT_OUTPUT_CHARS))


def _as_result(value: object) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    if value is None or isinstance(value, str):
        return ToolResult(str.__str__(value or ""))  # the plain value of a subclass
    try:
        return ToolResult(json.dumps(value, ensure_ascii=False, default=_plain))
    except (TypeError, ValueError):  # the tool did its work, so this must not read as a failure
        return ToolResult(repr(value))


def _plain(value: object) -> object:
    if attrs.has(kind := type(value)):
        return {field.name: getattr(value, field.name) for field in attrs.fields(kind)}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Set) else str(value)
