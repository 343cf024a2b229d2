"""Events as blocks. It has no I/O and no clock: the same events and times give the same blocks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import attrs

from ... import (
    AgentEvent,
    AgentMessage,
    AgentStatusChanged,
    Compacted,
    Compaction,
    CompactionStarted,
    ErrorEvent,
    Event,
    FilesChanged,
    GuardianStarted,
    HookCompleted,
    HookStarted,
    Item,
    ItemCompleted,
    ItemStarted,
    Mail,
    McpServerChanged,
    Notice,
    PlanStep,
    PlanUpdated,
    QuestionsRequest,
    Reasoning,
    ReasoningDelta,
    RequestOpened,
    RequestResolved,
    ReviewOutput,
    ReviewProgress,
    RolledBack,
    ShellCommand,
    StreamError,
    TerminalEnded,
    TextDelta,
    TokenCount,
    ToolCall,
    ToolOutput,
    ToolOutputDelta,
    ToolProgress,
    TurnAborted,
    TurnComplete,
    TurnStarted,
    UserMessage,
    WarningEvent,
    history,
)
from ...protocol.citations import split_citations
from ...protocol.requests import Request
from ...protocol.text import shorten
from ...tools.arguments import fields_of, patch_in
from .blocks import POINTER, Block, Diff, counted, error, heading, line, warning
from .calls import DIFF_LINES, Call, Printed, changed_files, outcome_of, plan_of
from .markdown import MarkdownStream
from .requests import answered

PAST_ITEMS = 300
MESSAGE_CHARS = 10_000
"""Of the user's own message, or of an error."""
SHOWN_AT_ONCE = 6
"""Running calls, sub-agents or waiting steers."""
LONG_TURN_SECONDS = 10

_THOUGHT = "dim italic"
_SPINNER = "◐◓◑◒"
_DOING = {"compact": "Compacting", "review": "Reviewing", "rollback": "Rolling back"}


@attrs.define
class _Asked:
    request: Request
    agent: str
    by_the_guardian: bool = False


