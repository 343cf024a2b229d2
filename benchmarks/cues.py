"""Each prompt is a cue that tells the scripted server how to answer, so the server has no state."""

import json
from typing import Literal, Self

import attrs

from .subjects import ToolName

SHORT_ANSWER_DELTAS = 10
RETRY_SECONDS = 0.06

Action = Literal["answer", "recall", "stall", "stream", "refuse", "call"]


@attrs.frozen
class Cue:
    action: Action = "answer"
    deltas: int = SHORT_ANSWER_DELTAS
    steps: int = 0
    """Tool steps before the answer."""
    earlier_items: int = 0
    """The server refuses a request with less history than this."""
    tool: ToolName = "echo"
    trail: str = ""
    """The folder for evidence."""

    @classmethod
    def parse(cls, prompt: str) -> Self:
        return cls(**json.loads(prompt))

    @property
    def prompt(self) -> str:
        return json.dumps(attrs.asdict(self))

    @property
    def answer(self) -> list[str]:
        return [f"word{number} " for number in range(self.deltas)]
