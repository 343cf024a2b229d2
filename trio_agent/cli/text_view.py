"""Events as text for a person."""

import json

from .. import (
    AgentMessage,
    ErrorEvent,
    Event,
    ItemCompleted,
    ItemStarted,
    ReasoningDelta,
    StreamError,
    TextDelta,
    ToolCall,
    ToolOutput,
    ToolOutputDelta,
    ToolProgress,
    TurnAborted,
    WarningEvent,
)
from ..protocol.text import shorten
from .console import STDERR, Console

SHOWN_CHARS = 2000


def command_line(call: ToolCall) -> str | None:
    """What the call asks to run, if it is a command."""
    try:
        command = json.loads(call.arguments)["cmd"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return command if call.name == "exec_command" and isinstance(command, str) else None


class TextView:
    """Streams the model's words to `answers`, and all else to `progress`."""

    def __init__(self, console: Console, *, answers: int, progress: int = STDERR) -> None:
        self._console = console
        self._answers = answers
        self._progress = progress
        self._streamed: set[str] = set()

    def show(self, event: Event) -> None:
        console = self._console
        match event:
            case TextDelta() | ReasoningDelta() | ToolOutputDelta():
                self._streamed.add(event.item_id)
                to = self._answers if isinstance(event, TextDelta) else self._progress
                console.show(event.text, to)
            case ItemStarted(item=ToolCall() as call):
                command = command_line(call)
                self._note(f"$ {command}" if command else f"{call.name} {call.arguments}")
            case ItemCompleted(item=AgentMessage(id=id, text=text)) if id not in self._streamed:
                console.line(text, self._answers)
            case ItemCompleted(output=ToolOutput() as output):
                self._note(f"-> {self._outcome(output)}")
            case ItemCompleted():
                console.end_line()
            case ToolProgress():
                self._note(event.message)
            case StreamError():
                console.line(f"warning: {event.error} Trying again in {event.delay:.1f} s.")
            case WarningEvent():
                console.line(f"warning: {event.message}")
            case ErrorEvent():
                console.line(f"Error: {event.error}")
            case TurnAborted():
                self._note(f"[{event.reason}]")

    def _note(self, text: str) -> None:
        self._console.line(text, self._progress)

    def _outcome(self, output: ToolOutput) -> str:
        if output.exit_code is not None:
            return f"exit code {output.exit_code}"
        return (
            "interrupted" if output.status == "interrupted" else shorten(output.text, SHOWN_CHARS)
        )
