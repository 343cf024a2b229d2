"""How approvals read, before and after. Nothing that the user must judge is cut or hidden."""

import shlex
from collections.abc import Iterator

import attrs

from ... import (
    Answers,
    ApprovalRequest,
    Decision,
    Denied,
    ElicitationRequest,
    Elicited,
    ExecApprovalRequest,
    PatchApprovalRequest,
    PermissionsRequest,
    QuestionsRequest,
    ToolApprovalRequest,
)
from ...protocol.requests import Answer, Request
from .blocks import UNDER, Block, exact, heading, line
from .calls import changed_files, short_path
from .dialogs import Choice

SUMMARY_CHARS = 300
JUSTIFICATION_CHARS = 500

_APPROVED = {
    "approved": "Approved",
    "approved_for_session": "Approved for this session",
    "approved_with_rule": "Approved from now on",
}


def question(text: str, agent: str = "") -> Block:
    return heading(
        (agent and f"{agent} asks: ", "magenta"), (text, "bold"), mark="? ", style="bold yellow"
    )


def approval_details(request: ApprovalRequest, agent: str, folder: str) -> tuple[Block, ...]:
    return (
        question(_title(request), agent),
        *_subject(request, folder),
        *_grounds(request, folder),
    )


def _title(request: ApprovalRequest) -> str:
    match request:
        case ExecApprovalRequest(terminal_id=None):
            return f"Run this command{' outside the sandbox' * request.escalated}?"
        case ExecApprovalRequest():
            where = ", which is outside the sandbox" * request.escalated
            return f"Type this into terminal {request.terminal_id}{where}?"
        case PatchApprovalRequest():
            return f"Make these changes{' outside the sandbox' * request.escalated}?"
        case ToolApprovalRequest():
            return f"Call {exact(request.tool)}?"
        case PermissionsRequest():
            return "Widen the sandbox?"


def _subject(request: ApprovalRequest, folder: str) -> Iterator[Block]:
    match request:
        case ExecApprovalRequest():
            first, *rest = exact(request.command, lines=True).split("\n")
            yield heading((first, "cyan"), mark="  $ ")
            yield from (line((each, "cyan"), mark="  > ") for each in rest)
        case PatchApprovalRequest():
            changes = (attrs.evolve(x, diff=exact(x.diff, lines=True)) for x in request.changes)
            yield from changed_files(changes, folder, proposed=True)
        case ToolApprovalRequest():
            yield heading((exact(request.arguments), "cyan"), mark="  ")
        case PermissionsRequest():
            yield from (line((each, "cyan"), mark="  + ") for each in _grants(request))


def _grounds(request: ApprovalRequest, folder: str) -> Iterator[Block]:
    grounds = {}
    if isinstance(request, ExecApprovalRequest) and request.cwd != folder:
        grounds["Folder"] = request.cwd
    if not isinstance(request, PermissionsRequest):
        grounds["Reason"] = request.reason
    if isinstance(request, ExecApprovalRequest | PermissionsRequest) and request.justification:
        grounds["The model says"] = request.justification[:JUSTIFICATION_CHARS]
    for place, (label, text) in enumerate(grounds.items()):
        yield (line if place else heading)((f"{label}: ", "dim"), exact(text), mark="  ")


def _grants(request: PermissionsRequest) -> list[str]:
    return [
        *(f"write in {exact(path)}" for path in request.writable),
        *(f"read {exact(path)}" for path in request.readable),
        *["use the network"] * request.network,
    ]


def approval_choices(request: ApprovalRequest) -> dict[Choice, Decision]:
    scope = {
        ExecApprovalRequest: "this command",
        PatchApprovalRequest: "these files",
        ToolApprovalRequest: "any call of this tool",
        PermissionsRequest: "this",
    }[type(request)]
    once = "Yes, for this turn" if isinstance(request, PermissionsRequest) else "Yes"
    choices: dict[Choice, Decision] = {
        Choice(once, key="y"): "approved",
        Choice(f"Yes, and allow {scope} for the session", key="a"): "approved_for_session",
    }
    if isinstance(request, ExecApprovalRequest) and request.proposed_rule:
        prefix = exact(shlex.join(request.proposed_rule))
        choices[Choice(f"Yes, and always allow `{prefix} …`", key="p")] = "approved_with_rule"
    return choices | {
        Choice("No", key="n"): "denied",
        Choice("No, and say why", key="w"): Denied(""),
    }


def answered(request: Request, answer: Answer | None, folder: str, guardian: bool) -> list[Block]:
    """What stays in the scrollback."""
    match request, answer:
        case QuestionsRequest(questions), Answers(by_id):
            return [
                block
                for each in questions
                for block in (
                    heading(each.question, mark="? ", style="yellow"),
                    line((", ".join(by_id.get(each.id, ["no answer"])), "cyan"), mark=UNDER),
                )
            ]
        case ElicitationRequest(), Elicited(action):
            outcome = "Answered" if action == "accept" else "Declined"
            return [
                heading((outcome, "bold"), f" {request.server}: {request.message[:SUMMARY_CHARS]}")
            ]
    if answer is None or not isinstance(request, ApprovalRequest):
        return []
    verb = _APPROVED.get(answer) if isinstance(answer, str) else None
    title = heading(
        (f"{verb or 'Denied'}{' by the Guardian' * guardian}:", "bold"),
        f" {_summary(request, folder)[:SUMMARY_CHARS]}",
        mark="✔ " if verb else "✘ ",
        style="green" if verb else "red",
        wrap=False,
    )
    return [title]


def _summary(request: ApprovalRequest, folder: str) -> str:
    match request:
        case ExecApprovalRequest():
            return exact(request.command)
        case PatchApprovalRequest():
            return ", ".join(short_path(change.path, folder) for change in request.changes)
        case ToolApprovalRequest():
            return exact(request.tool)
        case PermissionsRequest():
            return ", ".join(_grants(request))
