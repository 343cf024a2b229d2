"""Runs the Guardian's reviews, each in a child session that can only read."""

import attrs
import trio

from ..history import History
from ..protocol.errors import InvalidOutput, explain
from ..protocol.items import UserMessage
from ..protocol.requests import ApprovalRequest, Decision, Denied
from ..protocol.settings import Settings
from ..safety import guardian
from ..turn import Transcript
from .children import Children
from .session import Session

REVIEW_STEPS = 20


@attrs.frozen
class Guardian:
    _children: Children
    _history: History
    _root_history: History
    """Only there does the user say what is wanted."""

    async def review(
        self, request: ApprovalRequest, settings: Settings, transcript: Transcript
    ) -> Decision:
        """A review that fails or times out is a denial."""
        problem = f"it took more than {guardian.REVIEW_SECONDS} s"
        with trio.move_on_after(guardian.REVIEW_SECONDS):
            try:
                return await self._review(request, settings, transcript)
            except Exception as error:
                problem = explain(error).removesuffix(".")
        transcript.warn(message := f"The Guardian's review failed, which denies: {problem}.")
        return Denied(message)

    async def _review(
        self, request: ApprovalRequest, settings: Settings, transcript: Transcript
    ) -> Decision:
        items = self._history.items
        if self._root_history is not self._history:
            asked = (item for item in self._root_history.items if isinstance(item, UserMessage))
            items = (*asked, *(item for item in items if not isinstance(item, UserMessage)))
        prompt = guardian.review_prompt(request, items, settings)
        its_own = Settings(
            model=settings.model,
            provider=settings.provider,
            instructions=guardian.INSTRUCTIONS,
            reasoning_effort=settings.reasoning_effort and "low",  # some models take none
        )
        # No AGENTS.md: the project is what the Guardian may have to guard against.
        async with self._children.open(its_own, steps=REVIEW_STEPS, project_context=False) as child:
            try:
                for _ in range(guardian.ATTEMPTS - 1):
                    try:
                        return await _ask(child, prompt)
                    except InvalidOutput, ValueError:
                        prompt = 'Answer with one JSON object, with "outcome" "allow" or "deny".'
                return await _ask(child, prompt)
            finally:
                transcript.add_usage(child.usage, of_thread=False)


async def _ask(child: Session, prompt: str) -> Decision:
    result = await child.run(prompt, output_schema=guardian.OUTPUT_SCHEMA, strict_output=False)
    return guardian.read_review(result.output)
