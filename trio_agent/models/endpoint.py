"""Where requests go, by which route, and how long to wait for them."""

import functools
import os
import ssl
import threading
import urllib.request
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import httpx
import trio

from ..protocol.errors import ModelError, StreamFailed, explain
from .headers import HEADER_NAME

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_PUBLIC_HEADERS = ("accept", "accept-encoding", "content-type", "host", "user-agent")
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


class Endpoint:
    """`proxy=None` follows the usual variables, and `proxy=""` uses none."""

    def __init__(
        self,
        base_url: str,
        path: str,
        *,
        headers: Mapping[str, str],
        query: Mapping[str, str],
        ssl_context: ssl.SSLContext | None,
        connect_timeout: float,
        idle_timeout: float,
        progress_timeout: float,
        proxy: str | None = None,
        ca_bundle: str | os.PathLike[str] | None = None,
        client: httpx.AsyncClient | None = None,
    ) -> None:
        base = _parse(base_url, "base URL", ("http", "https"))
        for name, value in headers.items():
            if not HEADER_NAME.fullmatch(name):
                raise ValueError(f"{name!r} cannot be the name of a header.")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"The header {name!r} holds a line break or non-ASCII text.")
        if ssl_context and ca_bundle:
            raise ValueError("Give ssl_context or ca_bundle, not both.")
        self.url = base.copy_with(path=base.path.rstrip("/") + path).copy_merge_params(query)
        self.shown_url = str(self.url.copy_with(userinfo=b"", query=None))
        self.headers = {"host": base.netloc.decode(), "accept-encoding": "identity"}
        self.headers |= {name.lower(): value.strip() for name, value in headers.items()}
        if base.userinfo:
            self.headers["authorization"] = basic_login(base)
        given = (value for name, value in self.headers.items() if name not in _PUBLIC_HEADERS)
        self.secrets = [
            base.password,
            *self.url.params.values(),
            *(value.rpartition(" ")[2] for value in given),  # without a scheme such as Bearer
        ]
        """Whatever may be a key, which a server could echo in an error."""
        self.proxy = _proxy_for(base) if proxy is None else _with_scheme(proxy)
        if self.proxy:
            self.secrets.append(_parse(self.proxy, "proxy URL", _PROXY_SCHEMES).password)
        self.client = client
        self.connect_timeout = connect_timeout
        self.idle_timeout = idle_timeout
        self.progress_timeout = progress_timeout
        self._ssl_context = _trusting(ca_bundle) if ca_bundle else ssl_context

    async def tls(self) -> ssl.SSLContext:
        if self._ssl_context is None:
            if self.url.scheme == "http" and not (self.proxy or "").startswith("https:"):
                return _context_without_roots()
            self._ssl_context = await _default_tls()
        return self._ssl_context

    @contextmanager
    def redacting(self) -> Iterator[None]:
        """Takes the secrets out of a `ModelError` on its way through."""
        try:
            yield
        except ModelError as error:
            for secret in self.secrets:
                error.redact(secret)
            raise

    def cannot_connect(self, error: BaseException) -> ModelError:
        cause = root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ModelError(
                f"The certificate of {self.shown_url} is not trusted: {cause.verify_message}."
            )
        return StreamFailed(f"Cannot connect to {self.shown_url}: {explain(cause)}.")

    def no_connection(self) -> StreamFailed:
        return StreamFailed(f"No connection to {self.shown_url} within {self.connect_timeout:g} s.")

    def silent(self) -> StreamFailed:
        return StreamFailed(f"{self.shown_url} was silent for {self.idle_timeout:g} s.")

    def no_progress(self) -> StreamFailed:
        return StreamFailed(f"{self.shown_url} made no progress for {self.progress_timeout:g} s.")


def basic_login(url: httpx.URL) -> str:
    return "Basic " + b64encode(f"{url.username}:{url.password}".encode()).decode()


def root_cause(error: BaseException) -> BaseException:
    while (deeper := error.__cause__ or error.__context__) is not None:
        error = deeper
    return error


def _parse(text: str, what: str, schemes: tuple[str, ...]) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except httpx.InvalidURL as error:
        raise ValueError(f"The {what} is not valid: {error}") from error
    if url.scheme not in schemes or not url.host:
        shown = text.rpartition("@")[2].partition("?")[0]
        raise ValueError(f"The {what} must start with http:// or https://, not {shown!r}.")
    if not 0 < (80 if url.port is None else url.port) < 2**16:
        raise ValueError(f"The {what}'s port must be from 1 to 65535, not {url.port}.")
    return url


def _proxy_for(url: httpx.URL) -> str | None:
    if url.host in _LOOPBACK_HOSTS or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    return _with_scheme(proxies.get(url.scheme) or proxies.get("all"))


def _with_scheme(proxy: str | None) -> str | None:
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy or None


def _trusting(ca_bundle: str | os.PathLike[str]) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_bundle)
    except OSError as error:
        raise ValueError(f"Cannot load the CA bundle {os.fspath(ca_bundle)}: {error}") from error


async def _default_tls() -> ssl.SSLContext:
    def load() -> ssl.SSLContext:
        with _loading_roots:  # or sessions that start together would each load their own
            return _context_with_roots()

    try:
        return await trio.to_thread.run_sync(load, abandon_on_cancel=True)
    except OSError as error:
        raise ModelError(
            f"Cannot load the root certificates: {error}. Check SSL_CERT_FILE and SSL_CERT_DIR."
        ) from error


# Loading the root certificates takes 20 ms, so every session shares the result.
_context_with_roots = functools.cache(httpx.create_ssl_context)
_loading_roots = threading.Lock()
_context_without_roots = functools.cache(lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
