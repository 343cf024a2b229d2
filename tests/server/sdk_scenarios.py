"""Runs each scenario through the official SDK on Codex and on trio-agent, and prints the traffic.

It is a program of its own, so that it can leave the network first. Its argument is a folder.
"""

import json
import os
import queue
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import trio
from codex_reference import CODEX, NO_REPORTS
from openai_codex import ApprovalMode, Codex, CodexConfig, CodexError, ExternalMessage, Sandbox
from openai_codex.client import CodexClient
from pydantic import BaseModel

from benchmarks.isolation import leave_the_network, quiet_environment
from trio_agent.testing import (
    ScriptedModel,
    calls,
    calls_raw,
    drops,
    fails,
    says,
    serve,
    stalls,
    thinks,
)

PROGRAMS = {"codex": CODEX, "ours": str(Path(sys.executable).with_name("trio-agent"))}
CONFIG = """
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
tools.update_plan.enabled = true
features = {{ plugins = false, apps = false, instant_interrupt = false, shell_snapshot = false }}

[model_providers.scripted]
name = "Scripted"
base_url = "{url}"
stream_max_retries = 1
request_max_retries = 0
"""
PATCH = "*** Begin Patch\n*** Add File: new.txt\n+one\n*** End Patch\n"
ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "Please."}
SCENARIOS = []


class Anything(BaseModel):
    pass


class Lenient(ScriptedModel):
    """Codex has kinds of tool and of item that the strict check does not know."""

    def respond(self, body):
        return super().respond(b'{"model": "any", "input": [{"role": "user", "content": "Go"}]}')


class Stage:
    """One program, with all that goes to it and comes from it."""

    def __init__(self, model, folder):
        self.model, self.folder = model, folder
        self.messages, self.methods, self.arrivals = [], {}, queue.SimpleQueue()
        self.decision = "accept"

    def tap(self):
        stage = self

        class Tapped(CodexClient):
            def _read_message(self):
                stage.messages.append(message := super()._read_message())
                stage.arrivals.put(message)
                return message

            def _write_message(self, payload):
                if "method" in payload and "id" in payload:
                    stage.methods[payload["id"]] = payload["method"]
                super()._write_message(payload)

            def _default_approval_handler(self, method, params):
                return {"decision": stage.decision}

        sys.modules["openai_codex.api"].CodexClient = Tapped

    def thread(self, *replies, **options):
        self.model.replies.clear()
        self.model.replies += replies
        options = {"sandbox": Sandbox.full_access, "approval_mode": ApprovalMode.deny_all} | options
        return self.codex.thread_start(cwd=str(self.folder), **options)

    def request(self, method, thread, **params):
        params = {"threadId": thread.id, **params}
        self.codex._client.request(method, params, response_model=Anything)

    def until(self, method):
        while self.arrivals.get(timeout=30).get("method") != method:
            pass


def scenario(function):
    SCENARIOS.append(function)


@scenario
def text(stage):
    result = stage.thread(thinks("Hm", ".") + says("Hel", "lo.")).run("Hi")
    return result.final_response, result.status.value, result.usage.total.output_tokens


@scenario
def command(stage):
    result = stage.thread(calls("exec_command", cmd="echo out; exit 3", login=False), "No.").run(
        "Go"
    )
    ran = result.items[1].root
    return ran.aggregated_output, ran.exit_code, ran.command_actions[0].root.command


@scenario
def patch_and_plan(stage):
    plan = calls("update_plan", plan=[{"step": "Write", "status": "in_progress"}])
    result = stage.thread(plan, calls_raw("apply_patch", PATCH, freeform=True), "Done.").run("Go")
    [change] = result.items[1].root.changes
    return Path(change.path).name, change.diff, (stage.folder / "new.txt").read_text()


def approval(stage, decision):
    stage.decision = decision
    touch = calls("exec_command", cmd=f"touch {decision}", login=False, **ESCALATED)
    thread = stage.thread(touch, "Done.", sandbox=Sandbox.read_only)
    params = {"approvalPolicy": "on-request", "approvalsReviewer": "user"}
    stage.request("turn/start", thread, input=[{"type": "text", "text": "Go"}], **params)
    stage.until("turn/completed")
    return (stage.folder / decision).exists()


@scenario
def accepted(stage):
    return approval(stage, "accept")


@scenario
def declined(stage):
    return approval(stage, "decline")


@scenario
def cancelled(stage):
    return approval(stage, "cancel")


