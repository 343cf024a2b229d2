"""The events of a running turn as Codex's notifications."""

from collections.abc import Mapping

import attrs

from ... import (
    AgentMessage,
    Compacted,
    CompactionStarted,
    Event,
    FileChange,
    FilesChanged,
    GuardianStarted,
    HookCompleted,
    HookStarted,
    ItemCompleted,
    ItemStarted,
    PatchApprovalRequest,
    PlanUpdated,
    ReasoningDelta,
    RequestOpened,
    RequestResolved,
    ReviewOutput,
    ReviewProgress,
    StreamError,
    TokenCount,
    ToolCall,
    ToolOutput,
    ToolOutputDelta,
    ToolProgress,
    TurnAborted,
    TurnComplete,
    TurnDiff,
)
from ...protocol.agents import AgentInfo, full_path, is_below
from ...protocol.requests import ApprovalRequest, ClientToolRequest
from ...tools.arguments import fields_of, patch_in, text_in
from ...tools.base import STREAMED_OUTPUT_CHARS
from ..rpc import Json
from . import items, reports
from .agents import receivers
from .calls import call_completed, call_started
from .changes import applied, change_item
from .errors import turn_error
from .notes import Notes
from .requests import reviewed_action
from .stored import StoredTurn


@attrs.define(kw_only=True)
class ShownTurn(StoredTurn):
    """What the turn's clients have been told, and what is still open."""

    _notes: Notes
    _window: int | None
    _path: str
    _agents: Mapping[str, AgentInfo]
    _terminals: dict[str, Json]
    """The thread's, which outlive the turn."""
    _started_at: int = 0
    _open_items: dict[str, Json] = attrs.Factory(dict)
    _calls: set[str] = attrs.Factory(set)
    _declined: set[str] = attrs.Factory(set)
    _outputs: dict[str, list[str]] = attrs.Factory(dict)
    _summary_parts: set[tuple[str, int]] = attrs.Factory(set)
    _requests: dict[str, RequestOpened] = attrs.Factory(dict)
    _waiting: dict[str, str] = attrs.Factory(dict)
    _reviews: dict[str, Json] = attrs.Factory(dict)
    _hooks: dict[str, Json] = attrs.Factory(dict)
    _held_usage: Json | None = None
    _answer: Json | None = None
    _in_review: bool = False

    @property
    def id(self) -> str:
        return self.start.turn_id

    @property
    def cwd(self) -> str:
        return self.start.cwd or "/"

    def begin(self, review_subject: str) -> None:
        self._started_at, self._in_review = self._notes.now_ms // 1000, self.start.kind == "review"
        self._show_active()
        shown = items.turn_of(self.id) | {"startedAt": self._started_at}
        self._notes.add("turn/started", turn=shown)
        if self._in_review:
            self._whole(items.review_entered(self.id, review_subject))

    def wait_for(self, opened: RequestOpened) -> None:
        if not isinstance(opened.request, ClientToolRequest):
            approval = isinstance(opened.request, ApprovalRequest)
            flag = "waitingOnApproval" if approval else "waitingOnUserInput"
            self._waiting[opened.request_id] = flag
            self._show_active()

    def take(self, event: Event) -> None:
        match event:
            case TurnComplete() | TurnAborted():
                self._end(event)
            case ItemStarted(item=ToolCall() as call) | ReviewProgress(call=call):
                self._start_call(call)
            case ItemCompleted(item=ToolCall() as call):
                self._end_call(call.id, event.output, call)
            case ReviewOutput():
                self._end_call(event.output.call_id, event.output)
            case ItemStarted(item=item) if not isinstance(item, ToolCall):
                if self._in_review and isinstance(item, AgentMessage):
                    self._leave_review(item.text)
                self._start(items.item_of(item, self.cwd, done=False))
            case ItemCompleted(item=item) if not isinstance(item, ToolCall):
                self._complete(shown := items.item_of(item, self.cwd))
                self._answer = shown if isinstance(item, AgentMessage) else self._answer
            case ReasoningDelta():
                self._reasoning(event)
            case ToolOutputDelta() if "command" in self._open_items.get(event.item_id, ()):
                self._outputs.setdefault(event.item_id, []).append(event.text)
                fields = {"itemId": event.item_id, "delta": event.text}
                self._note("item/commandExecution/outputDelta", **fields)
            case ToolProgress() if "server" in self._open_items.get(event.item_id, ()):
                fields = {"itemId": event.item_id, "message": event.message}
                self._note("item/mcpToolCall/progress", **fields)
            case FilesChanged():
                self._start_patch(event.item_id, event.changes)
            case TokenCount():
                self._held_usage = reports.token_usage(event.last, event.total, self._window)
                self._release_usage()
            case _:
                self._beside_the_items(event)

    def _beside_the_items(self, event: Event) -> None:
        match event:
            case RequestOpened():
                self._requests[event.request_id] = event
                if isinstance(event.request, PatchApprovalRequest):
                    self._start_patch(event.item_id, event.request.changes)
            case GuardianStarted():
                self._start_guardian(self._requests[event.request_id])
            case RequestResolved():
                self._resolve(event)
            case TurnDiff():
                self._note("turn/diff/updated", diff=event.diff)
            case PlanUpdated():
                plan = [
                    {"step": each.step, "status": each.status.replace("in_progress", "inProgress")}
                    for each in event.plan
                ]
                self._note("turn/plan/updated", explanation=event.explanation, plan=plan)
            case CompactionStarted():
                self.compactions += 1
                self._start(items.compaction(self.id, self.compactions))
            case Compacted():
                self._complete(items.compaction(self.id, self.compactions))
            case StreamError():
                error = turn_error(event.error, will_retry=True)
                self._note("error", willRetry=True, error=error)
            case HookStarted() if event.event != "AfterAgent":  # which Codex does not count as one
                run = self._hooks[event.run_id] = reports.hook_run(
                    event, self.cwd, self._notes.now_ms
                )
                self._note("hook/started", run=run)
            case HookCompleted() if event.run_id in self._hooks:
                run = self._hooks.pop(event.run_id) | reports.hook_outcome(
                    event, self._notes.now_ms
                )
                self._note("hook/completed", run=run)

    def _end(self, ending: TurnComplete | TurnAborted) -> None:
        """A compaction, a hook or a reviewer's call that was cut short has no event of its own."""
        for item in list(self._open_items.values()):
            self._complete(call_completed(item, None))
        for run in self._hooks.values():
            self._note("hook/completed", run=run | {"status": "stopped"})
        if self._in_review:
            self._leave_review("The review has no result.")
        self._calls.clear()
        self._release_usage()
        shown = items.turn_of(self.id, ending, filter(None, [self._answer]), "summary")
        self._notes.set_status({"type": "systemError" if shown["error"] else "idle"})
        if shown["error"]:
            self._note("error", willRetry=False, error=shown["error"])
        times = {"startedAt": self._started_at, "completedAt": self._notes.now_ms // 1000}
        self._notes.add("turn/completed", turn=shown | times)
        self.ending = ending

    def _leave_review(self, findings: str) -> None:
        self._in_review = False
        self._whole(items.review_exited(self.id, findings))

    def _start_call(self, call: ToolCall) -> None:
        """A patch is shown later, once it is known what it changes."""
        self._calls.add(call.id)
        item = (
            None
            if patch_in(call, self.cwd)
            else call_started(call, self.cwd, self._notes.thread_id)
        )
        if item is not None:
            self._start(item)
            if call.name == "write_stdin":
                typed = {"processId": item["processId"], "stdin": item["command"]}
                self._note("item/commandExecution/terminalInteraction", itemId=call.id, **typed)

    def _start_patch(self, call_id: str, changes: tuple[FileChange, ...]) -> None:
        if call_id not in self._open_items:
            self._start(change_item(call_id, applied(changes)))

    def _end_call(
        self, call_id: str, output: ToolOutput | None, call: ToolCall | None = None
    ) -> None:
        self._calls.discard(call_id)
        if call_id in self._open_items:
            item = call_completed(
                self._open_items[call_id], output, declined=call_id in self._declined
            )
            # The model's copy may lack its middle, and a longer stream than this lacks its end.
            streamed = "".join(self._outputs.get(call_id, ()))
            if 0 < len(streamed) <= STREAMED_OUTPUT_CHARS:
                item["aggregatedOutput"] = streamed
            if call and item.get("source") == "agent" and item["processId"]:
                self._terminals[item["processId"]] = item
            elif call and item.get("receiverThreadIds") == []:
                item |= self._addressed_by(call)
            self._complete(item)
        self._release_usage()

    def _addressed_by(self, call: ToolCall) -> Json:
        target = text_in(fields_of(call.arguments), "target")
        path = full_path(self._path, target)
        return receivers(
            {
                agent.thread_id: agent.status
                for agent in self._agents.values()
                if (agent.path == path if target else is_below(agent.path, self._path))
            }
        )

    def _release_usage(self) -> None:
        """Codex reports a response's usage once its calls have ended."""
        if self._held_usage is not None and not self._calls:
            self._note("thread/tokenUsage/updated", **self._held_usage)
            self._held_usage = None

    def _reasoning(self, delta: ReasoningDelta) -> None:
        if delta.part == "content":
            fields = {"itemId": delta.item_id, "contentIndex": delta.index}
            self._note("item/reasoning/textDelta", **fields, delta=delta.text)
            return
        fields = {"itemId": delta.item_id, "summaryIndex": delta.index}
        if (delta.item_id, delta.index) not in self._summary_parts:
            self._summary_parts.add((delta.item_id, delta.index))
            self._note("item/reasoning/summaryPartAdded", **fields)
        self._note("item/reasoning/summaryTextDelta", **fields, delta=delta.text)

    def _start_guardian(self, opened: RequestOpened) -> None:
        review = self._reviews[opened.request_id] = {
            "reviewId": opened.request_id,
            "targetItemId": opened.item_id,
            "startedAtMs": self._notes.now_ms,
            "action": reviewed_action(opened.request, opened.request_id, self.cwd),
        }
        self._note("item/autoApprovalReview/started", **review, review={"status": "inProgress"})

    def _resolve(self, resolved: RequestResolved) -> None:
        opened = self._requests.pop(resolved.request_id)
        if resolved.answer == "abort":
            self._declined.add(opened.item_id)
        if self._waiting.pop(resolved.request_id, None):
            self._show_active()
        if review := self._reviews.pop(resolved.request_id, None):
            verdict = reports.guardian_verdict(resolved.answer)
            message = verdict.get("rationale") or f"The Guardian's review: {verdict['status']}."
            self._notes.add("guardianWarning", message=message)
            ending = {
                "review": verdict,
                "decisionSource": "agent",
                "completedAtMs": self._notes.now_ms,
            }
            self._note("item/autoApprovalReview/completed", **review, **ending)

    def _whole(self, item: Json) -> None:
        self._start(item)
        self._complete(item)

    def _start(self, item: Json) -> None:
        self.items[item["id"]] = self._open_items[item["id"]] = item
        self._note("item/started", item=item, startedAtMs=self._notes.now_ms)

    def _complete(self, item: Json) -> None:
        self.items[item["id"]] = item
        self._open_items.pop(item["id"], None)
        self._outputs.pop(item["id"], None)
        self._note("item/completed", item=item, completedAtMs=self._notes.now_ms)

    def _show_active(self) -> None:
        flags = sorted(set(self._waiting.values()))
        self._notes.set_status({"type": "active", "activeFlags": flags})

    def _note(self, method: str, **params: object) -> None:
        self._notes.add(method, turnId=self.id, **params)
