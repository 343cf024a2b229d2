"""What response headers say about waits and allowances. What cannot be read is left out."""

import re
import time
from collections.abc import Mapping

from ..protocol.usage import RateLimit

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NUMBER = r"\d{1,15}(?:\.\d+)?"
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(rf"({_NUMBER})(ms|s|m|h)")


def duration(text: str) -> float | None:
    """Seconds in "1.5", "20ms" or "6m0s"."""
    if parts := _DURATION_PART.findall(text):
        return sum(float(amount) * _SECONDS_IN[unit] for amount, unit in parts)
    return _number(text)


def retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    value = headers.get("retry-after")
    if value is None or re.fullmatch(_NUMBER, value):
        return _number(value)
    from email.utils import parsedate_to_datetime  # slow to import, and rarely needed

    try:
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError, OverflowError:
        return None


def rate_limits(headers: Mapping[str, str]) -> tuple[RateLimit, ...]:
    limits = []
    for name in ("requests", "tokens"):
        limit = _number(headers.get(f"x-ratelimit-limit-{name}"))
        remaining = _number(headers.get(f"x-ratelimit-remaining-{name}"))
        if limit and remaining is not None:
            limits.append(
                RateLimit(
                    name=name,
                    used_percent=100 * (limit - remaining) / limit,
                    limit=int(limit),
                    remaining=int(remaining),
                    resets_in=duration(headers.get(f"x-ratelimit-reset-{name}", "")),
                )
            )
    for name in ("primary", "secondary"):  # the windows of a ChatGPT plan
        if (used := _number(headers.get(f"x-codex-{name}-used-percent"))) is not None:
            resets_at = _number(headers.get(f"x-codex-{name}-reset-at"))
            resets_in = None if resets_at is None else max(0, resets_at - time.time())
            limits.append(RateLimit(name=name, used_percent=used, resets_in=resets_in))
    return tuple(limits)


def _number(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(_NUMBER, text) else None
