"""A thread's settings, from Codex's parameters and back."""

from typing import Any, Literal

import attrs

from ... import GranularApproval, Settings, Workspace
from ...protocol.settings import SandboxMode
from ..rpc import Json, RpcError, optional, refuse_others, required

_MODES: dict[str, SandboxMode] = {
    "readOnly": "read-only",
    "workspaceWrite": "workspace-write",
    "dangerFullAccess": "danger-full-access",
}
_WRITE_OPTIONS: dict[str, tuple[str, Any, object]] = {
    "writableRoots": ("writable_roots", list[str], []),
    "networkAccess": ("network_access", bool, False),
    "excludeSlashTmp": ("exclude_slash_tmp", bool, False),
    "excludeTmpdirEnvVar": ("exclude_tmpdir_env_var", bool, False),
}


def settings_in(params: Json) -> Settings:
    reviewer = optional(
        params, "approvalsReviewer", Literal["user", "auto_review", "guardian_subagent"]
    )
    summary = optional(params, "summary", Literal["auto", "concise", "detailed", "none"])
    policy = optional(params, "sandboxPolicy", Json)
    return Settings(
        model=optional(params, "model"),
        reasoning_effort=optional(params, "effort"),
        reasoning_summary="" if summary == "none" else summary,  # servers know no "none"
        sandbox_mode=optional(params, "sandbox", SandboxMode) if policy is None else _mode(policy),
        approval_policy=_approval_policy(params),
        approvals_reviewer="auto_review" if reviewer == "guardian_subagent" else reviewer,
    )


def sandbox_keys(params: Json) -> Json:
    """The config keys that a `sandboxPolicy` sets beside its mode. It states a whole policy."""
    policy = optional(params, "sandboxPolicy", Json)
    if policy is None or _mode(policy) != "workspace-write":
        return {}
    return {
        f"sandbox_workspace_write.{key}": optional(policy, name, kind) or default
        for name, (key, kind, default) in _WRITE_OPTIONS.items()
    }


def _mode(policy: Json) -> SandboxMode:
    if (kind := required(policy, "type")) not in _MODES:
        raise RpcError(f"trio-agent has no sandbox policy {kind!r}. It has {', '.join(_MODES)}.")
    known = {"type", *(_WRITE_OPTIONS if kind == "workspaceWrite" else ())}
    refuse_others(policy, known, f"the sandbox policy {kind}")
    return _MODES[kind]


def _approval_policy(params: Json) -> Any:
    if not isinstance(policy := params.get("approvalPolicy"), dict):
        return optional(params, "approvalPolicy", Literal["untrusted", "on-request", "never"])
    kinds = required(policy, "granular", Json)
    return GranularApproval(
        **{name: bool(optional(kinds, name, bool)) for name in attrs.fields_dict(GranularApproval)}
    )


def thread_settings(settings: Settings, workspace: Workspace, provider: str) -> Json:
    """What the replies to start, resume and fork have in common with `thread/settings/updated`."""
    policy = settings.approval_policy
    return {
        "model": settings.model,
        "modelProvider": provider,
        "cwd": str(workspace.path),
        "approvalPolicy": {"granular": attrs.asdict(policy)}
        if isinstance(policy, GranularApproval)
        else {"on-failure": "on-request"}.get(policy or "", policy),
        "approvalsReviewer": settings.approvals_reviewer,
    }


def sandbox_policy(settings: Settings, workspace: Workspace) -> Json:
    match settings.sandbox_mode:
        case "read-only":
            return {"type": "readOnly", "networkAccess": False}
        case "danger-full-access":
            return {"type": "dangerFullAccess"}
    temp = set(map(str, workspace.temp_folders))
    return {
        "type": "workspaceWrite",
        "writableRoots": list(map(str, workspace.writable_roots)),
        "networkAccess": bool(workspace.network),
        "excludeSlashTmp": "/tmp" not in temp,
        "excludeTmpdirEnvVar": not temp,
    }


def settings_update(settings: Settings, workspace: Workspace, provider: str) -> Json:
    mode = {"model": settings.model, "reasoning_effort": settings.reasoning_effort}
    return thread_settings(settings, workspace, provider) | {
        "sandboxPolicy": sandbox_policy(settings, workspace),
        "effort": settings.reasoning_effort,
        "summary": settings.reasoning_summary or None,
        "collaborationMode": {"mode": "default", "settings": mode},
    }
