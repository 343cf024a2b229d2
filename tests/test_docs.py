"""The manual's examples run, and its links lead somewhere."""

import ast
import importlib
import json
import re
import socket
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import pytest
import trio
from helpers import eventually, outline
from trio_websocket import wrap_client_stream

from trio_agent import FileStore, load_history
from trio_agent.testing import ScriptedModel, says, serve, stalls

OURS = ("trio_agent", "nurseries")
ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}
# These need a download or a database, or never end. Other tests run the like.
NOT_ALONE = ("local-model-0", "scale-out-0", "embedding-0")
UPGRADE_FROM_ELSEWHERE = (
    b"GET /thread HTTP/1.1\r\nHost: host\r\nOrigin: http://elsewhere.example\r\n"
    b"Upgrade: websocket\r\nConnection: upgrade\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


@pytest.fixture
async def model(monkeypatch):
    """It stands in for whichever server an example names by default."""
    script = ScriptedModel(then=says(*["Once upon a time. "] * 20, every=0.001))
    async with serve(script) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
        yield script


@pytest.mark.parametrize(
    "name",
    [name for name, code in EXAMPLES.items() if "trio.run(" in code and name not in NOT_ALONE],
)
async def test_a_whole_program_runs(name, model, tmp_path):
    await trio.run_process([sys.executable, "-W", "error", "-c", EXAMPLES[name]], cwd=tmp_path)


def test_every_name_that_an_example_imports_from_us_exists():
    for code in EXAMPLES.values():
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(OURS):
                module = importlib.import_module(node.module)
                assert [each.name for each in node.names if not hasattr(module, each.name)] == []


async def test_the_web_service_streams_a_turn_and_interrupts_it_when_the_client_goes(
    model, tmp_path, nursery
):
    model.replies.append(says("Once upon", stalls()))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "chat.py").write_text(EXAMPLES["embedding-0"])
    command = [sys.executable, tmp_path / "chat.py", str(port)]
    service = await nursery.start(partial(trio.run_process, command, stderr=subprocess.PIPE))
    assert b"Running on" in await service.stderr.receive_some()

    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.send_all(UPGRADE_FROM_ELSEWHERE)
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 403")
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        origin = [("origin", f"http://127.0.0.1:{port}")]
        browser = await wrap_client_stream(nursery, stream, "host", "/thread", extra_headers=origin)
        await browser.send_message("A story")
        while (event := json.loads(await browser.get_message()))["type"] != "text_delta":
            pass

    (thread,) = await FileStore().list()
    await eventually(
        lambda: b'"turn_aborted","turn_id"' in FileStore().path(thread.id).read_bytes()
    )
    history = await load_history(FileStore(), thread.id)
    assert outline(history) == ["user: A story", f"partial: {event['text']}", "turn_aborted"]


def test_the_sweep_in_the_manual_finds_the_bug_and_passes_with_the_fix(tmp_path):
    def run_pytest(code):
        (tmp_path / "test_bank.py").write_text(code)
        command = [sys.executable, "-m", "pytest", "--tb=short"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    buggy = re.search(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)[1]
    cleanup = "await trio.sleep(0.01)"
    fixed = buggy.replace(cleanup, f"with trio.move_on_after(0.05, shield=True): {cleanup}")
    fixed = fixed.replace("tools=[", 'faults=["interrupt", "steer then interrupt"], tools=[')

    assert "ChaosFailure: test_transfer failed with" in run_pytest(buggy)
    assert "1 passed" in run_pytest(fixed)


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose_of(target).lower(), re.M)
    return anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_local_link_leads_to_a_file_and_its_heading(page):
    links = re.findall(r"\]\((?!http)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))

    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_tutorial_lists_every_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    table = re.search(r"^\| Extra .*?\n\n", prose_of(ROOT / "docs/tutorial.md"), re.S | re.M)[0]

    assert set(re.findall(r"`(\w+)`", table)) == set(project["optional-dependencies"])
