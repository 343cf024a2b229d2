"""Every error that the runtime raises or reports. `code` names it in events and on disk."""

from typing import ClassVar

from .text import well_formed, without_secrets


class AgentError(Exception):
    """The base of all trio-agent errors. Two are equal if their type and message are."""

    code: ClassVar[str] = "error"
    by_code: ClassVar[dict[str, type[AgentError]]] = {}

    def __init_subclass__(cls) -> None:
        cls.by_code.setdefault(cls.code, cls)

    def __init__(self, message: str) -> None:
        super().__init__(well_formed(message))

    @property
    def message(self) -> str:
        return str(self)

    def redact(self, secret: str) -> None:
        """Take out a secret that a server echoed, before the message is shown or stored."""
        self.args = (without_secrets(self.message, [secret]),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AgentError) and (self.code, self.message) == (
            other.code,
            other.message,
        )

    def __hash__(self) -> int:
        return hash((self.code, self.message))


AgentError.by_code[AgentError.code] = AgentError


class InvalidInput(AgentError):
    """The input is empty or too large, or the op is not one that a session knows."""

    code = "invalid_input"


class ConstraintViolation(AgentError):
    """A setting has a value that the session's constraints forbid."""

    code = "constraint_violation"


class TurnActive(AgentError):
    """A turn cannot start, because one is running."""

    code = "turn_active"


class NoActiveTurn(AgentError):
    """The turn to steer or interrupt is over, or is not the active one."""

    code = "no_active_turn"


class ActiveTurnNotSteerable(AgentError):
    """The active task is of a kind that takes no further input."""

    code = "active_turn_not_steerable"


class SessionClosed(AgentError):
    code = "session_closed"


class LimitReached(AgentError):
    """The turn reached one of its `Limits`."""

    code = "limit_reached"


class InvalidOutput(AgentError):
    """An output schema was given, and the answer is not JSON."""

    code = "invalid_output"


class TaskCrashed(AgentError):
    """A task or a model raised something unexpected, which is this error's `__cause__`."""

    code = "task_crashed"


class HookStopped(AgentError):
    """The hook that runs after a turn's last response has ended the turn."""

    code = "hook_stopped"


class DiffUnavailable(AgentError):
    """The turn's diff cannot be made."""

    code = "diff_unavailable"


class ModelError(AgentError):
    """A request to the model failed."""

    code = "model_error"


class StreamFailed(ModelError):
    """The request may work if repeated. As a turn's error: the retries are used up."""

    code = "stream_failed"

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The wait that the server asked for, in seconds."""


class RateLimited(StreamFailed):
    code = "rate_limited"


class AuthenticationFailed(ModelError):
    """The API key is missing or was refused."""

    code = "authentication_failed"


class UsageLimitReached(ModelError):
    """The account's quota is spent."""

    code = "usage_limit_reached"


class ContextWindowExceeded(ModelError):
    code = "context_window_exceeded"


class ResponseIncomplete(ModelError):
    """The server cut the answer short, for its token limit or a content filter."""

    code = "response_incomplete"


class BadRequest(ModelError):
    """The server refused the request, and would do so again."""

    code = "bad_request"


class ReasoningRejected(BadRequest):
    """The server cannot decrypt reasoning from earlier in the thread."""

    code = "reasoning_rejected"


class StoreError(AgentError):
    """A thread cannot be read or written."""

    code = "store_error"


class ThreadNotFound(StoreError):
    code = "thread_not_found"


class ThreadBusy(StoreError):
    """The thread is open in another session."""

    code = "thread_busy"


class ThreadUnreadable(StoreError):
    """The stored thread is damaged, or was written by a later release."""

    code = "thread_unreadable"


def explain(error: BaseException) -> str:
    """One line for an error of any type, even one with no message."""
    if isinstance(error, AgentError):
        return error.message
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(explain, error.exceptions))
    return f"{type(error).__name__}: {error}".removesuffix(": ")
