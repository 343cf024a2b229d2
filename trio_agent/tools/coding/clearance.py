"""Whether a command may run: the rules first, then the policy, then the user."""

import re
from collections.abc import Sequence
from pathlib import Path

import trio

from ...protocol.requests import ExecApprovalRequest
from ...safety.approvals import why_ask
from ...safety.permissions import Permissions
from ...safety.policy import RulesError, Verdict, propose_rule
from ..base import ToolContext, ToolError
from .terminal import Terminal
from .workbench import FULL_ACCESS, Workbench

QUICK_CHARS, QUICK_RULES = 1000, 200
"""Judging a longer command, or by more rules, could hold up the event loop."""
_STARTS_A_NEW_LINE = re.compile("[\r\x03\x15]")  # Enter, Ctrl-C and Ctrl-U


async def clear_command(
    bench: Workbench,
    context: ToolContext,
    command: str,
    cwd: Path,
    *,
    escalated: bool,
    justification: str = "",
    suggested_rule: Sequence[str] | None = None,
) -> None:
    """Return if it may run, and else raise `ToolError`."""
    verdict = await judge(bench, command)
    if escalated:
        bench.check_the_sandbox_can_be_lifted()
    if (reason := why_ask(verdict, context.settings, escalated=escalated)) is None:
        return
    # A rule never lifts the sandbox or beats a stricter one, so it would not spare those questions.
    rule_helps = not escalated and verdict.decision is None
    request = ExecApprovalRequest(
        command=command,
        cwd=str(cwd),
        escalated=escalated,
        by_rule=verdict.decision == "prompt",
        reason=reason,
        justification=justification,
        proposed_rule=propose_rule(command, suggested_rule) if rule_helps else None,
    )
    if await context.require_approval(request) == "approved_with_rule" and request.proposed_rule:
        try:
            await bench.allow_from_now_on(request.proposed_rule)
        except RulesError as error:
            context.warn(f"The new rule holds only for this session. {error}")


async def clear_input(
    bench: Workbench, context: ToolContext, terminal_id: int, terminal: Terminal, text: str
) -> None:
    """Text typed into a shell is a command too, and must not be a way around a question."""
    typed = terminal.unsent_line + _STARTS_A_NEW_LINE.sub("\n", text)
    verdict = await judge(bench, typed)
    escalated = _exceeds(terminal.permissions, bench.permissions(context.settings, context.turn_id))
    if (reason := why_ask(verdict, context.settings, escalated=escalated)) is not None:
        await context.require_approval(
            ExecApprovalRequest(
                command=typed,
                cwd=str(terminal.cwd),
                escalated=escalated,
                by_rule=verdict.decision == "prompt",
                reason=f"This is input for `{terminal.command}`, which started there. {reason}",
                terminal_id=terminal_id,
            )
        )
    terminal.unsent_line = typed.rpartition("\n")[2]


def _exceeds(then: Permissions, now: Permissions) -> bool:
    """Whether a terminal still has rights that a new command would not get."""
    return now.mode != FULL_ACCESS and not (
        then.mode in ("read-only", now.mode)
        and set(then.writable_roots) <= set(now.writable_roots)
        and set(then.readable_roots) <= set(now.readable_roots)
        and (now.network is True or then.network in (False, now.network))
    )


async def judge(bench: Workbench, command: str) -> Verdict:
    while bench.new_rules is not None:
        await bench.new_rules.wait()
    if len(command) > QUICK_CHARS or len(bench.rules.prefixes) > QUICK_RULES:
        verdict = await trio.to_thread.run_sync(bench.rules.judge, command, abandon_on_cancel=True)
    else:
        verdict = bench.rules.judge(command)
    if verdict.decision == "forbidden":
        raise ToolError(f"The command was not run. {verdict.reason}")
    return verdict
