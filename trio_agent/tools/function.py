"""Typed Python functions as tools."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, overload

import trio

from ..protocol.exact_json import load_json
from ..protocol.requests import ToolApprovalRequest
from ..protocol.tool_spec import ToolSpec
from .base import Parallel, ToolContext, ToolError
from .results import listed
from .shapes import Mismatch, Shape, object_shape, shape_of


class FunctionTool[**P, R]:
    """What `tool` returns. It can still be called as the function that it wraps."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        graceful: bool = False,
        parallel: Parallel = True,
        needs_approval: bool = False,
    ) -> None:
        named = function.func if isinstance(function, functools.partial) else function
        name = name or getattr(named, "__name__", type(named).__name__)
        self._function: Callable[..., Any] = function
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._arguments, self._context_names = _read_signature(function, name)
        self.graceful = graceful
        self.parallel = parallel
        self._needs_approval = needs_approval
        self.spec = ToolSpec(
            name=name,
            description=description or inspect.getdoc(named) or "",
            parameters=self._arguments.schema,
        )

    def __repr__(self) -> str:
        return f"<tool {self.spec.name}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    async def call(self, arguments: str, context: ToolContext) -> object:
        values = self._parse(arguments) | dict.fromkeys(self._context_names, context)
        if self._needs_approval:
            await context.require_approval(
                ToolApprovalRequest(tool=self.spec.name, arguments=arguments)
            )
        bound = functools.partial(self._function, **values)
        result = bound() if self._is_async else await self._in_thread(bound, context)
        return await result if inspect.isawaitable(result) else result

    def _parse(self, arguments: str) -> dict[str, Any]:
        try:
            # Not orjson, which would round a long integer to a float.
            value = load_json(arguments.strip() or "{}", parse_constant=_refuse_constant)
            values: dict[str, Any] = self._arguments.parse(value, "")
        except Mismatch as error:
            raise ToolError(f"Invalid arguments for {self.spec.name}: {error}.") from error
        except (ValueError, RecursionError) as error:
            raise ToolError(f"The arguments for {self.spec.name} are not JSON: {error}.") from error
        return values

    async def _in_thread(self, function: Callable[[], object], context: ToolContext) -> object:
        running = False
        returned: list[object] = []

        def work() -> None:
            nonlocal running
            running = True
            try:
                trio.from_thread.check_cancelled()
                returned.append(listed(function()))
            finally:
                running = False

        try:
            # A limiter for each call, so that abandoned threads cannot starve later ones.
            await trio.to_thread.run_sync(
                work,
                abandon_on_cancel=True,
                limiter=trio.CapacityLimiter(1),
                thread_name=f"tool {self.spec.name}",
            )
        except trio.Cancelled:  # noqa: ASYNC103 - a result that came first wins, as in all of trio
            if running and not returned:
                context.warn(
                    f"The tool {self.spec.name} is still running in its thread, which cannot be "
                    "stopped. Its result will be dropped.",
                    "straggler",
                )
            if not returned:
                raise
        return returned[0]


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _read_signature(function: Callable[..., object], name: str) -> tuple[Shape, list[str]]:
    """The shape of the model's arguments, and the parameters that take the context."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"The tool {name} is a generator. Stream with ToolContext.write instead.")
    try:
        parameters = inspect.signature(function, eval_str=True).parameters
    except NameError as error:
        raise TypeError(f"An annotation of the tool {name} cannot be resolved: {error}") from error
    # The model must not override what the program has bound, such as a user id.
    bound = function.keywords if isinstance(function, functools.partial) else {}
    fields, required, context_names = {}, [], []
    for parameter in parameters.values():
        if parameter.name in bound:
            continue
        try:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError("it cannot be passed by name")
            if parameter.annotation is parameter.empty:
                hint = " (for a method, write tool(obj.method))" * (parameter.name == "self")
                raise TypeError(f"it has no type annotation{hint}")
            if parameter.annotation is ToolContext:
                context_names.append(parameter.name)
                continue
            fields[parameter.name] = shape_of(parameter.annotation)
        except (NameError, TypeError) as error:
            raise TypeError(
                f"The parameter {parameter.name} of the tool {name} cannot be used: {error}."
            ) from error
        if parameter.default is parameter.empty:
            required.append(parameter.name)
    return object_shape(fields, required), context_names


@overload
def tool[**P, R](
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    graceful: bool = False,
    parallel: Parallel = True,
    needs_approval: bool = False,
) -> FunctionTool[P, R]: ...


@overload
def tool[**P, R](
    *,
    name: str | None = None,
    description: str | None = None,
    graceful: bool = False,
    parallel: Parallel = True,
    needs_approval: bool = False,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...


def tool(function: Callable[..., object] | None = None, /, **options: Any) -> object:
    """Make a tool of a typed function, sync or async.

    The schema comes from the annotations, and the description from the docstring. A parameter
    annotated `ToolContext` is filled in by the runtime. A sync function runs in a thread.

    An interrupt cancels the call at once, and abandons a thread. With `graceful=True` the call
    has the grace period to see `context.token` and return. With `parallel=False` it never runs
    beside another call of its turn; a function of the arguments decides that for each call. With
    `needs_approval=True` each call waits for the approver.
    """
    if function is None:
        return functools.partial(FunctionTool, **options)
    return FunctionTool(function, **options)
