"""Commands as Codex shows them."""

import re
import shlex

from ... import ToolOutput
from ..rpc import Json

_STILL_RUNNING = re.compile(r"Wall time: \S+ seconds\nProcess running with session ID (\d+)")
_WALL_TIME = re.compile(r"Wall time: ([\d.]+) seconds")
_OUTPUT = re.compile(r"Output(?: so far)?:\n")


def command_fields(command: str, cwd: str, shell: str = "/bin/bash", login: bool = False) -> Json:
    return {
        "command": shlex.join([shell, "-lc" if login else "-c", command]),
        "cwd": cwd,
        "commandActions": [{"type": "unknown", "command": command}],
    }


def command_item(
    item_id: str, command: str, cwd: str, shell: str = "/bin/bash", login: bool = False
) -> Json:
    return {
        "type": "commandExecution",
        "id": item_id,
        **command_fields(command, cwd, shell, login),
        "source": "agent",
        "status": "inProgress",
        **dict.fromkeys(("processId", "exitCode", "durationMs", "aggregatedOutput")),
    }


def command_outcome(output: ToolOutput) -> Json:
    """Read from the report that the model got, since that is all that is stored."""
    outcome: Json = {
        "exitCode": output.exit_code,
        "aggregatedOutput": _OUTPUT.split(output.text, 1)[-1] or None,
    }
    if took := _WALL_TIME.match(output.text):
        outcome["durationMs"] = round(float(took[1]) * 1000)
    if running := _STILL_RUNNING.match(output.text):
        outcome["processId"] = running[1]
    return outcome
