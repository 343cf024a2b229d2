"""What scripts for `codex exec` rely on, and `[otel]`."""

import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from commands import read_until, started, trio_agent
from helpers import user_texts
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from workbench import needs_bubblewrap, patches, runs

from trio_agent import FileStore
from trio_agent.testing import calls, fails

FAKE_MCP = Path(__file__).parent.parent / "mcp_client" / "fake_mcp_server.py"
TRACE_ID, PARENT_ID = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE_ID}-{PARENT_ID}-01"


def plan(status):
    return calls("update_plan", plan=[{"step": "a", "status": status}])


async def test_plans_patches_and_mcp_calls_have_codexs_items(server, home, tmp_path):
    arguments = json.dumps(["-SI", str(FAKE_MCP), json.dumps({"log": str(tmp_path / "log")})])
    (home / "ci.config.toml").write_text(
        f'[mcp_servers.fake]\ncommand = "{sys.executable}"\nargs = {arguments}\nrequired = true'
    )
    first = plan("pending") + patches("*** Add File: new\n+one")
    server.model.replies += [first, calls("mcp__fake__whoami"), plan("completed"), "Done."]
    flags = "-p ci -o last --skip-git-repo-check --disable shell_tool --enable multi_agent"
    done = await trio_agent("exec", "--json", "Go", *flags.split(), "--yolo")

    items = [(each["type"][5:], each["item"]) for each in done.events if "item" in each]
    assert [(kind, item["id"], item["type"]) for kind, item in items] == [
        ("started", "item_0", "todo_list"),
        ("started", "item_1", "file_change"),
        ("completed", "item_1", "file_change"),
        ("started", "item_2", "mcp_tool_call"),
        ("completed", "item_2", "mcp_tool_call"),
        ("updated", "item_0", "todo_list"),
        ("completed", "item_3", "agent_message"),
        ("completed", "item_0", "todo_list"),
    ]
    change, call, todo = (items[n][1] for n in (2, 4, 7))
    assert change["changes"] == [{"path": str(tmp_path / "new"), "kind": "add"}]
    assert [call[key] for key in ("server", "tool", "arguments")] == ["fake", "whoami", {}]
    assert (call["result"]["content"][0]["type"], call["error"]) == ("text", None)
    assert todo["items"] == [{"text": "a", "completed": True}]
    assert (tmp_path / "last").read_text() == "Done."
    tools = {each["name"] for each in server.model.requests[0]["tools"]}
    assert ("spawn_agent" in tools, "exec_command" in tools) == (True, False)


async def test_the_latest_thread_is_that_of_the_folder_and_a_fork_is_a_copy(server, tmp_path):
    (tmp_path / "other").mkdir()
    server.model.replies += ["1", "2", "3", fails(400)]

    async def run(*arguments):
        thread_id = (await trio_agent("exec", "--json", *arguments)).events[0]["thread_id"]
        return thread_id, [x for x in user_texts(server.model.requests[-1]) if len(x) == 1]

    here, _ = await run("resume", "--last", "A")
    await FileStore().rename(here, "my name")
    copy, sent = await run("fork", "my name", "B", "-C", "other")
    assert (copy != here, sent) == (True, ["A", "B"])
    elsewhere, _ = await run("resume", "--last", "C", "-C", "other", "--ephemeral")
    assert elsewhere not in [thread.id for thread in await FileStore().list()]
    (tmp_path / "last").write_text("An earlier answer.")
    again = await run("resume", "--last", "--all", "D", "-C", "other", "-o", "last")

    assert again == (copy, ["A", "B", "D"])
    assert (tmp_path / "last").read_text() == ""


@needs_bubblewrap
async def test_another_folder_can_be_written_and_progress_can_have_colour(server, tmp_path):
    for name in ("work", "extra"):
        (tmp_path / name).mkdir()
    server.model.replies += [runs("touch ../extra/made ../outside"), "Done."]
    no_temp = "sandbox_workspace_write={exclude_slash_tmp=true,exclude_tmpdir_env_var=true}"
    flags = "-C work --add-dir extra --color always".split()  # noqa: SIM905
    done = await trio_agent("exec", "Go", *flags, "-c", no_temp)

    assert ((tmp_path / "extra/made").exists(), (tmp_path / "outside").exists()) == (True, False)
    assert ("\x1b[31m-> exit code 1" in done.err, done.out) == (True, "Done.\n")


