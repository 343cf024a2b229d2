"""A thread's events as Codex's notifications."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import attrs

from ... import (
    AgentMessage,
    Compacted,
    CompactionStarted,
    ErrorEvent,
    Event,
    FileChange,
    FilesChanged,
    GuardianStarted,
    HookCompleted,
    HookStarted,
    ItemCompleted,
    ItemStarted,
    McpServerChanged,
    PatchApprovalRequest,
    PlanUpdated,
    RealtimeClosed,
    ReasoningDelta,
    RequestOpened,
    RequestResolved,
    ReviewOutput,
    ReviewProgress,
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
    TurnDiff,
    TurnStarted,
    WarningEvent,
)
from ...protocol.agents import ROOT, AgentInfo, full_path, is_below
from ...protocol.events import RealtimeEvent
from ...protocol.requests import ApprovalRequest, ClientToolRequest
from ..rpc import Json
from . import items, reports
from .agents import receivers
from .calls import call_completed, call_started, fields_of, patch_in, text_in
from .changes import applied, change_item
from .errors import turn_error
from .realtime import realtime_notes
from .requests import reviewed_action
from .stored import StoredTurn

Note = tuple[str, Json]
"""A notification's method and parameters."""


@attrs.define
class _Turn(StoredTurn):
    """The turn that is being shown: what its clients have been told, and what is open."""

    started_at: int = attrs.field(kw_only=True)
    open_items: dict[str, Json] = attrs.Factory(dict)
    calls: set[str] = attrs.Factory(set)
    declined: set[str] = attrs.Factory(set)
    outputs: dict[str, list[str]] = attrs.Factory(dict)
    summary_parts: set[tuple[str, int]] = attrs.Factory(set)
    requests: dict[str, RequestOpened] = attrs.Factory(dict)
    waiting: dict[str, str] = attrs.Factory(dict)
    reviews: dict[str, Json] = attrs.Factory(dict)
    hooks: dict[str, Json] = attrs.Factory(dict)
    held_usage: Json | None = None
    answer: Json | None = None
    in_review: bool = False

    @property
    def id(self) -> str:
        return self.start.turn_id

    @property
    def cwd(self) -> str:
        return self.start.cwd or "/"


