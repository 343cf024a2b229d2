"""open_local_server with a fake llama-server and a fake hub: no network and no model."""

import json
import os
import shutil
import signal
import sys

import pytest
import trio

from trio_agent.local import DEFAULT_MODEL, LocalModelError, open_local_server
from trio_agent.local import server as server_module

SERVES = """
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers["Authorization"] == "Bearer " + os.environ["LLAMA_API_KEY"]
        print("chatter " * 50_000, flush=True)  # more than a pipe holds
        self.send_response(200 if allowed else 401)
        self.end_headers()
        self.wfile.write(b'{"default_generation_settings": {"n_ctx": 512}}')

host, port = (sys.argv[sys.argv.index(flag) + 1] for flag in ("--host", "--port"))
http.server.HTTPServer((host, int(port)), Handler).serve_forever()
"""


class FakeProgram:
    """A llama-server on the PATH, which notes its process id and arguments and runs a script."""

    def __init__(self, folder):
        self.path = folder / "llama-server"
        self.note = folder / "note.json"

    def runs(self, script):
        self.path.write_text(
            f"#!{sys.executable}\nimport http.server, json, os, pathlib, sys, time\n"
            f"note = pathlib.Path({str(self.note)!r})\n"
            "note.with_suffix('').write_text(json.dumps([os.getpid(), sys.argv]))\n"
            f"note.with_suffix('').rename(note)\n{script}"
        )
        self.path.chmod(0o755)

    @property
    def argv(self):
        return json.loads(self.note.read_text())[1]

    @property
    def running(self):
        try:
            os.kill(json.loads(self.note.read_text())[0], 0)
        except ProcessLookupError:
            return False
        return True


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    program = FakeProgram(tmp_path)
    program.runs(SERVES)
    return program


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def gguf(tmp_path):
    path = tmp_path / "tiny.gguf"
    path.write_bytes(b"GGUF")
    return path


@pytest.fixture
async def hub(monkeypatch):
    """A listener in place of huggingface.co."""
    pytest.importorskip("huggingface_hub")
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{listener.socket.getsockname()[1]}")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    async with listener:
        yield listener


async def serve_files(hub, files, requests):
    async def answer(stream):
        request = (await stream.receive_some()).decode()
        requests.append(request)
        method, path, _ = request.split(maxsplit=2)
        body = files.get(path, b"")
        status = "200 OK" if path in files else "404 Not Found\r\nX-Error-Code: EntryNotFound"
        head = (
            f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
            f'ETag: "abc"\r\nX-Repo-Commit: {"0" * 40}\r\n\r\n'
        )
        await stream.send_all(head.encode() + (body if method == "GET" else b""))

    await trio.serve_listeners(answer, [hub])


async def start_and_stop(model, cache):
    async with open_local_server(model, cache=cache) as server:
        return server


async def until(condition):
    with trio.fail_after(60):
        while True:  # another process has no event to set
            await trio.sleep(0.01)
            if condition():
                return


async def read_to_end(stream):
    async with stream:
        with trio.fail_after(60):
            return b"".join([chunk async for chunk in stream])


async def test_a_gguf_on_disk_is_served_silently_until_the_block_ends(program, gguf, cache, capfd):
    async with open_local_server(gguf, cache=cache) as server:
        assert server.base_url.startswith("http://127.0.0.1:")
        assert (server.model, server.context_window) == ("tiny", 512)
        assert "--chat-template-file" not in program.argv
        assert program.running

    assert not program.running
    assert not cache.exists()
    assert capfd.readouterr() == ("", "")


async def test_the_key_is_new_each_time_and_shown_nowhere(program, gguf, cache):
    first, second = await start_and_stop(gguf, cache), await start_and_stop(gguf, cache)

    assert first.api_key != second.api_key
    assert second.api_key not in " ".join(program.argv) + repr(second)


async def test_an_error_in_the_block_comes_out_as_itself(program, gguf, cache):
    with pytest.raises(FileNotFoundError, match="mine"):
        async with open_local_server(gguf, cache=cache):
            raise FileNotFoundError("mine")

    assert not program.running


@pytest.mark.parametrize("model", ["gone.gguf", "/no/such/file.gguf", "a/../b.gguf", "a/b", ""])
async def test_a_name_that_is_no_model_is_refused_with_the_choices(model, cache):
    with pytest.raises(LocalModelError, match=r"no model file .* owner/repo/file\.gguf"):
        await start_and_stop(model, cache)


