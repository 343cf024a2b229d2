"""What a code review looks at, and what it finds."""

import attrs
from attrs.validators import instance_of, matches_re

_REVISION = matches_re(r"[^\s\-'][^\s']{0,255}")


@attrs.frozen
class UncommittedChanges:
    pass


@attrs.frozen
class BaseBranch:
    branch: str = attrs.field(validator=_REVISION)


@attrs.frozen
class Commit:
    sha: str = attrs.field(validator=_REVISION)


@attrs.frozen
class CustomReview:
    instructions: str = attrs.field(validator=instance_of(str))


ReviewTarget = UncommittedChanges | BaseBranch | Commit | CustomReview


@attrs.frozen(kw_only=True)
class Finding:
    title: str
    body: str = ""
    priority: int | None = None
    """From 0, the most urgent, to 3."""
    confidence: float | None = None
    path: str | None = None
    start_line: int | None = None
    end_line: int | None = None


@attrs.frozen(kw_only=True)
class ReviewResult:
    findings: tuple[Finding, ...] = ()
    correct: bool | None = None
    """None if the reviewer gave no verdict in the form asked for."""
    explanation: str = ""
