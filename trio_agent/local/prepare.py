"""The set-up process: `python -m trio_agent.local.prepare MODEL CACHE`.

It is a process because rattler needs asyncio and no download here can be cancelled. It may be
killed at any instant, so each part is built in a scratch folder and enters the cache by a rename.
Progress goes to stderr. Stdout carries only the reason for a failure.
"""

import asyncio
import fcntl
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .locations import Weights, locate_program, locate_weights

# Tool calls depend on how a build reads the chat template, so stay with builds known to work.
LLAMA_CPP = "llama.cpp >=8606,<=9222"
REQUEST_LIMIT = 900  # seconds for one conda package


def prepare(model: str, cache: Path) -> None:
    with _step(f"write to {cache}"), _exclusive_scratch(cache) as scratch:
        if not (program := locate_program(cache)).exists():
            with _step("install llama.cpp from conda-forge"):
                asyncio.run(_install_llama_cpp(program.parent.parent, scratch))
        if not (weights := locate_weights(model, cache)).path.exists():
            with _step(f"get {model} from huggingface.co"):
                file = _fetch_weights(weights, scratch)
            weights.path.parent.mkdir(parents=True, exist_ok=True)
            file.rename(weights.path)


async def _install_llama_cpp(prefix: Path, scratch: Path) -> None:
    import rattler

    _say("Downloading llama.cpp from conda-forge")
    client = rattler.Client([rattler.networking.RetryMiddleware()], timeout=REQUEST_LIMIT)
    # Hiding CUDA selects the CPU build, or Metal on Apple silicon, whatever its build string is.
    system = [p for p in rattler.VirtualPackage.detect() if "cuda" not in str(p.into_generic())]
    gateway = rattler.Gateway(scratch / "index", client=client, show_progress=True)
    records = await rattler.solve(["conda-forge"], [LLAMA_CPP], gateway, virtual_packages=system)
    await rattler.install(
        records,
        scratch / "prefix",
        cache_dir=scratch / "packages",
        client=client,
        alternative_target_prefix=prefix,
    )
    shutil.rmtree(prefix, ignore_errors=True)  # one that has lost its program
    (scratch / "prefix").rename(prefix)


def _fetch_weights(weights: Weights, scratch: Path) -> Path:
    from huggingface_hub import hf_hub_download

    from .convert import CHECKPOINT_FILES, convert

    _say(f"Downloading {weights.file or weights.repo} from huggingface.co")
    folder = scratch / "hub"
    if not weights.converted:
        return Path(hf_hub_download(weights.repo, weights.file, local_dir=folder))
    for file in CHECKPOINT_FILES:
        hf_hub_download(weights.repo, file, local_dir=folder, token=False)
    _say("Converting it to GGUF")
    convert(folder, scratch / "model.gguf")
    return scratch / "model.gguf"


@contextmanager
def _exclusive_scratch(cache: Path) -> Iterator[Path]:
    cache.mkdir(parents=True, exist_ok=True)
    scratch = cache / "scratch"
    with (cache / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(f"Waiting for another set-up in {cache}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(scratch, ignore_errors=True)  # what a killed set-up left
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _step(purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        print(
            f"Local models need {error.name}: install trio-agent with its `local` extra, "
            "for example with `pip install '.[local]'` in a clone."
        )
        sys.exit(1)
    except Exception as error:
        print(f"Could not {purpose}: {error}")
        sys.exit(1)


def _say(line: str) -> None:
    print(line, file=sys.stderr)


def _exit_with_host() -> None:
    os.read(0, 1)  # the host holds this pipe open and never writes
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C: stop at once, with no traceback
    threading.Thread(target=_exit_with_host, daemon=True).start()
    prepare(sys.argv[1], Path(sys.argv[2]))
