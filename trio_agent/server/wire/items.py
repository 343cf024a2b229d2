"""Messages and the like as Codex's thread items, and turns around them."""

from collections.abc import Iterable

from ... import AgentMessage, Reasoning, ShellCommand, TurnAborted, TurnComplete, UserMessage
from ...protocol.items import Mail
from ..rpc import Json
from .commands import command_item
from .errors import turn_error

HIDDEN_TURNS = ("rollback", "inject")
"""The kinds of turn that Codex's protocol has as plain requests."""

Message = UserMessage | AgentMessage | Reasoning | ShellCommand | Mail


def item_of(item: Message, cwd: str, *, done: bool = True) -> Json:
    match item:
        case AgentMessage():
            return {"type": "agentMessage", "id": item.id, "text": item.text, "phase": item.phase}
        case UserMessage(from_hook=True):
            fragment = {"hookRunId": item.id, "text": item.text}
            return {"type": "hookPrompt", "id": item.id, "fragments": [fragment]}
        case UserMessage():
            content = [_text(item.text), *({"type": "image", "url": x.url} for x in item.images)]
            fields: Json = {"clientId": item.client_id, "content": content}
            return {"type": "userMessage", "id": item.id, **fields}
        case Mail(kind="task") if item.author.startswith("/"):
            return {"type": "userMessage", "id": item.id, "content": [_text(item.text)]}
        case Mail():
            fields = {"name": item.author, "output": item.text}
            return {"type": "functionCallOutput", "id": item.id, **fields}
        case Reasoning():
            parts = {"summary": item.summary, "content": item.content}
            return {"type": "reasoning", "id": item.id, **parts}
        case ShellCommand():
            ending = "completed" if item.exit_code == 0 else "failed"
            return command_item(item.id, item.command, cwd) | {
                "source": "userShell",
                "status": ending if done else "inProgress",
                "exitCode": item.exit_code,
                "aggregatedOutput": item.output or None,
            }


def _text(text: str) -> Json:
    return {"type": "text", "text": text, "text_elements": []}


def review_entered(turn_id: str, subject: str) -> Json:
    return {"type": "enteredReviewMode", "id": f"{turn_id}_entered", "review": subject}


def review_exited(turn_id: str, findings: str) -> Json:
    return {"type": "exitedReviewMode", "id": f"{turn_id}_exited", "review": findings}


def compaction(turn_id: str, number: int) -> Json:
    return {"type": "contextCompaction", "id": f"{turn_id}_compaction_{number}"}


def turn_of(
    turn_id: str,
    ending: TurnComplete | TurnAborted | None = None,
    items: Iterable[Json] = (),
    view: str = "notLoaded",
) -> Json:
    error = ending.error if isinstance(ending, TurnComplete) else None
    status = "inProgress"
    if ending is not None:
        status = "interrupted" if isinstance(ending, TurnAborted) else "completed"
    return {
        "id": turn_id,
        "items": list(items),
        "itemsView": view,
        "status": "failed" if error else status,
        "error": error and turn_error(error),
        "durationMs": ending and round(ending.duration * 1000),
    }
