"""Run llama-server for the length of a block."""

import os
import secrets
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import attrs
import httpx
import trio

from nurseries import open_lone_nursery
from nurseries.groups import lone
from nurseries.processes import ProcessTree, open_spawner

from ..models import Chat, Responses
from ..protocol.facts import ModelFacts
from .errors import LocalModelError
from .locations import DEFAULT_MODEL, Weights, locate_program, locate_weights

SET_UP_LIMIT = 4 * 3600  # seconds; enough for a large GGUF on a slow line
START_LIMIT = 300
LOG_BYTES, LOG_LINES = 4000, 10  # kept, and shown in an error


@attrs.frozen(kw_only=True)
class LocalServer:
    """What a client needs in order to use the server."""

    base_url: str
    api_key: str = attrs.field(repr=False)
    model: str
    context_window: int  # in tokens

    @property
    def facts(self) -> ModelFacts:
        return ModelFacts(context_window=self.context_window, images=False)

    def client(self) -> Responses:
        return Responses(
            self.model, base_url=self.base_url, api_key=self.api_key, chat_response_format=True
        )

    def chat_client(self) -> Chat:
        """The same model, through Chat Completions."""
        return Chat(self.model, base_url=self.base_url, api_key=self.api_key)


@asynccontextmanager
async def open_local_server(
    model: str | os.PathLike[str] = DEFAULT_MODEL, *, cache: Path
) -> AsyncIterator[LocalServer]:
    """Serve `model` on the loopback interface, first downloading into `cache` what is missing.

    `model` is a SmolLM2 model, a GGUF file, or a GGUF on the hub as `owner/repo/file.gguf`.
    Cancellation stops a download at once. The server dies with the block, and with the host.

    Raises:
        LocalModelError: The set-up failed, or the server did not start.
    """
    model, cache = os.fspath(model), cache.absolute()
    weights, program = locate_weights(model, cache), locate_program(cache)
    if not (weights.path.exists() and program.exists()):
        await _set_up(model, cache)

    port, api_key = _free_port(), secrets.token_urlsafe()
    origin = f"http://127.0.0.1:{port}"
    argv = [str(program), "--host", "127.0.0.1", "--port", str(port), *_options(weights)]
    env = os.environ | {"LLAMA_API_KEY": api_key}  # a command line is visible to other users
    async with open_spawner() as spawner, AsyncExitStack() as stack:
        try:
            tree = await stack.enter_async_context(spawner.spawn(argv, env=env))
        except OSError as error:
            raise LocalModelError(f"Could not run llama-server: {error}") from error
        window = await _wait_until_ready(tree, origin, api_key, weights)
        async with open_lone_nursery() as nursery:
            nursery.start_soon(_read_log, tree, bytearray())  # a full pipe would stall the server
            yield LocalServer(
                base_url=f"{origin}/v1",
                api_key=api_key,
                model=weights.path.stem,
                context_window=window,
            )
            nursery.cancel_scope.cancel()


async def _set_up(model: str, cache: Path) -> None:
    lifeline, held = os.pipe()  # the child exits when `held` closes, however this process ends
    try:
        with trio.fail_after(SET_UP_LIMIT):
            child = await trio.run_process(
                # -P: import nothing from the current folder, which may be a stranger's project.
                [sys.executable, "-P", "-m", "trio_agent.local.prepare", model, cache],
                env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"},
                stdin=lifeline,
                capture_stdout=True,
                check=False,
            )
    except trio.TooSlowError:
        raise LocalModelError(f"Setting up {model} took more than {SET_UP_LIMIT} s.") from None
    except BaseExceptionGroup as group:  # run_process wraps a Ctrl-C
        raise lone(group) from None
    finally:
        os.close(lifeline)
        os.close(held)
    if child.returncode:
        reason = child.stdout.decode(errors="replace").strip()
        raise LocalModelError(reason or f"Setting up {model} ended with status {child.returncode}.")


def _options(weights: Weights) -> list[str]:
    options = ["--model", str(weights.path), "--parallel", "1", "--no-webui", "--offline"]
    if weights.converted:
        template = str(Path(__file__).with_name("smollm2.jinja"))
        return [*options, "--ctx-size", "8192", "--temp", "0", "--chat-template-file", template]
    # A model's whole window can take more memory than its weights. A smaller one is kept.
    return [*options, "--ctx-size", "16384"]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


async def _wait_until_ready(tree: ProcessTree, origin: str, api_key: str, weights: Weights) -> int:
    """Return the context window once the model is loaded, or raise with the end of the log."""
    log = bytearray()
    window: int | None = None

    async def watch() -> None:
        nonlocal window
        window = await _poll_context_window(origin, api_key)
        nursery.cancel_scope.cancel()

    problem = f"was not ready after {START_LIMIT} s"
    with trio.move_on_after(START_LIMIT):
        async with open_lone_nursery() as nursery:
            nursery.start_soon(watch)
            await _read_log(tree, log)
            problem = f"exited with status {await tree.wait()}"
            nursery.cancel_scope.cancel()
    if window is None:
        tail = "\n".join(log.decode(errors="replace").splitlines()[-LOG_LINES:])
        raise LocalModelError(f"llama-server {problem}, loading {weights.path}. Its log:\n{tail}")
    return window


async def _poll_context_window(origin: str, api_key: str) -> int:
    headers = {"Authorization": f"Bearer {api_key}"}
    # Plain HTTP on the loopback interface: no proxy, and no certificates worth loading.
    async with httpx.AsyncClient(headers=headers, trust_env=False, verify=False) as client:
        while True:
            with suppress(httpx.HTTPError):  # refused, then 503 while the model loads
                response = (await client.get(f"{origin}/props")).raise_for_status()
                return int(response.json()["default_generation_settings"]["n_ctx"])
            await trio.sleep(0.05)


async def _read_log(tree: ProcessTree, tail: bytearray) -> None:
    while chunk := await tree.receive_output():
        tail += chunk
        del tail[:-LOG_BYTES]
