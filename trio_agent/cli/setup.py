"""The model and the settings that a config asks for."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import attrs

from .. import AuthenticationFailed, Limits, ModelFacts, Responses, RetryPolicy, Settings
from ..protocol.facts import facts_of
from ..protocol.text import CHARS_PER_TOKEN
from ..store import home_folder
from .config import LOCAL, Config, ConfigError, Granular

DEFAULT_MODEL = "gpt-5"


@asynccontextmanager
async def open_model(config: Config) -> AsyncIterator[tuple[Responses, dict[str, ModelFacts]]]:
    """The model, and the facts to open a session with."""
    if config.model_provider != LOCAL:
        try:
            model = _remote_model(config)
        except ValueError as error:
            raise ConfigError(str(error)) from error
        yield model, {model.name: _facts(config, facts_of(model.name, {}))}
        return
    from .. import local

    name = config.model or local.DEFAULT_MODEL
    async with local.open_local_server(name, cache=home_folder() / "local") as server:
        yield server.client(), {server.model: _facts(config, server.facts)}


def _facts(config: Config, known: ModelFacts) -> ModelFacts:
    given: dict[str, Any] = {
        "context_window": config.model_context_window,
        "compact_at": config.model_auto_compact_token_limit,
        "images": config.model_supports_images,
        "parallel_tool_calls": config.model_supports_parallel_tool_calls,
        "compaction_hash": config.model_compaction_hash,
    }
    return attrs.evolve(known, **{key: value for key, value in given.items() if value is not None})


def _remote_model(config: Config) -> Responses:
    name, chosen = config.model or DEFAULT_MODEL, config.model_provider
    provider = config.provider
    if provider is None:
        return Responses(name, base_url=config.openai_base_url or None)
    if not provider.base_url:  # or its key would go to the default server
        raise ValueError(f"model_providers.{chosen}.base_url is empty.")
    api_key = os.environ.get(provider.env_key, "")
    if provider.env_key and not api_key:
        raise AuthenticationFailed(f"The provider {chosen} needs a key in {provider.env_key}.")
    return Responses(
        name,
        base_url=provider.base_url,
        api_key=api_key,
        headers=provider.http_headers | headers_from_environment(provider.env_http_headers),
        query=provider.query_params,
        retry=RetryPolicy(retries=provider.stream_max_retries),
        idle_timeout=provider.stream_idle_timeout_ms / 1000,
    )


def headers_from_environment(variables: dict[str, str]) -> dict[str, str]:
    return {header: value for header, name in variables.items() if (value := os.environ.get(name))}


def settings_for(config: Config, instructions: str) -> Settings:
    """`instructions` are the command's own, which the config may replace or add to."""
    if config.model_instructions_file:
        path = home_folder() / os.path.expanduser(config.model_instructions_file)  # noqa: PTH111 - never raises
        try:
            instructions = path.read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot read model_instructions_file, {path}: {error}") from error
    policy = config.approval_policy
    return Settings(
        approval_policy=policy.granular if isinstance(policy, Granular) else policy,
        compaction=config.compaction,
        approvals_reviewer=config.approvals_reviewer,
        instructions=f"{instructions}\n\n{config.developer_instructions}".strip(),
        reasoning_effort=config.model_reasoning_effort or None,
        reasoning_summary=config.model_reasoning_summary or None,
    )


def limits_for(config: Config) -> Limits:
    return Limits(tool_output_chars=config.tool_output_token_limit * CHARS_PER_TOKEN)
