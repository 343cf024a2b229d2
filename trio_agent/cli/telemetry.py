"""The export of spans and metrics that `[otel]` asks for."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from .. import Extension
from .config import ConfigError, Otel


@asynccontextmanager
async def open_telemetry(
    otel: Otel, *, joins_the_caller: bool = False
) -> AsyncIterator[list[Extension]]:
    """The extensions to open sessions with: none, and nothing loaded, unless a collector is set.

    With `joins_the_caller`, what the block submits belongs to the trace in `TRACEPARENT`.
    """
    if not otel.collectors:
        yield []
        return
    try:
        from opentelemetry import context
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        from ..telemetry.export import Collector, open_exported_telemetry
    except ModuleNotFoundError as error:
        raise ConfigError("For [otel], install trio-agent with its `otel` extra.") from error
    to = {key: Collector(each.endpoint, each.headers) for key, each in otel.collectors.items()}
    async with AsyncExitStack() as stack:
        if joins_the_caller:
            headers = {
                key: os.environ.get(key.upper(), "") for key in ("traceparent", "tracestate")
            }
            caller = TraceContextTextMapPropagator().extract(headers)
            stack.callback(context.detach, context.attach(caller))
        opening = open_exported_telemetry(
            traces=to.get("trace_exporter"),
            metrics=to.get("metrics_exporter"),
            environment=otel.environment,
            record_text=otel.log_user_prompt,
        )
        yield [await stack.enter_async_context(opening)]
