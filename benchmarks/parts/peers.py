"""In process, beside the other Python libraries and the floor."""

from functools import partial

import attrs

from ..costs import DELTAS, STEPS, TURN, Cost, on_the_cpu
from ..cues import RETRY_SECONDS, Cue
from ..goals import Ahead, AtMost
from ..imports import IMPORT, take_imports
from ..interrupts import COMMAND, STREAM, Phase, until_stopped
from ..memory import IDLE, STREAMING, take_memory
from ..run import Measure, Part
from ..trail import TICK_SECONDS

_LIBRARIES = ("ours", "peer")
_WITH_THE_FLOOR = (*_LIBRARIES, "floor")


def _interrupt(name: str, phase: Phase, limit: float | None = None) -> Measure:
    goals: list[Ahead | AtMost] = [AtMost(phase.figure, limit, "max")] if limit else []
    if phase.times_the_work:
        goals.append(Ahead(until_stopped(phase.figure), 1))
    return Measure(name, partial(phase.take, roles=_LIBRARIES), goals, ["interrupts"])


def _cost(name: str, cost: Cost, times: float) -> Measure:
    goals = [Ahead(cost.figure, times), Ahead(on_the_cpu(cost.figure), times)]
    return Measure(name, partial(cost.take, roles=_WITH_THE_FLOOR), goals, ["costs"])


def _call(tool: str) -> Cue:
    return Cue("call", tool=tool)


_BACKOFF = Phase("Retry backoff", Cue("refuse"), "some", watch=RETRY_SECONDS + TICK_SECONDS)
_LONG_STEPS = attrs.evolve(STEPS, steps=5, earlier_items=1000)

PEERS = Part(
    "peers",
    "Beside the peers, in process",
    [
        _interrupt("first-byte", Phase("Waiting for the first byte", Cue("stall"), "some")),
        _interrupt("streaming", Phase("Streaming text", STREAM, "many", times_the_work=True)),
        _interrupt("backoff", _BACKOFF),
        _interrupt(
            "async-tool", Phase("Async tool", _call("ordinary"), "many", times_the_work=True)
        ),
        _interrupt(
            "ignoring-tool", Phase("Tool that ignores the request", _call("ignoring")), 0.11
        ),
        _interrupt("shielded-tool", Phase("Tool that shields itself", _call("shielded")), 0.11),
        _interrupt("thread-tool", Phase("Sync tool in a thread", _call("blocking"))),
        _interrupt("command", Phase("Shell command with a child", COMMAND)),
        _cost("turn", Cost("A turn", TURN), 3),
        _cost("step", Cost("A tool step", STEPS), 4),
        _cost("delta", Cost("A delta", DELTAS, "few"), 3),
        _cost("long-step", Cost("A step after 1,000 items", _LONG_STEPS, "heavy"), 10),
        Measure("import", take_imports, [Ahead(IMPORT, 4)]),
        Measure(
            "memory",
            partial(take_memory, roles=_WITH_THE_FLOOR),
            [Ahead(IDLE, 2), Ahead(STREAMING, 2)],
        ),
    ],
    _WITH_THE_FLOOR,
)
