"""What a running call can ask of the user or the client, and the answers."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Literal, get_args

import attrs
from attrs.validators import deep_iterable, deep_mapping, in_, instance_of, optional

from .changes import FileChange

Verdict = Literal["approved", "approved_for_session", "approved_with_rule", "denied", "abort"]


@attrs.frozen
class Denied:
    """A denial with a reason, which the model gets."""

    reason: str = attrs.field(validator=instance_of(str))


Decision = Verdict | Denied


def check_decision(decision: object) -> Decision:
    if isinstance(decision, Denied):
        return decision
    verdicts: tuple[Verdict, ...] = get_args(Verdict)
    if decision not in verdicts:
        raise ValueError(f"A decision is Denied(reason) or one of {verdicts}, not {decision!r}.")
    return verdicts[verdicts.index(decision)]


@attrs.frozen(kw_only=True)
class ExecApprovalRequest:
    type: ClassVar[Literal["exec_approval"]] = "exec_approval"
    command: str
    cwd: str
    escalated: bool
    """Whether it would run outside the sandbox."""
    by_rule: bool = False
    """Whether a rule asks for this question."""
    reason: str
    """Why the runtime asks."""
    justification: str = ""
    """The model's own words, which may be untrue."""
    proposed_rule: tuple[str, ...] | None = None
    """The prefix that "approved_with_rule" would allow from now on."""
    terminal_id: int | None = None
    """Set if `command` is text to be typed into that running terminal."""

    @property
    def scope(self) -> set[Hashable]:
        """What "approved_for_session" covers."""
        return {(self.type, self.command, self.cwd, self.escalated, self.terminal_id)}


@attrs.frozen(kw_only=True)
class PatchApprovalRequest:
    type: ClassVar[Literal["patch_approval"]] = "patch_approval"
    changes: tuple[FileChange, ...]
    escalated: bool
    """Whether it writes where the sandbox forbids."""
    reason: str

    @property
    def scope(self) -> set[Hashable]:
        paths = (path for change in self.changes for path in (change.path, change.move_to) if path)
        return {(self.type, path, self.escalated) for path in paths}


@attrs.frozen(kw_only=True)
class ToolApprovalRequest:
    type: ClassVar[Literal["tool_approval"]] = "tool_approval"
    tool: str
    arguments: str
    reason: str = "This tool needs approval."

    @property
    def scope(self) -> set[Hashable]:
        return {(self.type, self.tool)}


@attrs.frozen(kw_only=True)
class PermissionsRequest:
    """Wider bounds for the sandbox: for this turn if "approved", or for the session."""

    type: ClassVar[Literal["permissions"]] = "permissions"
    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    network: bool = False
    justification: str = ""

    @property
    def scope(self) -> set[Hashable]:
        return {(self.type, self.writable, self.readable, self.network)}


@attrs.frozen
class Option:
    label: str
    description: str = ""


@attrs.frozen
class Question:
    id: str
    header: str
    question: str
    options: tuple[Option, ...] = ()


@attrs.frozen
class QuestionsRequest:
    type: ClassVar[Literal["questions"]] = "questions"
    questions: tuple[Question, ...]


@attrs.frozen
class Answers:
    """What was chosen or typed, by the question's id."""

    by_id: Mapping[str, Sequence[str]] = attrs.field(
        validator=deep_mapping(
            instance_of(str), deep_iterable(instance_of(str), instance_of((list, tuple)))
        )
    )


@attrs.frozen(kw_only=True)
class ElicitationRequest:
    """An MCP server wants a form filled in, or a page visited."""

    type: ClassVar[Literal["elicitation"]] = "elicitation"
    server: str
    message: str
    schema: Mapping[str, Any] | None = None
    url: str | None = None


@attrs.frozen
class Elicited:
    action: Literal["accept", "decline", "cancel"] = attrs.field(
        validator=in_(("accept", "decline", "cancel"))
    )
    content: dict[str, Any] | None = attrs.field(
        default=None, validator=optional(instance_of(dict))
    )


@attrs.frozen(kw_only=True)
class ClientToolRequest:
    type: ClassVar[Literal["client_tool"]] = "client_tool"
    tool: str
    arguments: str


@attrs.frozen
class ClientToolResult:
    text: str = attrs.field(validator=instance_of(str))
    success: bool = True


ApprovalRequest = (
    ExecApprovalRequest | PatchApprovalRequest | ToolApprovalRequest | PermissionsRequest
)
InputRequest = QuestionsRequest | ElicitationRequest | ClientToolRequest
Request = ApprovalRequest | InputRequest
Answer = Decision | Answers | Elicited | ClientToolResult

Approver = Callable[[ApprovalRequest], Awaitable[Decision]]
Answerer = Callable[[InputRequest], Awaitable[Answers | Elicited | ClientToolResult]]

_ANSWER_TYPES: dict[type, type[Answers | Elicited | ClientToolResult]] = {
    QuestionsRequest: Answers,
    ElicitationRequest: Elicited,
    ClientToolRequest: ClientToolResult,
}


def check_answer(request: Request, answer: object) -> Answer:
    """Raises `ValueError` for an answer of the wrong kind."""
    if isinstance(request, ApprovalRequest):
        return check_decision(answer)
    if not isinstance(answer, kind := _ANSWER_TYPES[type(request)]):
        raise ValueError(f"A {request.type} request takes {kind.__name__}, not {answer!r}.")
    return answer


def refusal_of(request: Request, reason: str) -> Answer:
    """The answer that stands in when there is none."""
    match request:
        case QuestionsRequest():
            return Answers({})
        case ElicitationRequest():
            return Elicited("decline")
        case ClientToolRequest():
            return ClientToolResult(reason, success=False)
    return Denied(reason)
