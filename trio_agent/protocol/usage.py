"""What a server says about tokens spent and allowances left."""

import attrs


@attrs.frozen(kw_only=True)
class Usage:
    """Token counts. Cached tokens are part of the input, and reasoning is part of the output."""

    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            cached_input_tokens=self.cached_input_tokens + other.cached_input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            reasoning_output_tokens=self.reasoning_output_tokens + other.reasoning_output_tokens,
        )


@attrs.frozen(kw_only=True)
class RateLimit:
    """One of the server's allowances, such as "requests" or "tokens"."""

    name: str
    used_percent: float
    limit: int | None = None
    remaining: int | None = None
    resets_in: float | None = None
    """Seconds from the response that reported it."""
