"""What the model says for a cue."""

import json

import attrs

from trio_agent.testing import Reply, calls, calls_raw, pauses, says

from ..cues import OPENING, PATCH_LINES, Cue
from ..trail import Trail

STALL_PAUSES = 400


def step_result(number: int) -> bytes:
    """It is in no call, so only a tool that ran can put it in a request."""
    return b"STEP-%d;" % number


def reply_to(cue: Cue, outputs: int) -> Reply:
    """The server sets the length of each pause."""
    if cue.fan_out and not outputs:
        return _spawn(cue)
    match cue.action:
        case "stall":
            return Reply().cut_at(0, then=Reply(pauses(0).parts * STALL_PAUSES))
        case "stream":
            return says(*(part for delta in cue.answer for part in (delta, pauses(0))))
        case "call" if outputs == spawned_by(cue):
            return _long_call(cue)
        case "answer" if outputs < cue.steps:
            return _step(cue, outputs)
        case _:
            return says(*cue.answer)


def spawned_by(cue: Cue) -> int:
    return int(cue.fan_out.partition(",")[0] or 0)


def _step(cue: Cue, number: int) -> Reply:
    if cue.tool == "exec_command":
        return _command(f"{cue.argument or ':'} && printf 'STEP-%s;' {number}")
    if cue.tool == "apply_patch":
        lines = "".join(f"+line {line}\n" for line in range(PATCH_LINES))
        files = "".join(f"*** Add File: new/{name}\n{lines}" for name in range(int(cue.argument)))
        return calls_raw(cue.tool, f"*** Begin Patch\n{files}*** End Patch", freeform=True)
    return calls(cue.tool, text=f"step-{number};")


def _long_call(cue: Cue) -> Reply:
    if cue.tool == "exec_command":
        return _command(Trail(cue.trail).command())
    return calls_raw(cue.tool, cue.argument or json.dumps({"folder": cue.trail}))


def _command(line: str) -> Reply:
    # A login shell would time the user's profile.
    return calls("exec_command", cmd=line, login=False, yield_time_ms=30_000)


def _spawn(cue: Cue) -> Reply:
    task = attrs.evolve(cue, fan_out=cue.fan_out.partition(",")[2]).prompt
    reply = Reply()
    for number in range(spawned_by(cue)):
        arguments = json.dumps({"task_name": f"a{number}", "message": task})
        # Escaped, or the child's cue would be the last one in the parent's next request.
        reply += calls_raw("spawn_agent", arguments.replace(OPENING, "\\u003c" + OPENING[1:]))
    return reply