class View:
    def __init__(self, folder: str) -> None:
        self.tokens: int | None = None
        """The thread's size, if the server has counted it since it last shrank."""
        self.waiting: dict[str, str] = {}
        """Input that no turn has taken up yet, by its submission."""
        self.agents: dict[str, str] = {}
        """What each sub-agent that is at work did last."""
        self._folder = folder
        self._turn: TurnStarted | None = None
        self._started_at = 0.0
        self._stop_asked_at: float | None = None
        self._aside = ""
        self._streams: dict[str, MarkdownStream] = {}
        self._thought_part: object = None
        self._calls: dict[str, Call] = {}
        self._asked: dict[str, _Asked] = {}

    @property
    def busy(self) -> bool:
        return bool(self._turn or self.agents)

    def asker_of(self, request: Request) -> str | None:
        """A sub-agent's path, "" for the main agent, or None if its event is still to come."""
        return next((each.agent for each in self._asked.values() if each.request is request), None)

    def stop_asked(self, at: float) -> None:
        if self._stop_asked_at is None:
            self._stop_asked_at = at

    def take(self, event: Event, now: float) -> list[Block]:
        """What the event adds to the scrollback."""
        match event:
            case TextDelta():
                self._aside = ""
                return self._stream(event.item_id, "").feed(event.text)
            case ReasoningDelta():
                part = event.item_id, event.part, event.index
                gap, self._thought_part = "\n\n" * (part != self._thought_part), part
                return self._stream(event.item_id, _THOUGHT).feed(gap + event.text)
            case ToolOutputDelta() if call := self._calls.get(event.item_id):
                call.output.add(event.text)
            case ToolProgress() if call := self._calls.get(event.item_id):
                call.progress = event.message
            case ItemStarted(item=ToolCall() | ShellCommand() as item) | ReviewProgress(call=item):
                self._calls[item.id], self._aside = Call(item), ""
            case ItemCompleted():
                return list(self._completed(event.item, event.output))
            case ReviewOutput() if call := self._calls.pop(event.output.call_id, None):
                return call.finished(event.output)
            case FilesChanged():
                self._mark_shown(event.item_id)
                return list(changed_files(event.changes, self._folder))
            case PlanUpdated():
                return list(plan_of(event.plan, event.explanation))
            case RequestOpened() | GuardianStarted() | RequestResolved():
                return self._follow_request(event, "")
            case AgentEvent():
                return self._of_an_agent(event.agent, event.event)
            case TurnStarted():
                self._turn, self._started_at = event, now
            case TurnComplete() | TurnAborted():
                return self._ended(event, now)
            case TokenCount():
                self.tokens, self._aside = event.last.total_tokens or None, ""
            case _:
                return self._notes(event)
        return []

    def past(self, items: Sequence[Item]) -> list[Block]:
        """A resumed thread, much as it looked."""
        shown = items[-PAST_ITEMS:]
        outputs = {each.call_id: each for each in shown if isinstance(each, ToolOutput)}
        blocks = []
        if earlier := len(items) - len(shown):
            blocks.append(heading((f"… {counted(earlier, 'earlier item')}", "dim")))
        for item in shown:
            match item:
                case ToolCall() if (
                    output := outputs.get(item.id)
                ) and output.status == "completed":
                    blocks += _stored_call(item) or Call(item).finished(output)
                case ToolCall():
                    blocks += self._completed(item, outputs.get(item.id))
                case history.TURN_ABORTED:
                    blocks.append(error("Interrupted"))
                case Notice(kind=history.SUMMARY) | Compaction():
                    blocks.append(heading(("The thread was compacted here.", "dim")))
                case _:
                    blocks += self._completed(item, None)
        return blocks

    def activity(self, now: float) -> tuple[Block, ...]:
        """What is going on, for the rows above the input."""
        blocks = [block for each in self._streams.values() if (block := each.unsettled)]
        for call in list(self._calls.values())[:SHOWN_AT_ONCE]:
            blocks += call.running()
        if self.busy:
            blocks.append(self._working(now))
        for path, doing in list(self.agents.items())[:SHOWN_AT_ONCE]:
            blocks.append(line((path, "magenta"), (f"  {doing}", "dim"), wrap=False))
        for text in list(self.waiting.values())[-SHOWN_AT_ONCE:]:
            start = " ".join(text[:300].split())
            blocks.append(line((start, "italic"), mark="  ↳ ", style="cyan", wrap=False))
        return tuple(blocks)

    def _working(self, now: float) -> Block:
        doing, clock = "Sub-agents are working", ""
        if self._turn is not None:
            doing = self._aside or _DOING.get(self._turn.kind, "Working")
            clock = f"{_duration(now - self._started_at)} · "
        mark = f"{_SPINNER[int(now * 6) % len(_SPINNER)]} "
        hint = f"  {clock}Esc to interrupt"
        return heading((doing, "bold"), (hint, "dim"), mark=mark, style="cyan", wrap=False)

    def _stream(self, item_id: str, style: str) -> MarkdownStream:
        if item_id not in self._streams:
            self._streams[item_id] = MarkdownStream(style)
        return self._streams[item_id]

    def _mark_shown(self, call_id: str) -> None:
        if call := self._calls.get(call_id):
            call.shown = True

    def _completed(self, item: Item, output: ToolOutput | None) -> Iterator[Block]:
        match item:
            case AgentMessage() | Reasoning() if item.id in self._streams:
                yield from self._streams.pop(item.id).finish()
            case AgentMessage():
                yield from _whole(split_citations(item.text)[0], "")
            case Reasoning():
                yield from _whole("\n\n".join(item.summary or item.content), _THOUGHT)
            case UserMessage():
                self.waiting.pop(item.id, None)
                notes = [counted(len(item.images), "image")] if item.images else []
                notes += ["from a hook"] * item.from_hook + ["withheld by a hook"] * item.withheld
                text, note = shorten(item.text, MESSAGE_CHARS), "".join(f" [{x}]" for x in notes)
                yield heading((text, "bold"), (note, "dim"), mark=POINTER, style="bold cyan")
            case ToolCall() | ShellCommand():
                call = self._calls.pop(item.id, None) or Call(item)
                if output := outcome_of(item) if isinstance(item, ShellCommand) else output:
                    yield from call.finished(output)
            case Mail():
                yield heading(("Mail", "bold"), " from ", (item.author, "magenta"))
                yield from Printed(item.text).excerpt()

    def _follow_request(
        self, event: RequestOpened | GuardianStarted | RequestResolved, agent: str
    ) -> list[Block]:
        if isinstance(event, RequestOpened):
            self._asked[event.request_id] = _Asked(event.request, agent)
            if isinstance(event.request, QuestionsRequest):
                self._mark_shown(event.item_id)
        elif isinstance(event, GuardianStarted):
            self._asked[event.request_id].by_the_guardian = True
            self._aside = "The Guardian is deciding"
        elif asked := self._asked.pop(event.request_id, None):
            self._aside = ""
            return answered(asked.request, event.answer, self._folder, asked.by_the_guardian)
        return []

    def _of_an_agent(self, path: str, event: Event) -> list[Block]:
        match event:
            case RequestOpened() | GuardianStarted() | RequestResolved():
                return self._follow_request(event, path)
            case ItemStarted(item=ToolCall() as item) if path in self.agents:
                call = Call(item)
                self.agents[path] = f"{call.doing} {call.summary}"
            case FilesChanged():
                return list(changed_files(event.changes, self._folder, by=path))
            case ErrorEvent():
                return [error(f"{path}: {shorten(event.error.message, MESSAGE_CHARS)}")]
        return []

    def _ended(self, event: TurnComplete | TurnAborted, now: float) -> list[Block]:
        asked_at, self._stop_asked_at, self._turn, self._aside = self._stop_asked_at, None, None, ""
        self._calls.clear()  # a reviewer's, whose ends a stop cuts off
        if isinstance(event, TurnAborted):
            took = "" if asked_at is None else f" in {(now - asked_at) * 1000:.0f} ms"
            kept = ("  Everything so far is kept.", "dim")
            return [heading((f"Interrupted{took}.", "red"), kept, mark="■ ", style="red")]
        if event.duration >= LONG_TURN_SECONDS and event.error is None:
            return [heading((f"Worked for {_duration(event.duration)}", "dim"), mark="  ")]
        return []

    def _notes(self, event: Event) -> list[Block]:
        match event:
            case WarningEvent():
                return [warning(shorten(event.message, MESSAGE_CHARS))]
            case ErrorEvent():
                return [error(shorten(event.error.message, MESSAGE_CHARS))]
            case StreamError():
                return [warning(f"{event.error.message} Trying again in {event.delay:.1f} s.")]
            case CompactionStarted():
                self._aside = "Compacting"
            case Compacted():
                self.tokens, self._aside = None, ""
                return [heading(f"Compacted the thread, which had {event.tokens:,} tokens.")]
            case RolledBack():
                self.tokens = None
                return [heading(f"Rolled back {counted(len(event.dropped), 'turn')}.")]
            case HookStarted():
                self._aside = f"Running a {event.event} hook"
            case HookCompleted():
                self._aside = ""
                if event.status == "blocked":  # the other outcomes come as warnings or errors
                    return [warning(" ".join(("A hook has blocked this.", *event.messages)))]
            case McpServerChanged(state="ready"):
                return [heading((f"The MCP server {event.name} is ready.", "dim"))]
            case TerminalEnded():
                code = "" if event.exit_code is None else f", with exit code {event.exit_code}"
                return [
                    heading((f"Background terminal {event.terminal_id} has ended{code}.", "dim"))
                ]
            case AgentStatusChanged(status="starting" | "running"):
                self.agents.setdefault(event.agent, "Working")
            case AgentStatusChanged() if (
                self.agents.pop(event.agent, None) and event.status != "idle"
            ):
                return [heading(("Agent ", "bold"), (event.agent, "magenta"), f" {event.status}")]
        return []


def _whole(markdown: str, style: str) -> list[Block]:
    stream = MarkdownStream(style)
    return stream.feed(markdown) + stream.finish()


def _stored_call(call: ToolCall) -> list[Block]:
    """A patch or a plan that went through, whose own event is not stored."""
    if patch := patch_in(call):
        body = patch[0].partition("*** Begin Patch")[2].rpartition("*** End Patch")[0].strip("\n")
        title = heading(("Applied", "bold"), " a patch", style="green")
        return [title, Block(Diff(body, DIFF_LINES))]
    if call.name == "update_plan":
        fields = fields_of(call.arguments)
        with suppress(LookupError, TypeError):  # a hook may have mended its arguments
            return list(plan_of((PlanStep(**x) for x in fields["plan"]), fields.get("explanation")))
    return []


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
