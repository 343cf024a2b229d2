"""What is known about models."""

from collections.abc import Mapping

import attrs
from attrs.validators import optional

from .settings import COUNT, Settings


@attrs.frozen(kw_only=True)
class ModelFacts:
    context_window: int | None = attrs.field(default=None, validator=optional(COUNT))
    """In tokens. If unknown, a thread is compacted only when the server says that it is full."""
    compact_at: int | None = attrs.field(default=None, validator=optional(COUNT))
    """A lower limit than nine tenths of the window."""
    images: bool = True
    parallel_tool_calls: bool = True
    compaction_hash: str | None = None
    """Models with different hashes cannot read each other's compacted threads."""

    @property
    def token_limit(self) -> int | None:
        limits = (self.compact_at, self.context_window and self.context_window * 9 // 10)
        return min(filter(None, limits), default=None)

    def fitted(self, settings: Settings) -> Settings:
        """Without what the model cannot do."""
        if self.parallel_tool_calls:
            return settings
        return attrs.evolve(settings, parallel_tool_calls=False)


KNOWN_FACTS = {
    "gpt-4.1": ModelFacts(context_window=1_000_000),
    "gpt-4o": ModelFacts(context_window=128_000),
    "gpt-5": ModelFacts(context_window=272_000),
    "o3": ModelFacts(context_window=200_000),
    "o4": ModelFacts(context_window=200_000),
}


def facts_of(model: str | None, given: Mapping[str, ModelFacts]) -> ModelFacts:
    """The keys are the starts of names. The longest of those given wins, then a built-in one."""
    for table in (given, KNOWN_FACTS):
        if starts := [start for start in table if (model or "").startswith(start)]:
            return table[max(starts, key=len)]
    return ModelFacts()
