"""A turn's only way to write history and events. It knows what is still open."""

from collections.abc import Callable

import attrs
import trio

from ..history import interrupted_output
from ..protocol.citations import CitationFilter, Citations, split_citations
from ..protocol.events import (
    Compacted,
    Emit,
    ItemCompleted,
    ItemStarted,
    ReasoningDelta,
    RequestOpened,
    RequestResolved,
    RolledBack,
    TextDelta,
    TurnDiff,
    WarningCode,
    WarningEvent,
)
from ..protocol.items import (
    AgentMessage,
    Mail,
    Notice,
    Reasoning,
    ShellCommand,
    ToolCall,
    ToolOutput,
    UserMessage,
    new_id,
)
from ..protocol.records import Record, StepEnded, TokensUsed
from ..protocol.requests import Answer, Request
from ..protocol.text import well_formed
from ..protocol.usage import Usage
from ..tools import ToolResult

Streamed = AgentMessage | Reasoning


class Draft:
    """A message or a piece of reasoning that is still being streamed."""

    def __init__(self, item: Streamed) -> None:
        self.item = item
        self.text: list[str] = []
        self.pieces: dict[tuple[str, int], list[str]] = {}
        """Of reasoning, by their part and its index."""
        self.citations = CitationFilter()

    def so_far(self) -> Streamed:
        if isinstance(self.item, AgentMessage):
            return AgentMessage(
                id=self.item.id, text="".join(self.text), phase=self.item.phase, partial=True
            )
        return attrs.evolve(
            self.item, summary=self._texts("summary"), content=self._texts("content")
        )

    def _texts(self, wanted: str) -> tuple[str, ...]:
        parts = sorted(self.pieces.items())
        return tuple("".join(pieces) for (part, _), pieces in parts if part == wanted)


