"""The metrics. Those that begin with gen_ai follow the GenAI conventions."""

from collections.abc import Sequence

from opentelemetry.metrics import Histogram, Meter

_SECONDS = [0.01 * 2**n for n in range(14)]
_SHORT_SECONDS = [0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.11, 0.2, 0.5]
_COUNTS = [4**n for n in range(14)]


class Instruments:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, bounds: Sequence[float]) -> Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=bounds)

        self.tokens = histogram("gen_ai.client.token.usage", "{token}", _COUNTS)
        self.operation = histogram("gen_ai.client.operation.duration", "s", _SECONDS)
        self.first_chunk = histogram("gen_ai.client.operation.time_to_first_chunk", "s", _SECONDS)
        self.turn = histogram("trio_agent.turn.duration", "s", _SECONDS)
        self.tool_calls = histogram("trio_agent.turn.tool_calls", "{call}", _COUNTS)
        self.abort = histogram("trio_agent.abort.duration", "s", _SHORT_SECONDS)
