"""Each prompt is a cue that tells the scripted server how to answer, so the server has no state."""

from typing import Literal, Self
from urllib.parse import parse_qsl, urlencode

import attrs

OPENING, CLOSING = "<cue ", ">"
SHORT_ANSWER_DELTAS = 10
RETRY_SECONDS = 0.06
PATCH_LINES = 100
"""In each file that a patch adds."""

Action = Literal["answer", "recall", "stall", "stream", "refuse", "call"]


@attrs.frozen
class Cue:
    action: Action = "answer"
    deltas: int = attrs.field(default=SHORT_ANSWER_DELTAS, converter=int)
    every: float = attrs.field(default=0, converter=float)
    """Seconds between the deltas of a "stream"."""
    steps: int = attrs.field(default=0, converter=int)
    """Tool steps before the answer."""
    earlier_items: int = attrs.field(default=0, converter=int)
    """The server refuses a request with less history than this."""
    tool: str = "shout"
    argument: str = ""
    """A step's command, the number of files in its patch, or the JSON for a user's tool."""
    fan_out: str = ""
    """How many sub-agents to spawn first at each level, as in "4,4,5"."""
    trail: str = ""
    """The folder for evidence."""
    strict: bool = attrs.field(default=False, converter=bool)
    """Whether the server validates the whole history, which is too slow for a timed round."""

    @classmethod
    def parse(cls, fields: str) -> Self:
        return cls(**dict(parse_qsl(fields)))  # type: ignore[arg-type]

    @property
    def prompt(self) -> str:
        """No encoder of JSON changes it, so the server can find it without parsing a request."""
        chosen = attrs.asdict(self, filter=lambda field, value: value != field.default)
        return f"{OPENING}{urlencode(chosen)}{CLOSING}"

    @property
    def answer(self) -> list[str]:
        # A stream has words of its own, so that no earlier answer can pass for it.
        word = "live" if self.action == "stream" else "word"
        return [f"{word}{number} " for number in range(self.deltas)]


def endless_stream(deltas_a_second: float, trail: str = "") -> Cue:
    """It outlasts any measurement."""
    return Cue("stream", deltas=int(deltas_a_second * 180), every=1 / deltas_a_second, trail=trail)
