"""Telemetry that goes to an OTLP collector, for a program with no set-up of its own."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import attrs
import trio
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from .extension import Telemetry

FLUSH_SECONDS = 2


@attrs.frozen
class Collector:
    url: str
    """In full, such as http://localhost:4318/v1/traces."""
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)


@asynccontextmanager
async def open_exported_telemetry(
    *,
    traces: Collector | None = None,
    metrics: Collector | None = None,
    environment: str | None = None,
    record_text: bool = False,
) -> AsyncIterator[Telemetry]:
    """Leaving sends what is left, and waits `FLUSH_SECONDS` for that at most."""
    where = {"deployment.environment.name": environment} if environment else {}
    resource = Resource.create({"service.name": "trio-agent", **where})
    tracers, readers = TracerProvider(resource=resource, shutdown_on_exit=False), []
    if traces is not None:
        spans = OTLPSpanExporter(traces.url, headers=dict(traces.headers), timeout=FLUSH_SECONDS)
        tracers.add_span_processor(BatchSpanProcessor(spans))
    if metrics is not None:
        sums = OTLPMetricExporter(metrics.url, headers=dict(metrics.headers), timeout=FLUSH_SECONDS)
        readers.append(PeriodicExportingMetricReader(sums))
    meters = MeterProvider(readers, resource, shutdown_on_exit=False)

    def flush() -> None:
        tracers.shutdown()
        meters.shutdown()

    try:
        yield Telemetry(tracer_provider=tracers, meter_provider=meters, record_text=record_text)
    finally:
        with trio.move_on_after(FLUSH_SECONDS, shield=True):  # an interrupt's spans matter most
            await trio.to_thread.run_sync(flush, abandon_on_cancel=True)