async def test_a_server_that_exits_is_reported_with_the_end_of_its_log(program, gguf, cache):
    program.runs("print('first', 'noise ' * 50_000, 'bad magic'); sys.exit(3)")

    with pytest.raises(LocalModelError, match=r"(?s)status 3.*tiny\.gguf.*bad magic$") as caught:
        await start_and_stop(gguf, cache)

    assert "first noise" not in str(caught.value)


async def test_a_program_that_cannot_run_is_named(program, gguf, cache):
    program.path.write_text("#!/no/such/interpreter\n")

    with pytest.raises(LocalModelError, match="Could not run llama-server"):
        await start_and_stop(gguf, cache)


async def test_a_server_that_never_gets_ready_is_given_up_on(program, gguf, cache, monkeypatch):
    monkeypatch.setattr(server_module, "START_LIMIT", 0.1)
    program.runs("time.sleep(600)")

    with pytest.raises(LocalModelError, match="was not ready"):
        await start_and_stop(gguf, cache)


async def test_cancelling_the_start_leaves_no_server(program, gguf, cache):
    program.runs("time.sleep(600)")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(start_and_stop, gguf, cache)
        await until(program.note.exists)
        nursery.cancel_scope.cancel()

    assert not program.running


async def test_a_missing_extra_is_one_line_of_advice(program, cache, tmp_path, monkeypatch):
    (tmp_path / "huggingface_hub.py").write_text("raise ModuleNotFoundError(name=__name__)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    with pytest.raises(LocalModelError, match=r"\A.*pip install '\.\[local\]'.*\Z"):
        await start_and_stop(DEFAULT_MODEL, cache)


async def test_a_cache_that_cannot_be_made_is_named(program, gguf):
    with pytest.raises(LocalModelError, match=r"Could not write to .*tiny\.gguf"):
        await start_and_stop(DEFAULT_MODEL, gguf / "cache")


async def test_two_set_ups_at_once_download_once(program, hub, cache, nursery, capfd):
    requests = []
    nursery.start_soon(serve_files, hub, {"/a/b/resolve/main/c.gguf": b"weights"}, requests)

    async with trio.open_nursery() as both:
        both.start_soon(start_and_stop, "a/b/c.gguf", cache)
        both.start_soon(start_and_stop, "a/b/c.gguf", cache)

    assert (cache / "models/a/b/c.gguf").read_bytes() == b"weights"
    assert sum(request.startswith("GET /a/b/") for request in requests) == 1
    assert not (cache / "scratch").exists()
    assert capfd.readouterr().out == ""


async def test_a_failed_download_is_reported_without_a_traceback(
    program, hub, cache, nursery, capfd
):
    nursery.start_soon(serve_files, hub, {}, [])

    with pytest.raises(LocalModelError, match=r"Could not get a/b/c\.gguf .*404"):
        await start_and_stop("a/b/c.gguf", cache)

    assert "Traceback" not in capfd.readouterr().err


async def test_cancelling_a_download_ends_it_and_caches_nothing(program, hub, cache):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(start_and_stop, "a/b/c.gguf", cache)
        download = await hub.accept()
        request = await download.receive_some()
        nursery.cancel_scope.cancel()

    assert b"c.gguf" in request + await read_to_end(download)
    assert not (cache / "models").exists()


def host_command(model, cache, body):
    script = f"""
import pathlib, signal, sys, trio
from trio_agent.local import open_local_server

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

async def main():
    async with open_local_server({str(model)!r}, cache=pathlib.Path({str(cache)!r})):
        {body}

trio.run(main)
"""
    return [sys.executable, "-c", script]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
async def test_a_download_dies_with_the_host(program, hub, cache, number):
    host = await trio.lowlevel.open_process(host_command("a/b/c.gguf", cache, "pass"))
    download = await hub.accept()
    request = await download.receive_some()
    host.send_signal(number)

    assert await host.wait() == -number  # a KeyboardInterrupt in a group would give 1
    assert b"c.gguf" in request + await read_to_end(download)


async def test_the_server_dies_with_the_host(program, gguf, cache):
    killed = "import os; os.kill(os.getpid(), 9)"
    host = await trio.run_process(host_command(gguf, cache, killed), check=False)

    assert host.returncode == -9
    await until(lambda: not program.running)


async def test_a_cached_model_starts_without_the_extra(program, gguf, cache):
    cached = cache / "models" / f"{DEFAULT_MODEL}-Q8_0.gguf"
    cached.parent.mkdir(parents=True)
    shutil.copy(gguf, cached)

    command = host_command(DEFAULT_MODEL, cache, "print(*sys.modules)")
    host = await trio.run_process(command, capture_stdout=True)

    assert not {"gguf", "huggingface_hub", "numpy", "rattler"} & set(host.stdout.decode().split())
    assert "--chat-template-file" in program.argv
