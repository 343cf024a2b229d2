"""A turn's error under Codex's names."""

import re

from ... import (
    AgentError,
    AuthenticationFailed,
    ContextWindowExceeded,
    RateLimited,
    StreamFailed,
    UsageLimitReached,
)
from ..rpc import Json

_STATUS = re.compile(r"\(HTTP (\d{3})\)")


def turn_error(error: AgentError, *, will_retry: bool = False) -> Json:
    found = _STATUS.search(error.message)
    status = int(found[1]) if found else None
    http = {"httpStatusCode": status}
    info: str | Json = "other"
    match error:
        case _ if will_retry:
            info = {"responseStreamDisconnected": http}
        case ContextWindowExceeded():
            info = "contextWindowExceeded"
        case UsageLimitReached():
            info = "usageLimitExceeded"
        case RateLimited():
            info = {"responseTooManyFailedAttempts": http}
        case AuthenticationFailed():
            info = {"httpConnectionFailed": http}
        case StreamFailed() if (status or 0) >= 500:
            info = "internalServerError"
    return {"message": error.message, "codexErrorInfo": info, "additionalDetails": None}
