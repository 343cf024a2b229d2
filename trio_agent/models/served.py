"""What every model behind an HTTP address has."""

import os
import ssl
import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, TypedDict

from ..protocol.errors import AuthenticationFailed
from ..protocol.text import well_formed
from .retry import RetryPolicy

if TYPE_CHECKING:
    import httpx

    from .http import HttpLink

OPENAI_URL = "https://api.openai.com/v1"


class ServerOptions(TypedDict, total=False):
    base_url: str | None
    api_key: str | None
    headers: Mapping[str, str] | None
    query: Mapping[str, str] | None
    retry: RetryPolicy | None
    connect_timeout: float
    idle_timeout: float
    progress_timeout: float
    ssl_context: ssl.SSLContext | None
    ca_bundle: str | os.PathLike[str] | None
    proxy: str | None
    client: httpx.AsyncClient | None


def _load_httpx() -> None:
    """Without its own command, which takes 0.1 s to load wherever click and rich are installed."""
    if "httpx" not in sys.modules:
        sys.modules["httpx._main"] = None  # type: ignore[assignment]
        try:
            import_module("httpx")
        finally:
            del sys.modules["httpx._main"]


class ServedModel:
    """`base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`.

    Pass `api_key=""` to send none. A request fails, and is retried, after `idle_timeout` seconds
    without a byte or `progress_timeout` seconds of nothing but keep-alives.
    """

    def __init__(
        self,
        name: str,
        path: str,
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
        ca_bundle: str | os.PathLike[str] | None = None,
        proxy: str | None = None,
        client: httpx.AsyncClient | None = None,
    ) -> None:
        _load_httpx()  # here, so that neither `import` nor a turn waits for it
        from .direct import Pool
        from .endpoint import Endpoint
        from .http import HttpLink

        if client is not None and (ssl_context or ca_bundle or proxy):
            raise ValueError("With a client of your own, set the proxy and certificates on it.")
        if name != well_formed(name):
            raise ValueError(f"The model's name {name!r} is not valid UTF-8.")
        self.name = name
        self.retry = retry or RetryPolicy()
        api_key = (os.environ.get("OPENAI_API_KEY", "") if api_key is None else api_key).strip()
        self._endpoint = Endpoint(
            base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL,
            path,
            headers={
                "accept": "text/event-stream",
                "content-type": "application/json",
                "user-agent": "trio-agent",
                **({"authorization": f"Bearer {api_key}"} if api_key else {}),
                **(headers or {}),
            },
            query=query or {},
            ssl_context=ssl_context,
            ca_bundle=ca_bundle,
            proxy=proxy,
            client=client,
            connect_timeout=connect_timeout,
            idle_timeout=idle_timeout,
            progress_timeout=progress_timeout,
        )
        self._is_openai = self._endpoint.shown_url.startswith(OPENAI_URL)
        if self._endpoint.proxy:
            import_module(".via_client", __package__)  # and httpcore, for the same reason
        self._link_maker = partial(HttpLink, self._endpoint, Pool())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} at {self._endpoint.shown_url}>"

    def _new_link(self) -> HttpLink:
        self._check_for_a_key()
        return self._link_maker()

    def _check_for_a_key(self) -> None:
        endpoint = self._endpoint
        if self._is_openai and endpoint.client is None and "authorization" not in endpoint.headers:
            raise AuthenticationFailed(
                "There is no API key. Set OPENAI_API_KEY, or name another server in "
                "OPENAI_BASE_URL."
            )
