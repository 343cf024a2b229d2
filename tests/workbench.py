"""Shorthand for the tests of the coding tools."""

import json
import os
import re
import shutil
import subprocess

import pytest

from trio_agent import Workspace
from trio_agent.testing import ScriptedModel, calls, calls_raw, open_checked_session

needs_bubblewrap = pytest.mark.skipif(
    not (shutil.which("bwrap") or os.environ.get("CI")), reason="bubblewrap is not installed"
)


def open_in(folder, *replies, mode="workspace-write", workspace=None, model=None, **options):
    """A checked session whose sandbox can write in `folder` alone."""
    place = Workspace(folder, sandbox_mode=mode, **{"temp_folders": (), **(workspace or {})})
    model = model or ScriptedModel(*replies, then="Done.")
    return open_checked_session(model, workspace=place, allow_stragglers=True, **options)


def runs(cmd, **arguments):
    return calls("exec_command", cmd=cmd, **arguments)


def patch_of(body):
    return f"*** Begin Patch\n{body}\n*** End Patch"


def patches(body):
    return calls_raw("apply_patch", patch_of(body), freeform=True)


def session_id(request):
    return int(re.findall(r"session ID (\d+)", json.dumps(request))[-1])


def types(chars, **arguments):
    return lambda request: calls(
        "write_stdin", session_id=session_id(request), chars=chars, **arguments
    )


def printed(output):
    return output.text.partition("Output:\n")[2]


class Approver:
    """Gives its decisions in turn, and keeps what it was asked."""

    def __init__(self, *decisions):
        self.decisions, self.asked = list(decisions), []

    async def __call__(self, request):  # noqa: ASYNC124 - the protocol's
        self.asked.append(request)
        return self.decisions.pop(0)


def git(folder, *arguments, stdin=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, *arguments]
    subprocess.run(command, cwd=folder, input=stdin, text=True, check=True, capture_output=True)


def commit_all(folder):
    for arguments in (["init"], ["add", "."], ["commit", "--allow-empty", "-m", "Start"]):
        git(folder, *arguments)
