"""When a thread is compacted, and what it becomes."""

from collections.abc import Callable, Sequence
from typing import Literal

import attrs

from nurseries import StopToken

from ..context import CONTEXT_KINDS
from ..history import SUMMARY, History, choose_kept, estimate
from ..models import Prompt
from ..models.routing import Author, Route
from ..protocol.errors import BadRequest, LimitReached, ModelError
from ..protocol.events import Compacted, CompactionStarted
from ..protocol.facts import ModelFacts
from ..protocol.items import Item, Notice
from ..protocol.settings import CompactionStrategy, Settings
from .hooks import TurnHooks
from .sampler import REASONING_COUNTED, items_to_send
from .step import Step, Steps, TurnContext
from .summaries import Summariser, Summary
from .transcript import Transcript

KEPT_REQUEST_TOKENS = 20_000
FUTILE_COMPACTIONS = 3
NEW_CONTEXT = "new_context"
"""The key in a turn's data under which the tool of that name leaves the model's notes."""
TOKENS_LEFT = "tokens_left"

_REMINDER = Notice(
    kind="context_reminder",
    text="<context_window>\nNearly full. Call new_context with your notes.\n</context_window>",
)


@attrs.define
class Compactor:
    """History changes in one synchronous step at the end, so a failure or a stop leaves it be."""

    _turn: TurnContext
    _steps: Steps
    _history: History
    _transcript: Transcript
    _token: StopToken
    _hooks: TurnHooks
    _summariser: Summariser
    _facts_of: Callable[[str | None], ModelFacts]
    _default_strategy: CompactionStrategy
    _compacted_at: int | None = attrs.field(default=None, init=False)
    _futile: int = attrs.field(default=0, init=False)

    async def before_the_turn(self) -> None:
        """If the model has changed, the previous one does it, as it can read the thread."""
        previous, facts = self._history.last_model, self._turn.facts
        hashes = {self._facts_of(previous).compaction_hash, facts.compaction_hash}
        unreadable = previous is not None and len(hashes - {None}) == 2
        if author := await self._author():
            await self._take_over_from(author)
        elif self._is_full() or unreadable:
            by = Settings(model=previous or None)
            try:
                await self.compact("auto", mid_turn=False, by=by, in_plain_text=unreadable)
            except BadRequest as error:
                if previous in (None, self._turn.settings.model):
                    raise
                self._transcript.warn(f"{previous} cannot compact the thread. {error}")
                await self.compact("auto", mid_turn=False)
        self._keep_the_budget()

    async def _take_over_from(self, author: Author) -> None:
        """The user may have left that provider because it is down, so the turn goes on anyway."""
        if not (author.sealed or self._is_full()):
            return
        try:
            await self.compact("auto", mid_turn=False, by=author.settings, in_plain_text=True)
            return
        except ModelError as error:
            self._transcript.warn(f"{author.settings.provider} cannot compact the thread. {error}")
        if self._is_full():
            await self.compact("auto", mid_turn=False)

    async def before_a_follow_up(self) -> None:
        if self._is_full() or NEW_CONTEXT in self._turn.data:
            limit, reported = self._turn.facts.token_limit, self._history.first_report
            helped = self._compacted_at is None or limit is None or (reported or 0) < limit
            self._futile = 0 if helped else self._futile + 1
            if self._futile >= FUTILE_COMPACTIONS:
                raise LimitReached(
                    f"After {self._futile} compactions the thread is still over {limit:,} tokens."
                )
            await self.compact("auto", mid_turn=True)
        self._keep_the_budget()

    async def after_an_overflow(self) -> bool:
        """Return whether it is worth sending the request again."""
        if self._compacted_at == self._history.responses:
            return False
        return await self.compact("auto", mid_turn=True, overflowed=True)

    async def compact(
        self,
        trigger: Literal["manual", "auto"],
        *,
        mid_turn: bool,
        by: Settings | None = None,
        overflowed: bool = False,
        in_plain_text: bool = False,
    ) -> bool:
        """Return whether the thread has shrunk."""
        history, turn_id = self._history, self._turn.turn_id
        if trigger == "manual" and (author := await self._author()) and author.sealed:
            by, in_plain_text = author.settings, True
        settings = self._turn.settings.updated(by or Settings())
        strategy = settings.compaction or self._route(settings).compaction(self._default_strategy)
        if in_plain_text and strategy != "token_budget":
            strategy = "local"
        room = history.tokens if overflowed else self._turn.facts.token_limit
        budget = KEPT_REQUEST_TOKENS if room is None else min(KEPT_REQUEST_TOKENS, room // 4)
        budget = 0 if strategy == "token_budget" else budget
        kept = choose_kept(history.items, turn_id, budget, CONTEXT_KINDS if mid_turn else ())
        if len(kept) >= len(history.for_prompt()):
            return False
        await self._hooks.run("PreCompact", trigger, trigger=trigger)
        with self._token.move_on_at_stop():
            if not self._token.requested:
                self._transcript.emit(CompactionStarted(turn_id=turn_id, trigger=trigger))
                summary = await self._summary(
                    self._steps.snapshot(), strategy, settings, overflowed
                )
                done = Compacted(
                    turn_id=turn_id,
                    kept=kept,
                    added=summary,
                    tokens=history.tokens,
                    model=settings.model,
                )
                self._transcript.announce(done)
                self._compacted_at = history.responses if mid_turn else None
        await self._hooks.run("PostCompact", trigger, trigger=trigger)
        return True

    async def _summary(
        self, step: Step, strategy: CompactionStrategy, settings: Settings, overflowed: bool
    ) -> Summary:
        if strategy == "token_budget":
            notes = self._turn.data.pop(NEW_CONTEXT, "") or "You left no notes."
            text = f"<context_window>\nThis is a new one. Your notes:\n{notes}\n</context_window>"
            return (Notice(kind=SUMMARY, text=text),)
        facts = self._facts_of(settings.model)
        items = self._history.for_prompt(images=facts.images)
        prompt = attrs.evolve(step.prompt(items), settings=settings, output_schema=None)
        # The server's count has the instructions too, and is the one that must fit.
        size, limit = sum(map(estimate, items)), facts.token_limit
        share = min(1, limit / max(self._history.tokens, 1)) if limit else 1
        budget = int(size * (min(share, 0.9) if overflowed else share))
        return await self._summariser.summarise(prompt, strategy, budget)

    async def _author(self) -> Author | None:
        items = items_to_send(self._history, images=self._turn.facts.images)
        return await self._route(self._turn.settings, items).author(self._history.last_model)

    def _route(self, settings: Settings, items: Sequence[Item] = ()) -> Route:
        turn = self._turn
        return self._summariser.route(
            Prompt(thread_id=turn.thread_id, turn_id=turn.turn_id, settings=settings, items=items)
        )

    def _is_full(self) -> bool:
        limit = self._turn.facts.token_limit
        uncounted = 0 if REASONING_COUNTED in self._turn.data else self._history.uncounted_reasoning
        return limit is not None and self._history.tokens + uncounted >= limit

    def _keep_the_budget(self) -> None:
        limit = self._turn.facts.token_limit
        if self._turn.settings.compaction == "token_budget" and limit is not None:
            left = self._turn.data[TOKENS_LEFT] = max(0, limit - self._history.tokens)
            if left < limit // 5 and _REMINDER.kind not in self._history.latest_notices:
                self._transcript.add(_REMINDER)
