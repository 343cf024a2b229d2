"""The task that has a change reviewed, in a thread of its own that can only read."""

from collections.abc import Awaitable, Callable

from ..protocol.events import (
    Event,
    ItemCompleted,
    ItemStarted,
    ReviewOutput,
    ReviewProgress,
    TokenCount,
    WarningEvent,
)
from ..protocol.items import AgentMessage, Notice, ToolCall, ToolOutput, new_id
from ..protocol.review import ReviewTarget
from ..protocol.settings import Settings
from ..turn import Transcript
from .base import TaskContext
from .review_format import INSTRUCTIONS, read_review, render, review_prompt

AskReviewer = Callable[[Settings, str, Callable[[Event], None]], Awaitable[str]]


class ReviewTask:
    kind = "review"
    span_name = "session_task.review"

    def __init__(self, target: ReviewTarget, model: str | None, ask: AskReviewer) -> None:
        self._prompt = review_prompt(target)
        self._model = model
        self._ask = ask

    async def run(self, context: TaskContext) -> None:
        transcript, settings = context.transcript, context.turn.settings

        def pass_on(event: Event) -> None:
            match event:
                case ItemStarted(item=ToolCall() as call):
                    transcript.emit(ReviewProgress(turn_id=transcript.turn_id, call=call))
                case ItemCompleted(output=ToolOutput() as output):
                    transcript.emit(ReviewOutput(turn_id=transcript.turn_id, output=output))
                case TokenCount():
                    transcript.add_usage(event.last, of_thread=False)
                case WarningEvent():
                    transcript.warn(event.message, event.code)

        its_own = Settings(
            model=self._model or settings.model,
            provider=settings.provider,
            instructions=INSTRUCTIONS,
            reasoning_effort=settings.reasoning_effort,
        )
        with context.token.move_on_at_stop():
            transcript.value = review = read_review(await self._ask(its_own, self._prompt, pass_on))
            self._tell_the_thread(transcript, "The reviewer's answer follows.")
            transcript.add(AgentMessage(id=new_id("msg"), text=render(review)))

    def abort(self, transcript: Transcript) -> None:
        if transcript.value is None:
            self._tell_the_thread(transcript, "It was stopped, and has no result.")

    def _tell_the_thread(self, transcript: Transcript, outcome: str) -> None:
        text = (
            f"<user_action>\nThe user asked for a review: {self._prompt}\n{outcome}\n</user_action>"
        )
        transcript.add(Notice(kind="review", text=text))
