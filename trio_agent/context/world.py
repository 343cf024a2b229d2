"""Tell the model where it is, and what it may do there."""

from datetime import datetime
from pathlib import Path

from ..protocol.items import Notice
from ..protocol.settings import GranularApproval, Settings
from ..safety.permissions import PROTECTED_NAMES, Permissions
from .notices import standing

_ESCALATE = (
    "If the sandbox blocks a command that the task needs, call exec_command with "
    'sandbox_permissions="require_escalated" and a one-sentence justification. '
    "That asks for approval, so do not ask in a message first."
)
_STAY_INSIDE = "Do not ask to leave the sandbox: work within it, or report what blocks you."
_POLICIES = {
    "untrusted": "Commands need approval, except plain reads and those that a rule allows.",
    "on-failure": "When the sandbox stops a command, approval is sought to run it again outside.",
    "on-request": "Most commands run without a question.",
    "never": "Whatever needs approval is refused.",
}
_QUESTIONS = {
    "sandbox_approval": "leaving the sandbox",
    "rules": "commands that need approval under the rules",
    "mcp_elicitations": "questions from MCP servers",
    "request_permissions": "request_permissions",
}


def environment_notice(cwd: Path, shell: str) -> Notice:
    now = datetime.now().astimezone()
    return standing(
        "environment",
        f"Working folder: {cwd}\nShell: {shell}\nDate: {now:%Y-%m-%d}\nTimezone: {now:%Z (%z)}",
    )


def permissions_notice(permissions: Permissions, settings: Settings) -> Notice:
    policy = settings.approval_policy or "on-request"
    lines = [f"Sandbox mode: {permissions.mode}."]
    if permissions.mode == "danger-full-access":
        lines += ["There is no sandbox: files and the network are open to you.", _approval(policy)]
    else:
        may_leave = policy != "never" if isinstance(policy, str) else policy.sandbox_approval
        lines += [
            "You may read any file outside the user's credential stores.",
            _writing(permissions),
            _network(permissions.network),
            _approval(policy),
            _ESCALATE if may_leave else _STAY_INSIDE,
        ]
    return standing("permissions", "\n".join(lines))


def _writing(permissions: Permissions) -> str:
    roots = permissions.writable_roots
    if permissions.mode == "workspace-write":
        roots = (permissions.root, *roots, *permissions.temp_folders)
    if not roots:
        return "Writable roots: none."
    return (
        f"Writable roots: {', '.join(map(str, dict.fromkeys(roots)))}. "
        f"These stay read-only in the project: {', '.join(PROTECTED_NAMES)}."
    )


def _network(network: bool | tuple[str, ...]) -> str:
    if not network:
        return "Network: off."
    return "Network: on." if network is True else f"Network: only {', '.join(network)}."


def _approval(policy: str | GranularApproval) -> str:
    if isinstance(policy, str):
        return f"Approval policy: {policy}. {_POLICIES[policy]}"
    refused = [what for name, what in _QUESTIONS.items() if not getattr(policy, name)]
    return f"Approval policy: granular. Refused without asking: {'; '.join(refused) or 'nothing'}."
