"""The tools of one request: it advertises them, and runs the calls that come back."""

import logging
from collections.abc import Iterable
from contextlib import nullcontext

import attrs
import trio

from ..protocol.errors import explain
from ..protocol.exact_json import load_json
from ..protocol.items import ToolCall
from ..protocol.text import shorten
from .base import CallInterrupted, Tool, ToolContext, ToolError, ToolResult
from .results import KEPT_OUTPUT_CHARS, as_result

logger = logging.getLogger("trio_agent")

_NOT_THE_TOOLS = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)


class ToolRouter:
    def __init__(self, tools: Iterable[Tool] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            if not hasattr(tool, "spec"):
                raise TypeError(f"{tool!r} is not a tool. Decorate a function with @tool.")
            if self._tools.setdefault(tool.spec.name, tool) is not tool:
                raise ValueError(f"Two tools are named {tool.spec.name}.")
        self.specs = tuple(tool.spec for tool in self._tools.values())

    def is_parallel(self, call: ToolCall) -> bool:
        parallel = call.name not in self._tools or self._tools[call.name].parallel
        if not callable(parallel):
            return parallel
        try:
            return parallel(load_json(call.arguments))
        except Exception:  # bad arguments, most likely, and running alone is always safe
            return False

    async def run(self, call: ToolCall, context: ToolContext) -> ToolResult | None:
        """The call's result, or None if an interrupt cancelled it. A failure is a result."""
        tool = self._tools.get(call.name)
        if tool is None:
            known = f"Use one of: {', '.join(self._tools)}." if self._tools else "There are none."
            return ToolResult(f"There is no tool {shorten(call.name, 100)!r}. {known}", "failed")
        result = None
        try:
            with nullcontext() if tool.graceful else context.token.move_on_at_stop():
                result = await as_result(await tool.call(call.arguments, context), context.token)
        except CallInterrupted:
            pass
        except ToolError as error:
            result = ToolResult(str(error), "failed")
        except BaseException as error:  # noqa: ASYNC103 - not even `sys.exit` may end the host
            if BaseExceptionGroup("", [error]).subgroup(_NOT_THE_TOOLS):
                raise
            logger.info("The tool %s raised", call.name, exc_info=True)
            result = ToolResult(f"The tool failed with {explain(error)}", "failed")
        return result and attrs.evolve(result, text=shorten(result.text, KEPT_OUTPUT_CHARS))
