"""The Responses API over server-sent events."""

import os
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING

from ..protocol.errors import AuthenticationFailed, ModelError
from .base import Connection, OnEvent, Prompt, RateLimitsReported
from .headers import rate_limits
from .responses_events import ResponseDecoder
from .responses_request import RequestEncoder
from .retry import RetryPolicy
from .sse import SseDecoder

if TYPE_CHECKING:
    from .http import HttpLink, Reader

OPENAI_URL = "https://api.openai.com/v1"
TURN_STATE = "x-codex-turn-state"


class Responses:
    """A model behind `POST <base_url>/responses`.

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`; pass
    `api_key=""` to send none. A request fails, and is retried, after `idle_timeout` seconds
    without a byte or `progress_timeout` seconds of nothing but keep-alives.

    `chat_response_format` also sends an output schema in the field of Chat Completions, which
    is the only one that llama.cpp obeys.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        retry: RetryPolicy | None = None,
        connect_timeout: float = 15,
        idle_timeout: float = 300,
        progress_timeout: float = 900,
        ssl_context: ssl.SSLContext | None = None,
        chat_response_format: bool = False,
    ) -> None:
        from .endpoint import Endpoint  # here, so that `import` does not wait for httpx

        self.name = name
        self.retry = retry or RetryPolicy()
        api_key = (os.environ.get("OPENAI_API_KEY", "") if api_key is None else api_key).strip()
        self._endpoint = Endpoint(
            base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL,
            "/responses",
            headers={
                "accept": "text/event-stream",
                "content-type": "application/json",
                "user-agent": "trio-agent",
                **({"authorization": f"Bearer {api_key}"} if api_key else {}),
                **(headers or {}),
            },
            query=query or {},
            ssl_context=ssl_context,
            connect_timeout=connect_timeout,
            idle_timeout=idle_timeout,
            progress_timeout=progress_timeout,
        )
        self._chat_response_format = chat_response_format
        self.compaction = (
            "remote_v1" if self._endpoint.shown_url.startswith(OPENAI_URL) else "local"
        )

    def __repr__(self) -> str:
        return f"<Responses {self.name!r} at {self._endpoint.shown_url}>"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Connection]:
        from .http import HttpLink

        endpoint = self._endpoint
        if endpoint.shown_url.startswith(OPENAI_URL) and "authorization" not in endpoint.headers:
            raise AuthenticationFailed(
                "There is no API key. Set OPENAI_API_KEY, or name another server in "
                "OPENAI_BASE_URL."
            )
        async with aclosing(HttpLink(endpoint)) as link:
            yield _SseConnection(
                link,
                endpoint.secrets,
                RequestEncoder(chat_response_format=self._chat_response_format),
            )


class _SseConnection:
    def __init__(self, link: "HttpLink", secrets: list[str], encoder: RequestEncoder) -> None:
        self._link = link
        self._secrets = secrets
        self._encoder = encoder
        self._turn_id = ""
        self._turn_headers: dict[str, str] = {}

    async def stream(self, prompt: Prompt, on_event: OnEvent) -> None:
        if prompt.turn_id != self._turn_id:
            self._turn_id, self._turn_headers = prompt.turn_id, {}
        body = await self._encoder.encode(prompt)
        beta = (
            {"x-codex-beta-features": "remote_compaction_v2"} if prompt.compaction_trigger else {}
        )
        try:
            await self._post(
                body, self._turn_headers | beta, SseReader(on_event, self._turn_headers)
            )
        except ModelError as error:
            model, plain_models = prompt.settings.model, self._encoder.plain_models
            if "Encrypted content is not supported" not in error.message or model in plain_models:
                raise
            plain_models.add(model)  # only a refusal tells which models cannot reason
            await self.stream(prompt, on_event)

    async def compact(self, prompt: Prompt, on_event: OnEvent) -> None:
        body, reader = await self._encoder.encode(prompt, for_compact_endpoint=True), WholeReader()
        await self._post(body, {"accept": "application/json"}, reader, "/compact")
        reader.finish(on_event)

    async def _post(
        self, body: bytes, headers: Mapping[str, str], reader: "Reader", subpath: str = ""
    ) -> None:
        try:
            await self._link.post(body, headers, reader, subpath)
        except ModelError as error:
            for secret in self._secrets:
                error.redact(secret)
            raise


class WholeReader:
    """Takes a response that comes as one JSON object."""

    done = False

    def __init__(self) -> None:
        self._body = bytearray()

    def start(self, headers: Mapping[str, str]) -> None:
        pass

    def feed(self, chunk: bytes) -> bool:
        self._body += chunk
        return True

    def finish(self, on_event: OnEvent) -> None:
        ResponseDecoder(on_event).feed(
            b'{"type":"response.completed","response":%b}' % bytes(self._body)
        )


class SseReader:
    """Turns one HTTP response into model events."""

    def __init__(self, on_event: OnEvent, turn_headers: dict[str, str]) -> None:
        self._on_event = on_event
        self._turn_headers = turn_headers
        self._sse = SseDecoder()
        self._decoder = ResponseDecoder(on_event)

    @property
    def done(self) -> bool:
        return self._decoder.completed

    def start(self, headers: Mapping[str, str]) -> None:
        headers = dict(headers.items())  # each look-up in httpx's headers is a scan
        content_type = headers.get("content-type", "")
        if content_type.startswith(("text/html", "application/json")):
            raise ModelError(
                f"The server answered with {content_type} instead of an event stream. "
                "Check the base URL, which usually ends in /v1."
            )
        if (state := headers.get(TURN_STATE)) and state.isascii():
            self._turn_headers.setdefault(TURN_STATE, state)  # keeps a turn on one backend
        if limits := rate_limits(headers):
            self._on_event(RateLimitsReported(limits))

    def feed(self, chunk: bytes) -> bool:
        progress = False
        for data in self._sse.feed(chunk):
            progress |= self._decoder.feed(data)
        return progress
