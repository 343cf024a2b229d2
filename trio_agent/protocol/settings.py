"""What can be chosen for a session, and the bounds on those choices."""

import math
from collections.abc import Collection, Iterable
from typing import Any, Literal, get_args

import attrs
from attrs.validators import in_, instance_of, optional

from .errors import ConstraintViolation
from .text import well_formed

SandboxMode = Literal["read-only", "workspace-write", "danger-full-access"]
SANDBOX_MODES: tuple[SandboxMode, ...] = get_args(SandboxMode)

ApprovalPolicy = Literal["untrusted", "on-failure", "on-request", "never"]
CompactionStrategy = Literal["local", "remote_v1", "remote_v2", "token_budget"]
Reviewer = Literal["user", "auto_review"]


@attrs.frozen(kw_only=True)
class GranularApproval:
    """Like "on-request", but a kind of question that is false is refused without asking."""

    sandbox_approval: bool = True
    rules: bool = True
    mcp_elicitations: bool = True
    request_permissions: bool = True


def _check_policy(_: object, __: object, policy: object) -> None:
    if not (policy in (None, *get_args(ApprovalPolicy)) or isinstance(policy, GranularApproval)):
        raise ValueError(
            f"approval_policy must be a GranularApproval or one of {get_args(ApprovalPolicy)}, "
            f"not {policy!r}."
        )


_optional_text = optional(instance_of(str))


@attrs.frozen(kw_only=True)
class Settings:
    """Choices that can change between turns. `None` leaves a choice as it is."""

    model: str | None = attrs.field(default=None, validator=_optional_text)
    provider: str | None = attrs.field(default=None, validator=_optional_text)
    """A name in `Providers`. Changed without `model`, it brings its own model along."""
    instructions: str | None = attrs.field(default=None, validator=_optional_text)
    reasoning_effort: str | None = attrs.field(default=None, validator=_optional_text)
    reasoning_summary: str | None = attrs.field(default=None, validator=_optional_text)
    parallel_tool_calls: bool | None = attrs.field(
        default=None, validator=optional(instance_of(bool))
    )
    sandbox_mode: SandboxMode | None = attrs.field(
        default=None, validator=optional(in_(SANDBOX_MODES))
    )
    approval_policy: ApprovalPolicy | GranularApproval | None = attrs.field(
        default=None, validator=_check_policy
    )
    """The default is "on-request"."""
    approvals_reviewer: Reviewer | None = attrs.field(
        default=None, validator=optional(in_(get_args(Reviewer)))
    )
    """With "auto_review" the Guardian decides approvals, in place of the approver."""
    compaction: CompactionStrategy | None = attrs.field(
        default=None, validator=optional(in_(get_args(CompactionStrategy)))
    )
    """By default the model's provider decides."""

    def updated(self, changes: Settings) -> Settings:
        chosen = attrs.asdict(changes, recurse=False, filter=lambda _, value: value is not None)
        if changes.provider not in (None, self.provider):
            chosen.setdefault("model", None)  # one provider's names mean nothing to another
        return attrs.evolve(self, **chosen)


def listed[T](values: Iterable[T]) -> tuple[T, ...]:
    if isinstance(values, str):  # letter by letter, a path would grant "/"
        raise TypeError(f"Expected a list: write [{values!r}].")
    return tuple(values)


def _choices(values: Collection[str] | None) -> frozenset[str] | None:
    if isinstance(values, str):
        raise TypeError(f"A constraint is a collection of values: write [{values!r}].")
    return None if values is None else frozenset(values)


@attrs.frozen(kw_only=True)
class Constraints:
    """The values that each setting may take for the session's life. `None` allows any."""

    model: frozenset[str] | None = attrs.field(default=None, converter=_choices)
    provider: frozenset[str] | None = attrs.field(default=None, converter=_choices)
    reasoning_effort: frozenset[str] | None = attrs.field(default=None, converter=_choices)
    sandbox_mode: frozenset[str] | None = attrs.field(default=None, converter=_choices)
    approval_policy: frozenset[str] | None = attrs.field(default=None, converter=_choices)
    approvals_reviewer: frozenset[str] | None = attrs.field(default=None, converter=_choices)

    def check(self, settings: Settings) -> None:
        for name in ("model", "provider", "reasoning_effort", "reasoning_summary"):
            if (text := getattr(settings, name)) and text != well_formed(text):
                raise ConstraintViolation(f"{name} cannot be {text!r}, which is not valid UTF-8.")
        for name, allowed in attrs.asdict(self, recurse=False).items():
            value = getattr(settings, name)
            if allowed is not None and value is not None and value not in allowed:
                raise ConstraintViolation(
                    f"{name} cannot be {value!r} in this session. Allowed: {sorted(allowed)}."
                )


def positive(_: object, field: attrs.Attribute[Any], value: float) -> None:
    """An attrs validator for sizes and waits."""
    if not 0 < value < math.inf:
        raise ValueError(f"{field.name} must be a number above 0, not {value!r}.")


def not_negative(_: object, field: attrs.Attribute[Any], value: float) -> None:
    if not 0 <= value < math.inf:
        raise ValueError(f"{field.name} must be a number from 0 up, not {value!r}.")


COUNT = attrs.validators.and_(instance_of(int), positive)


@attrs.frozen(kw_only=True)
class Limits:
    """Bounds on a session's loops, waits and buffers. Times are in seconds."""

    grace: float = attrs.field(default=0.1, validator=not_negative)
    """From an interrupt until whatever still runs is cancelled."""
    steps: int = attrs.field(default=1000, validator=COUNT)
    """Requests in one turn, not counting retries."""
    tokens: int | None = attrs.field(default=None, validator=optional(COUNT))
    """Spent in one turn. It is checked before each request."""
    stop_hook_blocks: int = attrs.field(default=20, validator=COUNT)
    calls_per_step: int = attrs.field(default=256, validator=COUNT)
    input_chars: int = attrs.field(default=1_048_576, validator=COUNT)
    pending_inputs: int = attrs.field(default=1000, validator=COUNT)
    """Steers that the turn has not yet taken up."""
    tool_output_chars: int = attrs.field(default=40_000, validator=COUNT)
    """How much of one tool output the model sees: its head and its tail."""
    unread_events: int = attrs.field(default=100_000, validator=COUNT)
    """How far a subscriber or a turn's reader may fall behind."""
    store_wait: float = attrs.field(default=5.0, validator=positive)
    """How long a normal ending, or closing the session, waits for the store."""
