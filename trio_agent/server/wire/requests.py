"""What a call asks as one of Codex's server requests, and the client's answer to it."""

from typing import Any

from ... import (
    Answers,
    ClientToolRequest,
    ClientToolResult,
    Denied,
    ElicitationRequest,
    Elicited,
    ExecApprovalRequest,
    PatchApprovalRequest,
    PermissionsRequest,
    QuestionsRequest,
    RequestOpened,
    ToolApprovalRequest,
)
from ...protocol.requests import Answer, Request, Verdict
from ...tools.arguments import mcp_names, parsed
from ..rpc import Json, RpcError, optional, required
from .commands import command_fields

_DECISIONS: dict[str, Verdict] = {
    "accept": "approved",
    "acceptForSession": "approved_for_session",
    "decline": "denied",
    "cancel": "abort",
}
_NO_FIELDS = {"type": "object", "properties": {}}
_ELICIT = "mcpServer/elicitation/request"


def server_request(opened: RequestOpened, cwd: str, now_ms: int) -> tuple[str, Json]:
    """The method, and the parameters beside the thread's and the turn's ids."""
    of_item = {"itemId": opened.item_id, "startedAtMs": now_ms}
    match request := opened.request:
        case ExecApprovalRequest():
            return "item/commandExecution/requestApproval", of_item | _exec_fields(request)
        case PatchApprovalRequest():
            return "item/fileChange/requestApproval", of_item | {"reason": request.reason}
        case PermissionsRequest():
            wanted = {"permissions": _profile(request), "reason": request.justification or None}
            return "item/permissions/requestApproval", {**of_item, "cwd": cwd, **wanted}
        case ToolApprovalRequest():
            server, tool = mcp_names(request.tool) or (request.tool, "")
            message = f"Allow {tool or server} with {request.arguments}? {request.reason}"
            meta = {"codex_approval_kind": "mcp_tool_call"}
            return _ELICIT, {"serverName": server, "_meta": meta, **_form(message, None)}
        case ElicitationRequest(url=None):
            return _ELICIT, {"serverName": request.server, **_form(request.message, request.schema)}
        case ElicitationRequest():
            page = {"mode": "url", "url": request.url, "elicitationId": opened.request_id}
            return _ELICIT, {"serverName": request.server, "message": request.message, **page}
        case QuestionsRequest():
            fields = {"itemId": opened.item_id, "isBlocking": True}
            return "item/tool/requestUserInput", {**fields, "questions": _questions(request)}
        case ClientToolRequest():
            call = {"tool": request.tool, "arguments": parsed(request.arguments)}
            return "item/tool/call", {"callId": opened.item_id, **call}


def read_answer(request: Request, result: Json) -> Answer:
    """Raises `RpcError` unless it is a clear answer."""
    match request:
        case ExecApprovalRequest(proposed_rule=tuple(rule)) if result.get("decision") == _with_rule(
            rule
        ):
            return "approved_with_rule"
        case ExecApprovalRequest() | PatchApprovalRequest():
            return _verdict(required(result, "decision"))
        case ToolApprovalRequest():
            return _verdict(required(result, "action"))
        case PermissionsRequest():
            if not _covers(required(result, "permissions", Json), request):
                return Denied("The user did not grant all of it. Ask for less, or do without.")
            return "approved_for_session" if result.get("scope") == "session" else "approved"
        case ElicitationRequest():
            if (action := required(result, "action")) not in ("accept", "decline", "cancel"):
                raise RpcError(f"{action!r} is not an action.")
            return Elicited(action, optional(result, "content", Json))
        case QuestionsRequest():
            given = required(result, "answers", dict[str, Json])
            return Answers({id: required(each, "answers", list[str]) for id, each in given.items()})
        case ClientToolRequest():
            parts = required(result, "contentItems", list[Json])
            texts = (optional(part, "text") or "[Media is left out here.]" for part in parts)
            return ClientToolResult("\n".join(texts), required(result, "success", bool))


def reviewed_action(request: Request, request_id: str, cwd: str) -> Json:
    """What the Guardian is deciding on."""
    match request:
        case ExecApprovalRequest(terminal_id=None):
            command = command_fields(request.command, request.cwd)["command"]
            fields = {"source": "unifiedExec", "command": command, "cwd": request.cwd}
            return {"type": "command", **fields}
        case ExecApprovalRequest():
            typed = {"processId": str(request.terminal_id), "stdin": request.command}
            return {"type": "writeStdin", "approvalId": request_id, "cwd": request.cwd, **typed}
        case PatchApprovalRequest():
            files = [change.path for change in request.changes]
            return {"type": "applyPatch", "cwd": cwd, "files": files}
        case PermissionsRequest():
            return {"type": "requestPermissions", "permissions": _profile(request)}
    assert isinstance(request, ToolApprovalRequest)
    server, tool = mcp_names(request.tool) or (request.tool, "")
    return {"type": "mcpToolCall", "server": server, "toolName": tool}


def _verdict(word: str) -> Verdict:
    if word not in _DECISIONS:
        raise RpcError(f"{word!r} is not a decision.")
    return _DECISIONS[word]


def _with_rule(rule: tuple[str, ...]) -> Json:
    return {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": list(rule)}}


def _exec_fields(request: ExecApprovalRequest) -> Json:
    rule, typed = request.proposed_rule, request.terminal_id is not None
    said = f" The model says: {request.justification}" if request.justification else ""
    return {
        **command_fields(request.command, request.cwd),
        **({"command": request.command} if typed else {}),
        "kind": "writeStdin" if typed else "command",
        "reason": request.reason + said,
        "proposedExecpolicyAmendment": rule,
        "availableDecisions": [*_DECISIONS, *([_with_rule(rule)] if rule else [])],
    }


def _form(message: str, schema: Any) -> Json:
    return {"mode": "form", "message": message, "requestedSchema": _plain_form(schema or {})}


def _plain_form(schema: Any) -> Json:
    """Codex's clients refuse a form with keys beyond these, such as a title."""
    return _NO_FIELDS | {key: schema[key] for key in ("properties", "required") if key in schema}


def _questions(request: QuestionsRequest) -> list[Json]:
    return [
        {
            "id": each.id,
            "header": each.header,
            "question": each.question,
            "isOther": True,
            "options": [{"label": x.label, "description": x.description} for x in each.options],
        }
        for each in request.questions
    ]


def _profile(request: PermissionsRequest) -> Json:
    files = {"read": request.readable, "write": request.writable}
    return {"fileSystem": files, "network": {"enabled": request.network}}


def _covers(granted: Json, request: PermissionsRequest) -> bool:
    files = optional(granted, "fileSystem", Json) or {}
    network = optional(granted, "network", Json) or {}
    writable = set(optional(files, "write", list[str]) or ())
    readable = writable.union(optional(files, "read", list[str]) or ())
    return (
        writable.issuperset(request.writable)
        and readable.issuperset(request.readable)
        and (network.get("enabled") is True or not request.network)
    )
