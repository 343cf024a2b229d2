"""Events as text for a person."""

from .. import (
    AgentMessage,
    CompactionStarted,
    ErrorEvent,
    Event,
    FilesChanged,
    ItemCompleted,
    ItemStarted,
    PlanUpdated,
    ReasoningDelta,
    ReviewProgress,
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
from ..tools.arguments import command_line
from .console import STDERR, Console

SHOWN_CHARS = 2000
_PLAN_MARKS = {"pending": " ", "in_progress": ">", "completed": "x"}


def _heading(call: ToolCall) -> str:
    if command := command_line(call):
        return f"$ {command}"
    has_its_own_event = call.name in ("apply_patch", "update_plan")
    return call.name if has_its_own_event else f"{call.name} {call.arguments}"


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
            case CompactionStarted():
                self._note("[compacting the thread]")
            case ItemStarted(item=ToolCall() as call) | ReviewProgress(call=call):
                self._note(_heading(call), bold=True)
            case FilesChanged():
                for change in event.changes:
                    self._note(f"{change.kind} {change.move_to or change.path}", bold=True)
                    console.show(shorten(change.diff, SHOWN_CHARS), self._progress)
            case PlanUpdated():
                for step in event.plan:
                    self._note(f"[{_PLAN_MARKS[step.status]}] {step.step}", fg="cyan")
            case ItemCompleted(item=AgentMessage(id=id, text=text)) if id not in self._streamed:
                console.line(text, self._answers)
            case ItemCompleted(output=ToolOutput() as output):
                colour = "green" if output.status == "completed" else "red"
                self._note(f"-> {self._outcome(output)}", fg=colour)
            case ItemCompleted():
                console.end_line()
            case ToolProgress():
                self._note(event.message)
            case StreamError():
                console.warn(f"{event.error} Trying again in {event.delay:.1f} s.")
            case WarningEvent():
                console.warn(event.message)
            case ErrorEvent():
                console.line(f"Error: {event.error}", fg="red")
            case TurnAborted():
                self._note(f"[{event.reason}]")

    def _note(self, text: str, **style: object) -> None:
        self._console.line(text, self._progress, **style)

    def _outcome(self, output: ToolOutput) -> str:
        if output.exit_code is not None:
            return f"exit code {output.exit_code}"
        if output.status == "interrupted":
            return "interrupted"
        # What follows that line was shown as it came.
        text = (
            output.text.partition("\nOutput:\n")[0]
            if output.call_id in self._streamed
            else output.text
        )
        return shorten(text.rstrip(), SHOWN_CHARS)
