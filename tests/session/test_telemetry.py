import http.server
import threading

import pytest
import trio
from agents_script import WAIT, spawns, tree_model
from helpers import open_in_memory, until
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from scenarios import ADD, careful

from trio_agent import RetryPolicy, SubAgents, TraceContext, UserInput
from trio_agent.telemetry import Telemetry
from trio_agent.telemetry.export import Collector, open_exported_telemetry
from trio_agent.testing import ScriptedModel, calls, disturb_turn, fails, says, uses

TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class Probe:
    def __init__(self, **options):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers = TracerProvider(shutdown_on_exit=False)
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.extensions = [
            Telemetry(tracer_provider=self.tracers, meter_provider=meters, **options)
        ]

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def family(self):
        names = {span.context.span_id: span.name for span in self.spans}
        return [(span.name, span.parent and names.get(span.parent.span_id)) for span in self.spans]

    def points(self, name):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(each.data.data_points for each in scope.metrics if each.name == name)


async def test_a_turn_is_traced_under_its_submissions_context():
    probe, retry = Probe(), RetryPolicy(first_delay=0.001)
    model = ScriptedModel(fails(503), ADD + uses(input_tokens=40), "3", retry=retry)
    async with open_in_memory(model, extensions=probe.extensions) as session:
        with session.subscribe() as events:
            await session.submit(
                UserInput("Go"), trace=TraceContext(f"00-{TRACE_ID}-{PARENT_ID}-01")
            )
            await until(events, "turn_complete")

    task = "invoke_agent /root"
    assert probe.family() == [
        ("submit UserInput", None),
        (task, "submit UserInput"),
        ("chat scripted", task),
        ("chat scripted", task),
        ("execute_tool add", task),
        ("chat scripted", task),
    ]
    submit, _, failed, retried, *_ = probe.spans
    assert {f"{span.context.trace_id:032x}" for span in probe.spans} == {TRACE_ID}
    assert f"{submit.parent.span_id:016x}" == PARENT_ID
    assert (failed.attributes["error.type"], failed.status.is_ok) == ("stream_failed", False)
    assert retried.attributes["gen_ai.usage.input_tokens"] == 40
    assert retried.attributes["gen_ai.conversation.id"] == session.id
    assert [point.sum for point in probe.points("trio_agent.turn.tool_calls")] == [1]


async def test_an_abort_has_a_span_in_the_trace_of_the_caller(autojump_clock):
    probe = Probe()
    async with open_in_memory(
        ScriptedModel(calls("nap", seconds=9)), extensions=probe.extensions
    ) as session:
        with (
            probe.tracers.get_tracer("app").start_as_current_span("request"),
            trio.move_on_after(1),
        ):
            await session.run("Go")

    assert probe.family()[1] == ("submit UserInput", "request")
    assert probe.family()[-1] == ("abort", "invoke_agent /root")
    assert probe.spans[2].attributes["trio_agent.outcome"] == "interrupted"
    assert [point.count for point in probe.points("trio_agent.abort.duration")] == [1]


async def test_a_sub_agents_turn_is_below_its_parents(autojump_clock):
    probe, model = Probe(), tree_model({"/root": [spawns("a"), WAIT]})
    async with open_in_memory(
        model, extensions=probe.extensions, sub_agents=SubAgents()
    ) as session:
        await session.run("Go")

    assert ("invoke_agent /root/a", "invoke_agent /root") in probe.family()


@pytest.mark.parametrize("record_text", [False, True])
async def test_text_is_recorded_only_on_request(record_text):
    probe = Probe(record_text=record_text)
    model = ScriptedModel(calls("add", a="SECRET1", b=2), says("SECRET2"), fails(400, "SECRET4"))
    async with open_in_memory(model, extensions=probe.extensions) as session:
        await session.run("SECRET3")
        await session.run("Again")

    exported = "".join(span.to_json() for span in probe.spans)
    assert [f"SECRET{n}" in exported for n in (1, 2, 3, 4)] == [record_text] * 3 + [False]


async def test_every_span_ends_wherever_the_turn_is_stopped(chaos, caplog):
    probe, faults = Probe(), ["interrupt", "replacement"]
    options = {"faults": faults, "tools": [careful], "extensions": probe.extensions}
    result = await disturb_turn(chaos, calls("careful"), **options)

    ended = {span.context.span_id for span in probe.spans}
    assert all(span.parent is None or span.parent.span_id in ended for span in probe.spans)
    tasks = [span for span in probe.spans if span.name.startswith("invoke_agent")]
    stopped = [span.context for span in tasks if "interrupted" in span.attributes.values()]
    assert [span.parent for span in probe.spans if span.name == "abort"] == stopped
    assert not result.warnings


async def test_spans_and_metrics_reach_a_collector():
    posted = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posted[self.path] = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            async with (
                open_exported_telemetry(
                    traces=Collector(f"{url}/traces"), metrics=Collector(f"{url}/metrics")
                ) as telemetry,
                open_in_memory(ScriptedModel("Hi"), extensions=[telemetry]) as session,
            ):
                await session.run("Go")
        finally:
            server.shutdown()

    assert b"invoke_agent /root" in posted["/traces"]
    assert b"gen_ai.client.token.usage" in posted["/metrics"]
