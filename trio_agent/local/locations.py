"""Where the server program and a named model are, or will be once they are set up."""

import re
import shutil
from pathlib import Path

import attrs

from .errors import LocalModelError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMALL_MODELS = (DEFAULT_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct")

# No part starts with a dot, so a name cannot lead out of the cache.
_HUB_GGUF = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)/(?P<file>(\w[\w.-]*/)*\w[\w.+-]*\.gguf)")


@attrs.frozen
class Weights:
    path: Path
    repo: str = ""  # on the hub; none for a file of the user's
    file: str = ""  # in that repository; none when its safetensors are converted

    @property
    def converted(self) -> bool:
        return self.repo in SMALL_MODELS and not self.file


def locate_weights(model: str, cache: Path) -> Weights:
    if model in SMALL_MODELS:
        return Weights(cache / "models" / f"{model}-Q8_0.gguf", repo=model)
    if (path := Path(model).expanduser()).is_file():
        return Weights(path.absolute())
    if match := _HUB_GGUF.fullmatch(model):
        return Weights(cache / "models" / model, repo=match["repo"], file=match["file"])
    raise LocalModelError(
        f"There is no model file {model!r}. Name a GGUF file on disk, one on huggingface.co "
        f"as owner/repo/file.gguf, or {' or '.join(SMALL_MODELS)}."
    )


def locate_program(cache: Path) -> Path:
    return Path(shutil.which("llama-server") or cache / "llama.cpp" / "bin" / "llama-server")