class Transcript:
    """Every method is synchronous, so an item and its events are never parted by a cancellation."""

    def __init__(self, turn_id: str, record: Callable[[Record], None], emit: Emit) -> None:
        self.turn_id = turn_id
        self.emit = emit
        self.last_message: str | None = None
        """The newest text, even if it was cut."""
        self.answer: str | None = None
        """The newest whole message. Commentary does not displace a final answer."""
        self._answer_is_final = False
        self.value: object = None
        """What `result.output` gives, if the task sets it."""
        self.citations: list[Citations] = []
        self.usage = Usage()
        self.messages = 0
        self.tool_calls = 0
        self.first_output_at: float | None = None
        self.takes_mail = True
        """False after a final answer, which leaves mail to the next turn."""
        self._step_has_calls = False
        self._record = record
        self._drafts: dict[Draft, None] = {}
        self._calls: dict[str, tuple[ToolCall, Callable[[], str]]] = {}
        self._held: dict[str, ToolResult] = {}
        self._requests: dict[str, str] = {}
        self._command: tuple[ShellCommand, Callable[[], str]] | None = None
        self._step_has_items = False

    def warn(self, message: str, code: WarningCode = "other") -> None:
        turn_id = self.turn_id
        self.emit(WarningEvent(submission_id=turn_id, turn_id=turn_id, message=message, code=code))

    def add(self, item: UserMessage | AgentMessage | Mail | Notice) -> None:
        """Record an item that is whole already."""
        if isinstance(item, Notice):
            self._record(item)
        else:
            self.emit(ItemStarted(turn_id=self.turn_id, item=item))
            self._complete(item)

    def announce(self, event: Compacted | RolledBack | TurnDiff) -> None:
        """Record an event that is part of the thread, and emit it."""
        self._record(event)
        if not isinstance(event, TurnDiff) or event.diff:
            self.emit(event)

    def add_usage(self, usage: Usage, *, of_thread: bool = True) -> None:
        self.usage += usage
        self._record(TokensUsed(usage=usage, of_thread=of_thread))

    def begin(self, item: Streamed) -> Draft:
        """Open an empty item of the same kind. It gets an id of ours: a server's may repeat."""
        if isinstance(item, AgentMessage):
            draft = Draft(AgentMessage(id=new_id("msg"), text="", phase=item.phase))
        else:
            draft = Draft(Reasoning(id=new_id("rs")))
        self._drafts[draft] = None
        self._note_output()
        self.emit(ItemStarted(turn_id=self.turn_id, item=draft.item))
        return draft

    def stream_text(self, draft: Draft, text: str) -> None:
        draft.text.append(text)
        self._show(draft, draft.citations.feed(text))

    def stream_reasoning(self, draft: Draft, delta: ReasoningDelta) -> None:
        draft.pieces.setdefault((delta.part, delta.index), []).append(delta.text)
        self.emit(delta)

    def finish(self, draft: Draft, item: Streamed | None = None) -> None:
        """Complete a draft as `item`. What was streamed stands in for whatever that lacks."""
        if draft not in self._drafts:
            return
        del self._drafts[draft]
        self._show(draft, draft.citations.flush())
        whole = draft.so_far()
        if isinstance(whole, AgentMessage):
            final = item if isinstance(item, AgentMessage) else whole
            text, phase = final.text or whole.text, final.phase or whole.phase
            whole = AgentMessage(id=whole.id, text=text, phase=phase)
        elif isinstance(item, Reasoning):
            summary, content = item.summary or whole.summary, item.content or whole.content
            whole = attrs.evolve(item, id=whole.id, summary=summary, content=content)
        self._complete(whole)

    def cut_drafts(self) -> bool:
        """Complete the open drafts as far as they got. Return whether that cut a message."""
        if not self._drafts:
            return False
        drafts, self._drafts = self._drafts, {}
        items = [draft.so_far() for draft in drafts]
        for draft, item in zip(drafts, items, strict=True):
            self._show(draft, draft.citations.flush())
            self._complete(item)
        return any(isinstance(item, AgentMessage) and item.text for item in items)

    def begin_call(self, call: ToolCall, output_so_far: Callable[[], str]) -> None:
        self._calls[call.id] = call, output_so_far
        self._note_output()
        self._step_has_calls = True
        self.tool_calls += 1
        self._record(call)
        self.emit(ItemStarted(turn_id=self.turn_id, item=call))

    def is_running(self, call_id: str) -> bool:
        return call_id in self._calls

    def open_request(self, request_id: str, call_id: str, request: Request) -> None:
        self._requests[request_id] = call_id
        self.emit(
            RequestOpened(
                turn_id=self.turn_id, request_id=request_id, item_id=call_id, request=request
            )
        )

    def resolve_request(self, request_id: str, answer: Answer | None) -> None:
        if self._requests.pop(request_id, None) is not None:
            self.emit(RequestResolved(turn_id=self.turn_id, request_id=request_id, answer=answer))

    def begin_command(self, command: ShellCommand, output_so_far: Callable[[], str]) -> None:
        self._command = command, output_so_far
        self.emit(ItemStarted(turn_id=self.turn_id, item=command))

    def finish_command(self, exit_code: int | None) -> None:
        if self._command is not None:
            (command, output_so_far), self._command = self._command, None
            self._complete(attrs.evolve(command, output=output_so_far(), exit_code=exit_code))

    def hold_result(self, call_id: str, result: ToolResult) -> None:
        """Keep it for the call, in case the turn ends while hooks look at it."""
        self._held[call_id] = result

    def finish_call(self, call_id: str, result: ToolResult | None) -> None:
        """Give an open call its one output. With no result, it was interrupted."""
        if call_id not in self._calls:
            return
        for request_id in [key for key, asker in self._requests.items() if asker == call_id]:
            self.resolve_request(request_id, None)
        call, output_so_far = self._calls.pop(call_id)
        held = self._held.pop(call_id, None)
        result = result or held or ToolResult(interrupted_output(output_so_far()), "interrupted")
        output = ToolOutput(
            call_id=call_id,
            text=result.text,
            status=result.status,
            freeform=call.freeform,
            exit_code=result.exit_code,
            images=result.images,
        )
        self._record(output)
        self.emit(ItemCompleted(turn_id=self.turn_id, item=call, output=output))

    def end_step(self) -> None:
        """Close whatever is open, so that history is valid and events are balanced."""
        self.cut_drafts()
        self.finish_command(None)
        for call_id in list(self._calls):
            self.finish_call(call_id, None)
        if self._step_has_items:
            self.takes_mail |= self._step_has_calls
            self._step_has_items = self._step_has_calls = False
            self._record(StepEnded())

    def _note_output(self) -> None:
        self._step_has_items = True
        if self.first_output_at is None:
            self.first_output_at = trio.current_time()

    def _show(self, draft: Draft, text: str) -> None:
        if text:
            self.emit(
                TextDelta(turn_id=self.turn_id, item_id=draft.item.id, text=well_formed(text))
            )

    def _complete(self, item: UserMessage | Mail | ShellCommand | Streamed) -> None:
        self._record(item)
        if isinstance(item, AgentMessage):
            text, citations = split_citations(item.text)
            item = item if text == item.text else attrs.evolve(item, text=text)
            self.citations += [citations] if citations else []
        if isinstance(item, AgentMessage) and item.text:
            self.last_message = item.text
            self.messages += 1
            self.takes_mail = item.partial or item.phase == "commentary"
            if not (item.partial or (self._answer_is_final and item.phase == "commentary")):
                self.answer, self._answer_is_final = item.text, item.phase == "final_answer"
        elif isinstance(item, UserMessage) and not item.withheld:
            self.answer, self._answer_is_final, self.takes_mail = None, False, True
        elif isinstance(item, Reasoning):
            self.takes_mail = True
        self.emit(ItemCompleted(turn_id=self.turn_id, item=item))