async def test_exec_review_reads_its_instructions_from_a_pipe_over_a_websocket(server):
    server.model.replies.append('{"findings": [], "overall_explanation": "Fine."}')
    provider = f'model_providers.ws={{base_url="{server.base_url}",supports_websockets=true}}'
    flags = "-c", provider, "-c", "model_provider=ws"
    done = await trio_agent("exec", "review", "-", *flags, stdin=b"Look closely")

    assert (done.status, "Fine." in done.out) == (0, True)
    assert "Look closely" in json.dumps(server.frames)


async def test_an_interrupted_review_completes_its_commands(server):
    server.model.replies.append(runs("sleep 60", yield_time_ms=30_000))
    async with started("review", "Look", "--json") as process:
        out = await read_until(process.stdout, "item.started")
        process.terminate()
        out += await read_until(process.stdout)

    calls_shown = [json.loads(line)["type"] for line in out.splitlines() if "sleep 60" in line]
    assert calls_shown == ["item.started", "item.completed"]


@pytest.fixture
def collected(home):
    """The bodies that a collector gets, by their path. The user's config names it."""
    bodies = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            bodies[self.path, self.headers["X-Key"]] = body
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        (thread := Thread(target=collector.serve_forever, args=[0.01])).start()
        url = f"http://127.0.0.1:{collector.server_port}"
        (home / "config.toml").write_text(
            f'[otel]\nexporter.otlp-http.endpoint = "{url}/logs"\n'
            f'metrics_exporter.otlp-http.endpoint = "{url}/metrics"\n'
            f'[otel.trace_exporter.otlp-http]\nendpoint = "{url}/traces"\nheaders.X-Key = "k"\n'
        )
        yield bodies
        collector.shutdown()
        thread.join()


def check_the_trace_is_the_callers(body):
    [resource] = ExportTraceServiceRequest.FromString(body).resource_spans
    spans = {span.name: span for span in resource.scope_spans[0].spans}

    assert spans["submit UserInput"].parent_span_id.hex() == PARENT_ID
    assert spans["chat gpt-5"].trace_id.hex() == TRACE_ID


async def test_exec_exports_under_traceparent_and_a_project_cannot_add_the_prompt(
    server, collected, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRACEPARENT", TRACEPARENT)
    (tmp_path / ".trio-agent").mkdir()
    (tmp_path / ".trio-agent/config.toml").write_text("otel.log_user_prompt = true")
    server.model.replies.append("Done.")
    done = await trio_agent("exec", "A private matter", "--trust")

    assert set(collected) == {("/traces", "k"), ("/metrics", None)}
    check_the_trace_is_the_callers(collected["/traces", "k"])
    assert b"private" not in b"".join(collected.values())
    assert "A project cannot set otel" in done.err
    assert "Nothing is sent to otel.exporter" in done.err


async def test_the_app_server_exports_under_a_requests_trace(server, collected):
    server.model.replies.append("Done.")
    arguments = "app-server", "-c", "otel.log_user_prompt=true"
    async with started(*arguments, stdin=subprocess.PIPE) as process:

        async def request(method, params, until, **more):
            message = {"id": method, "method": method, "params": params, **more}
            await process.stdin.send_all(json.dumps(message).encode() + b"\n")
            await read_until(process.stdout, until)

        await request("initialize", {"clientInfo": {}}, "userAgent")
        await request("thread/start", {}, '"thread/start"')
        [path] = FileStore().path("any").parent.iterdir()
        turn = {"threadId": path.stem, "input": [{"type": "text", "text": "A public matter"}]}
        await request("turn/start", turn, "turn/completed", trace={"traceparent": TRACEPARENT})
        await process.stdin.aclose()
        assert await process.wait() == 0

    check_the_trace_is_the_callers(collected["/traces", "k"])
    assert b"A public matter" in collected["/traces", "k"]
