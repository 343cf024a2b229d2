"""OpenTelemetry spans and metrics. It needs the `otel` extra."""

try:
    from .extension import Telemetry
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "For OpenTelemetry, install trio-agent with its `otel` extra.", name=error.name
    ) from error

__all__ = ["Telemetry"]