@scenario
def guardian(stage):
    touch = calls("exec_command", cmd="touch guarded", login=False, **ESCALATED)
    options = {"sandbox": Sandbox.read_only, "approval_mode": ApprovalMode.auto_review}
    thread = stage.thread(touch, '{"outcome": "allow"}', "Done.", **options)
    return thread.run("Go").final_response, (stage.folder / "guarded").exists()


@scenario
def steer(stage):
    os.mkfifo(gate := stage.folder / "gate")
    wait = calls("exec_command", cmd="cat gate", login=False, yield_time_ms=30_000)
    turn = stage.thread(wait, "Both.").turn("One")
    with gate.open("w"):
        turn.steer("Two")
    return turn.run().final_response


@scenario
def interrupt(stage):
    turn = stage.thread(says("Half", stalls())).turn("Go")
    stage.until("item/agentMessage/delta")
    try:
        stage.codex._client.turn_interrupt(turn.thread_id, "other")
    except CodexError as error:
        refusal = str(error).replace(turn.id, "TURN")
    turn.interrupt()
    return turn.run().status.value, refusal


@scenario
def retry(stage):
    return stage.thread(says("Ha", drops()), "Whole.").run("Go").final_response


@scenario
def failure(stage):
    with suppress(RuntimeError):
        return stage.thread(fails(400, "No.")).run("Go")


@scenario
def external_message(stage):
    return stage.thread("Noted.").run(ExternalMessage("mail", "It rains.")).final_response


@scenario
def compact(stage):
    thread = stage.thread("One.", "A summary.")
    thread.run("Go")
    stage.until("turn/completed")
    thread.compact()
    stage.until("turn/completed")


@scenario
def user_shell(stage):
    stage.request("thread/shellCommand", stage.thread(), command="echo mine")
    stage.until("turn/completed")


@scenario
def review(stage):
    verdict = {"findings": [], "overall_correctness": "patch is correct"}
    verdict |= {"overall_explanation": "Fine.", "overall_confidence_score": 1}
    thread = stage.thread(calls("exec_command", cmd="true", login=False), json.dumps(verdict))
    stage.request("review/start", thread, target={"type": "custom", "instructions": "Look."})
    stage.until("turn/completed")


@scenario
def threads(stage):
    codex, thread = stage.codex, stage.thread("One.", "Two.", "Three.")
    thread.run("A needle")
    second = thread.run("More")
    thread.set_name("A needle's name")
    copy = codex.thread_fork(thread.id)
    stage.request("thread/revert", thread, beforeTurnId=second.id)
    codex.thread_archive(thread.id)
    archived = codex.thread_list(archived=True).data[0].name
    codex.thread_unarchive(thread.id)
    again = codex.thread_resume(thread.id, approval_mode=ApprovalMode.deny_all)
    again.run("Again")

    def texts(thread):
        turns = thread.read(include_turns=True).thread.turns
        return [[getattr(item.root, "text", None) for item in turn.items] for turn in turns]

    return archived, texts(again), texts(copy), bool(codex.models().data), codex.account().account


def play(program, model, url, folder):
    home, work = folder / "home", folder / "work"
    for each in (home, work):
        each.mkdir(parents=True)
    subprocess.run(["git", "init", "-q", work], check=True)
    (home / "config.toml").write_text(CONFIG.format(url=url))
    env = dict.fromkeys(("CODEX_HOME", "TRIO_AGENT_HOME", "HOME"), str(home))
    config = CodexConfig(codex_bin=program, env=env, cwd=str(work), config_overrides=NO_REPORTS)
    (stage := Stage(model, work)).tap()
    report = {}
    with Codex(config) as stage.codex:
        for each in SCENARIOS:
            first, stage.arrivals = len(stage.messages), queue.SimpleQueue()
            outcome = each(stage)
            report[each.__name__] = {"outcome": outcome, "messages": stage.messages[first:]}
    return {"scenarios": report, "methods": stage.methods}


async def main(folder):
    async with serve(model := Lenient()) as server:
        return {
            name: await trio.to_thread.run_sync(
                play, program, model, server.base_url, folder / name
            )
            for name, program in PROGRAMS.items()
        }


if __name__ == "__main__":
    if not leave_the_network():
        sys.exit("Codex is run only in a network namespace.")
    quiet = quiet_environment()
    os.environ.clear()
    os.environ.update(quiet)
    print(json.dumps(trio.run(main, Path(sys.argv[1]))))
