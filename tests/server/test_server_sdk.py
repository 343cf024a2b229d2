"""The official SDK, unchanged, on Codex and on trio-agent."""

import difflib
import json
import os
import subprocess
import sys
from itertools import groupby
from pathlib import Path

from app_rig import check_balance
from codex_reference import check_message, require_isolation

HERE = Path(__file__).parent

NOT_COMPARED = {
    # Codex's own affairs
    *("remoteControl/status/changed", "account/rateLimits/updated", "deprecationNotice"),
    *("thread/readState/changed", "thread/goal/cleared", "configWarning", "warning"),
    # Codex sends none for early output, and passes on the parts that the model's server names
    *("item/commandExecution/outputDelta", "item/reasoning/summaryPartAdded"),
}
STATUS = "thread/status/changed"
DIFFERENCES = {
    "patch_and_plan": ["codex: turn/diff/updated"],
    "accepted": ["ours: turn/diff/updated"],
    "guardian": ["ours: turn/diff/updated"],
    "interrupt": ["ours: item/completed agentMessage"],
    "retry": ["ours: item/completed agentMessage"],
    "compact": ["codex: thread/tokenUsage/updated"],
    "review": [
        "codex: item/completed userMessage",
        "codex: item/started agentMessage",
        "codex: item/started userMessage",
    ],
    "threads": [f"codex: {STATUS} notLoaded", f"codex: {STATUS} idle", "ours: thread/closed"],
}
"""What only one of the two sends, in order. docs/app-server.md explains each."""


def outline(messages):
    """The notifications and the server's requests, each as a line."""
    lines, active = [], False
    for message in messages:
        method, params = message.get("method"), message.get("params", {})
        subject = params.get("item") or params.get("turn") or params.get("error") or {}
        if method == STATUS:
            subject, was_active = params["status"], active
            if (active := subject["type"] == "active") and was_active:
                continue  # only its flags have changed
        details = [subject.get(key) for key in ("type", "status")]
        details += [params.get("willRetry"), params.get("delta"), params.get("plan")]
        if method and method not in NOT_COMPARED:
            lines.append(" ".join(map(str, filter(None, [method, *details]))))
    return lines


def differences(theirs, ours, *, in_order):
    """Codex sends a status, and the start of a review, from tasks that race with the rest."""

    def compare(of_status):
        chosen = (
            [x for x in outline(side) if (STATUS in x) == of_status] for side in (theirs, ours)
        )
        pair = ([line for line, _ in groupby(lines)] for lines in chosen)  # a run counts as one
        changes = difflib.ndiff(*(lines if in_order else sorted(lines) for lines in pair))
        return [f"{sides[line[0]]}: {line[2:]}" for line in changes if line[0] in sides]

    sides = {"-": "codex", "+": "ours"}
    return compare(of_status=True) + compare(of_status=False)


def test_the_sdk_gets_the_same_from_both_programs_but_for_what_is_documented(tmp_path):
    require_isolation()
    command = [sys.executable, HERE / "sdk_scenarios.py", tmp_path]
    env = os.environ | {"PYTHONPATH": str(HERE.parent.parent)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    theirs, ours = report["codex"]["scenarios"], report["ours"]["scenarios"]

    sent = [message for scenario in ours.values() for message in scenario["messages"]]
    for message in sent:
        check_message(message, report["ours"]["methods"])
    check_balance(sent)
    assert ours["text"]["outcome"] == ["Hello.", "completed", 5]
    assert {name: ours[name]["outcome"] for name in ours} == {
        name: theirs[name]["outcome"] for name in theirs
    }
    found = {
        name: differences(
            theirs[name]["messages"], ours[name]["messages"], in_order=name != "review"
        )
        for name in ours
    }
    assert {name: lines for name, lines in found.items() if lines} == DIFFERENCES