class Translator:
    """Its output depends only on the events and the times that it is given."""

    def __init__(
        self,
        thread_id: str,
        window_of: Callable[[str], int | None],
        agents: Mapping[str, AgentInfo],
        path: str = ROOT,
    ) -> None:
        self.thread_id = thread_id
        self.path = path
        self.status: Json = {"type": "idle"}
        self.is_talking = False
        self.review_subjects: dict[str, str] = {}
        self.terminals: dict[str, Json] = {}
        """The item that started each background terminal."""
        self._window_of = window_of
        self._agents = agents
        self._turn: _Turn | None = None
        self._watches: dict[object, list[StoredTurn]] = {}
        self._notes: list[Note] = []
        self._now_ms = 0

    @property
    def turn_id(self) -> str | None:
        return self._turn.id if self._turn else None

    @property
    def cwd(self) -> str:
        return self._turn.cwd if self._turn else "/"

    @contextmanager
    def watching(self) -> Iterator[list[StoredTurn]]:
        """The running turn and those that begin in the block, each kept up to date."""
        watched = self._watches[key := object()] = [self._turn] if self._turn else []
        try:
            yield watched
        finally:
            del self._watches[key]

    def translate(self, event: Event, now_ms: int) -> list[Note]:
        if isinstance(event, TextDelta):  # by far the most frequent
            ids = {"threadId": self.thread_id, "turnId": event.turn_id, "itemId": event.item_id}
            return [("item/agentMessage/delta", {**ids, "delta": event.text})]
        self._notes, self._now_ms = [], now_ms
        match event:
            case TurnStarted() if event.kind not in items.HIDDEN_TURNS:
                self._begin(event)
            case WarningEvent():
                self._of_thread("warning", message=event.message)
            case ErrorEvent(turn_id=None):
                self._of_thread("warning", message=event.error.message)
            case TerminalEnded():
                self.terminals.pop(str(event.terminal_id), None)
            case McpServerChanged():
                fields = {"name": event.name, "status": event.state, "error": event.error}
                self._of_thread("mcpServer/startupStatus/updated", **fields)
            case _ if isinstance(event, RealtimeEvent):
                self.is_talking = not isinstance(event, RealtimeClosed)
                for name, params in realtime_notes(event):
                    self._of_thread(f"thread/realtime/{name}", **params)
            case _ if self._turn is not None:
                self._within(self._turn, event)
        return self._notes

    def now_waiting(self, opened: RequestOpened) -> list[Note]:
        """The request has been put to the client."""
        self._notes = []
        if self._turn is not None and not isinstance(opened.request, ClientToolRequest):
            approval = isinstance(opened.request, ApprovalRequest)
            flag = "waitingOnApproval" if approval else "waitingOnUserInput"
            self._turn.waiting[opened.request_id] = flag
            self._show_active(self._turn)
        return self._notes

    def _within(self, turn: _Turn, event: Event) -> None:
        match event:
            case TurnComplete() | TurnAborted():
                self._end(turn, event)
            case ItemStarted(item=ToolCall() as call) | ReviewProgress(call=call):
                self._start_call(turn, call)
            case ItemCompleted(item=ToolCall() as call):
                self._end_call(turn, call.id, event.output, call)
            case ReviewOutput():
                self._end_call(turn, event.output.call_id, event.output)
            case ItemStarted(item=item) if not isinstance(item, ToolCall):
                if turn.in_review and isinstance(item, AgentMessage):
                    self._leave_review(turn, item.text)
                self._start(turn, items.item_of(item, turn.cwd, done=False))
            case ItemCompleted(item=item) if not isinstance(item, ToolCall):
                self._complete(turn, shown := items.item_of(item, turn.cwd))
                turn.answer = shown if isinstance(item, AgentMessage) else turn.answer
            case ReasoningDelta():
                self._reasoning(turn, event)
            case ToolOutputDelta() if "command" in turn.open_items.get(event.item_id, ()):
                turn.outputs.setdefault(event.item_id, []).append(event.text)
                fields = {"itemId": event.item_id, "delta": event.text}
                self._of_turn("item/commandExecution/outputDelta", **fields)
            case ToolProgress() if "server" in turn.open_items.get(event.item_id, ()):
                fields = {"itemId": event.item_id, "message": event.message}
                self._of_turn("item/mcpToolCall/progress", **fields)
            case FilesChanged():
                self._start_patch(turn, event.item_id, event.changes)
            case TokenCount():
                window = self._window_of(turn.start.model)
                turn.held_usage = reports.token_usage(event.last, event.total, window)
                self._release_usage(turn)
            case _:
                self._beside_the_items(turn, event)

    def _beside_the_items(self, turn: _Turn, event: Event) -> None:
        match event:
            case RequestOpened():
                turn.requests[event.request_id] = event
                if isinstance(event.request, PatchApprovalRequest):
                    self._start_patch(turn, event.item_id, event.request.changes)
            case GuardianStarted():
                self._start_guardian(turn, turn.requests[event.request_id])
            case RequestResolved():
                self._resolve(turn, event)
            case TurnDiff():
                self._of_turn("turn/diff/updated", diff=event.diff)
            case PlanUpdated():
                plan = [
                    {"step": each.step, "status": each.status.replace("in_progress", "inProgress")}
                    for each in event.plan
                ]
                self._of_turn("turn/plan/updated", explanation=event.explanation, plan=plan)
            case CompactionStarted():
                turn.compactions += 1
                self._start(turn, items.compaction(turn.id, turn.compactions))
            case Compacted():
                self._complete(turn, items.compaction(turn.id, turn.compactions))
            case StreamError():
                error = turn_error(event.error, will_retry=True)
                self._of_turn("error", willRetry=True, error=error)
            case HookStarted() if event.event != "AfterAgent":  # which Codex does not count as one
                run = turn.hooks[event.run_id] = reports.hook_run(event, turn.cwd, self._now_ms)
                self._of_turn("hook/started", run=run)
            case HookCompleted() if event.run_id in turn.hooks:
                run = turn.hooks.pop(event.run_id) | reports.hook_outcome(event, self._now_ms)
                self._of_turn("hook/completed", run=run)

    def _begin(self, start: TurnStarted) -> None:
        turn = self._turn = _Turn(
            start, started_at=self._now_ms // 1000, in_review=start.kind == "review"
        )
        for watched in self._watches.values():
            watched.append(turn)
        self._show_active(turn)
        shown = items.turn_of(turn.id) | {"startedAt": turn.started_at}
        self._of_thread("turn/started", turn=shown)
        if turn.in_review:
            subject = self.review_subjects.pop(turn.id, "")
            self._whole(turn, items.review_entered(turn.id, subject))

    def _end(self, turn: _Turn, ending: TurnComplete | TurnAborted) -> None:
        """A compaction, a hook or a reviewer's call that was cut short has no event of its own."""
        for item in list(turn.open_items.values()):
            self._complete(turn, call_completed(item, None))
        for run in turn.hooks.values():
            self._of_turn("hook/completed", run=run | {"status": "stopped"})
        if turn.in_review:
            self._leave_review(turn, "The review has no result.")
        turn.calls.clear()
        self._release_usage(turn)
        shown = items.turn_of(turn.id, ending, filter(None, [turn.answer]), "summary")
        self._show_status({"type": "systemError" if shown["error"] else "idle"})
        if shown["error"]:
            self._of_turn("error", willRetry=False, error=shown["error"])
        times = {"startedAt": turn.started_at, "completedAt": self._now_ms // 1000}
        self._of_thread("turn/completed", turn=shown | times)
        turn.ending, self._turn = ending, None

    def _leave_review(self, turn: _Turn, findings: str) -> None:
        turn.in_review = False
        self._whole(turn, items.review_exited(turn.id, findings))

    def _start_call(self, turn: _Turn, call: ToolCall) -> None:
        """A patch is shown later, once it is known what it changes."""
        turn.calls.add(call.id)
        item = None if patch_in(call, turn.cwd) else call_started(call, turn.cwd, self.thread_id)
        if item is not None:
            self._start(turn, item)
            if call.name == "write_stdin":
                typed = {"processId": item["processId"], "stdin": item["command"]}
                self._of_turn("item/commandExecution/terminalInteraction", itemId=call.id, **typed)

    def _start_patch(self, turn: _Turn, call_id: str, changes: tuple[FileChange, ...]) -> None:
        if call_id not in turn.open_items:
            self._start(turn, change_item(call_id, applied(changes)))

    def _end_call(
        self, turn: _Turn, call_id: str, output: ToolOutput | None, call: ToolCall | None = None
    ) -> None:
        turn.calls.discard(call_id)
        if call_id in turn.open_items:
            item = call_completed(
                turn.open_items[call_id], output, declined=call_id in turn.declined
            )
            if call_id in turn.outputs:  # the model's copy may be cut
                item["aggregatedOutput"] = "".join(turn.outputs[call_id])
            if call and item.get("source") == "agent" and item["processId"]:
                self.terminals[item["processId"]] = item
            elif call and item.get("receiverThreadIds") == []:
                item |= self._addressed_by(call)
            self._complete(turn, item)
        self._release_usage(turn)

    def _addressed_by(self, call: ToolCall) -> Json:
        target = text_in(fields_of(call.arguments), "target")
        path = full_path(self.path, target)
        return receivers(
            {
                agent.thread_id: agent.status
                for agent in self._agents.values()
                if (agent.path == path if target else is_below(agent.path, self.path))
            }
        )

    def _release_usage(self, turn: _Turn) -> None:
        """Codex reports a response's usage once its calls have ended."""
        if turn.held_usage is not None and not turn.calls:
            self._of_turn("thread/tokenUsage/updated", **turn.held_usage)
            turn.held_usage = None

    def _reasoning(self, turn: _Turn, delta: ReasoningDelta) -> None:
        if delta.part == "content":
            fields = {"itemId": delta.item_id, "contentIndex": delta.index}
            self._of_turn("item/reasoning/textDelta", **fields, delta=delta.text)
            return
        fields = {"itemId": delta.item_id, "summaryIndex": delta.index}
        if (delta.item_id, delta.index) not in turn.summary_parts:
            turn.summary_parts.add((delta.item_id, delta.index))
            self._of_turn("item/reasoning/summaryPartAdded", **fields)
        self._of_turn("item/reasoning/summaryTextDelta", **fields, delta=delta.text)

    def _start_guardian(self, turn: _Turn, opened: RequestOpened) -> None:
        review = turn.reviews[opened.request_id] = {
            "reviewId": opened.request_id,
            "targetItemId": opened.item_id,
            "startedAtMs": self._now_ms,
            "action": reviewed_action(opened.request, opened.request_id, turn.cwd),
        }
        self._of_turn("item/autoApprovalReview/started", **review, review={"status": "inProgress"})

    def _resolve(self, turn: _Turn, resolved: RequestResolved) -> None:
        opened = turn.requests.pop(resolved.request_id)
        if resolved.answer == "abort":
            turn.declined.add(opened.item_id)
        if turn.waiting.pop(resolved.request_id, None):
            self._show_active(turn)
        if review := turn.reviews.pop(resolved.request_id, None):
            verdict = reports.guardian_verdict(resolved.answer)
            message = verdict.get("rationale") or f"The Guardian's review: {verdict['status']}."
            self._of_thread("guardianWarning", message=message)
            ending = {"review": verdict, "decisionSource": "agent", "completedAtMs": self._now_ms}
            self._of_turn("item/autoApprovalReview/completed", **review, **ending)

    def _whole(self, turn: _Turn, item: Json) -> None:
        self._start(turn, item)
        self._complete(turn, item)

    def _start(self, turn: _Turn, item: Json) -> None:
        turn.items[item["id"]] = turn.open_items[item["id"]] = item
        self._of_turn("item/started", item=item, startedAtMs=self._now_ms)

    def _complete(self, turn: _Turn, item: Json) -> None:
        turn.items[item["id"]] = item
        turn.open_items.pop(item["id"], None)
        turn.outputs.pop(item["id"], None)
        self._of_turn("item/completed", item=item, completedAtMs=self._now_ms)

    def _show_active(self, turn: _Turn) -> None:
        self._show_status({"type": "active", "activeFlags": sorted(set(turn.waiting.values()))})

    def _show_status(self, status: Json) -> None:
        if status != self.status:
            self.status = status
            self._of_thread("thread/status/changed", status=status)

    def _of_turn(self, method: str, **params: object) -> None:
        self._of_thread(method, turnId=self.turn_id, **params)

    def _of_thread(self, method: str, **params: object) -> None:
        self._notes.append((method, {"threadId": self.thread_id, **params}))
