"""Which error a server's complaint is, and so whether it is worth a retry."""

import re
from collections.abc import Mapping

from ..protocol.errors import (
    AuthenticationFailed,
    BadRequest,
    ContextWindowExceeded,
    ModelError,
    RateLimited,
    ReasoningRejected,
    StreamFailed,
    UsageLimitReached,
)
from ..protocol.exact_json import load_json
from ..protocol.text import shorten
from .headers import duration, retry_after


class SocketUnavailable(BadRequest):
    """The server or the proxy offers no WebSocket here. Plain HTTP may still work."""


_BY_CODE: dict[str, type[ModelError]] = {
    "context_length_exceeded": ContextWindowExceeded,
    "exceed_context_size_error": ContextWindowExceeded,  # llama.cpp
    "insufficient_quota": UsageLimitReached,
    "usage_limit_reached": UsageLimitReached,
    "usage_not_included": UsageLimitReached,
    "invalid_api_key": AuthenticationFailed,
    "invalid_encrypted_content": ReasoningRejected,
    "invalid_prompt": BadRequest,
    "data_residency_mismatch": BadRequest,
    "rate_limit_exceeded": RateLimited,
    "slow_down": RateLimited,
}
_BY_STATUS: dict[int, type[ModelError]] = {
    401: AuthenticationFailed,
    402: UsageLimitReached,
    403: AuthenticationFailed,
    408: StreamFailed,
    409: StreamFailed,
    429: RateLimited,
}
_HEADLINES: dict[type[ModelError], str] = {
    AuthenticationFailed: "The server refused the API key",
    BadRequest: "The server refused the request",
    ContextWindowExceeded: "The thread no longer fits the model's context window",
    RateLimited: "The server is limiting requests",
    ReasoningRejected: "The server cannot decrypt earlier reasoning",
    StreamFailed: "The server failed",
    UsageLimitReached: "The account's usage limit is reached",
}
_FULL_CONTEXT = re.compile(r"maximum context length|exceeds the (available )?context", re.I)
_TRY_AGAIN = re.compile(r"try again in ([\d.hms]+)", re.I)


def classify_http(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    text = body.decode(errors="replace")
    try:
        error = load_json(text)
    except ValueError:
        error = text
    if isinstance(error, dict):
        error = error.get("error") or error
    return classify(error, status=status, advice=retry_after(headers))


def classify(
    error: object, *, status: int | None = None, advice: float | None = None
) -> ModelError:
    """`error` is the server's error object or text. With no `status`, it came in a stream."""
    fields = error if isinstance(error, dict) else {}
    detail = shorten(str(fields.get("message") or error or "no details").strip(), 2000)
    kind = _kind(str(fields.get("code")), str(fields.get("type")), detail, status)
    where = f" (HTTP {status})" if status else ""
    message = f"{_HEADLINES[kind]}{where}: {detail.removesuffix('.')}."
    if status in (404, 405) or 300 <= (status or 0) < 400:
        message += " Check the model's name and the base URL, which usually ends in /v1."
    if not issubclass(kind, StreamFailed):
        return kind(message)
    if advice is None and (hint := _TRY_AGAIN.search(detail)):
        advice = duration(hint[1].rstrip("."))
    return kind(message, retry_after=advice)


def _kind(code: str, error_type: str, detail: str, status: int | None) -> type[ModelError]:
    if known := _BY_CODE.get(code) or _BY_CODE.get(error_type) or _BY_STATUS.get(status or 0):
        return known
    if _FULL_CONTEXT.search(detail):
        return ContextWindowExceeded
    if status is None:
        refused = error_type == "invalid_request_error" or "policy" in code or "image" in code
        return BadRequest if refused else StreamFailed
    return StreamFailed if status >= 500 else BadRequest
