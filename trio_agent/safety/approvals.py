"""What needs a question, and which questions a policy lets through."""

from typing import TYPE_CHECKING

from ..protocol.requests import (
    ApprovalRequest,
    ElicitationRequest,
    ExecApprovalRequest,
    PatchApprovalRequest,
    PermissionsRequest,
    Request,
)
from ..protocol.settings import GranularApproval, Settings

if TYPE_CHECKING:
    from .policy import Verdict


def why_ask(verdict: Verdict, settings: Settings, *, escalated: bool) -> str | None:
    """Why a command that is not forbidden needs approval, if it does."""
    by_rule = verdict.reason if verdict.decision == "prompt" or verdict.dangerous else ""
    if escalated:  # whatever the rules allow
        return f"It would run with more rights than the sandbox gives. {by_rule}".strip()
    if verdict.decision is not None:
        return by_rule or None
    if settings.approval_policy == "untrusted" and not verdict.known_safe:
        return by_rule or 'The policy "untrusted" asks before all but plain reads.'
    return None if settings.sandbox_mode == "danger-full-access" else by_rule or None


def may_ask(request: Request, settings: Settings) -> bool:
    policy = settings.approval_policy
    if not isinstance(policy, GranularApproval):
        return policy != "never" or not isinstance(request, ApprovalRequest | ElicitationRequest)
    match request:
        case ExecApprovalRequest(by_rule=True) if not policy.rules:
            return False
        case ExecApprovalRequest() | PatchApprovalRequest():
            return policy.sandbox_approval if request.escalated else policy.rules
        case PermissionsRequest():
            return policy.request_permissions
        case ElicitationRequest():
            return policy.mcp_elicitations
    return True
