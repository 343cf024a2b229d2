"""The model that a config asks for."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import attrs

from .. import AuthenticationFailed, Model, ModelFacts, Realtime, Responses, RetryPolicy
from ..models import Chat, Fallback, Providers
from ..models.routing import Named
from ..models.served import ServerOptions
from ..protocol.facts import facts_of
from ..store import home_folder
from .config import LOCAL, Config, ConfigError, Provider
from .config_files import with_provider
from .setup import headers_from_environment, in_home

DEFAULT_MODEL = "gpt-5"
DEFAULT_RETRIES = 5
MAX_RETRIES = 100

Facts = dict[str, ModelFacts]


@asynccontextmanager
async def open_model(config: Config) -> AsyncIterator[tuple[Model, Facts]]:
    """The model, and the facts to open a session with."""
    if config.model_provider != LOCAL:
        yield remote_model(config), remote_facts(config)
        return
    from .. import local

    name = config.model or local.DEFAULT_MODEL
    async with local.open_local_server(name, cache=home_folder() / "local") as server:
        model = Named(LOCAL, _with_fallback(server.client(), config))
        yield model, {server.model: _facts(config, server.facts)}


def remote_model(config: Config) -> Model:
    model = _served(config, config.model or DEFAULT_MODEL, config.model_provider)
    return Named(config.recorded_provider, _with_fallback(model, config))


def with_spare_providers(model: Model, config: Config) -> Model:
    """So that `Settings.provider` can choose any of the config's that has what it needs."""
    models = {config.recorded_provider: model}
    for name in config.spare_providers:
        with suppress(ConfigError, AuthenticationFailed):
            models[name] = remote_model(with_provider(config, name))
    return Providers(models) if len(models) > 1 else model


def realtime_model(config: Config) -> Realtime:
    """On the thread's provider, with its key and its proxy."""
    chosen, options = config.model_provider, ServerOptions(base_url=config.openai_base_url or None)
    try:
        if chosen in config.providers:
            options = _server_options(chosen, config.providers[chosen])
        if url := config.experimental_realtime_ws_base_url:
            options["base_url"] = re.sub("^ws", "http", url)
        return Realtime(config.experimental_realtime_ws_model, **options)
    except (OSError, ValueError) as error:
        raise ConfigError(str(error)) from error


def remote_facts(config: Config) -> Facts:
    name = config.model or DEFAULT_MODEL
    return {name: _facts(config, facts_of(name, {}))}


def _with_fallback(model: Model, config: Config) -> Model:
    if not (config.fallback_model or config.fallback_model_provider):
        return model
    provider = config.fallback_model_provider or config.model_provider
    if provider == LOCAL:
        raise ConfigError("The local model cannot be a fallback. Set fallback_model_provider.")
    return Fallback(model, _served(config, config.fallback_model or model.name, provider))


def _facts(config: Config, known: ModelFacts) -> ModelFacts:
    given: dict[str, Any] = {
        "context_window": config.model_context_window,
        "compact_at": config.model_auto_compact_token_limit,
        "images": config.model_supports_images,
        "parallel_tool_calls": config.model_supports_parallel_tool_calls,
        "compaction_hash": config.model_compaction_hash,
    }
    return attrs.evolve(known, **{key: value for key, value in given.items() if value is not None})


def _served(config: Config, name: str, chosen: str) -> Model:
    try:
        if (provider := config.providers.get(chosen)) is None:
            return Responses(name, base_url=config.openai_base_url or None)
        options = _server_options(chosen, provider)
        if provider.wire_api == "responses":
            return Responses(name, websocket=provider.supports_websockets, **options)
        if provider.supports_websockets:
            raise ValueError(f'model_providers.{chosen}: wire_api = "chat" has no WebSocket.')
        return Chat(name, **options)
    except (OSError, ValueError) as error:
        raise ConfigError(str(error)) from error


def _server_options(chosen: str, provider: Provider) -> ServerOptions:
    if not provider.base_url:  # or its key would go to the default server
        raise ValueError(f"model_providers.{chosen}.base_url is empty.")
    api_key = os.environ.get(provider.env_key) or provider.experimental_bearer_token
    if provider.env_key and not api_key:
        raise AuthenticationFailed(f"The provider {chosen} needs a key in {provider.env_key}.")
    # Codex counts failed requests and broken streams apart. We have one count for both.
    limits = [
        x for x in (provider.stream_max_retries, provider.request_max_retries) if x is not None
    ]
    connect_ms = provider.connect_timeout_ms or provider.websocket_connect_timeout_ms or 15_000
    idle_ms = provider.stream_idle_timeout_ms
    progress_ms = provider.stream_progress_timeout_ms or max(3 * idle_ms, 900_000)
    return ServerOptions(
        base_url=provider.base_url,
        api_key=api_key,
        headers=provider.http_headers | headers_from_environment(provider.env_http_headers),
        query=provider.query_params,
        retry=RetryPolicy(retries=min(max(limits, default=DEFAULT_RETRIES), MAX_RETRIES)),
        connect_timeout=connect_ms / 1000,
        idle_timeout=idle_ms / 1000,
        progress_timeout=progress_ms / 1000,
        proxy=provider.proxy or None,
        ca_bundle=in_home(provider.ca_bundle) if provider.ca_bundle else None,
    )
