"""The settings that a config asks for."""

import os
from pathlib import Path

from .. import Limits, Settings, SubAgents
from ..protocol.text import CHARS_PER_TOKEN
from ..store import home_folder
from .config import Config, ConfigError, Granular


def in_home(path: str) -> Path:
    return home_folder() / os.path.expanduser(path)  # noqa: PTH111 - never raises


def headers_from_environment(variables: dict[str, str]) -> dict[str, str]:
    return {header: value for header, name in variables.items() if (value := os.environ.get(name))}


def settings_for(config: Config, instructions: str) -> Settings:
    """`instructions` are the command's own, which the config may replace or add to."""
    if config.model_instructions_file:
        path = in_home(config.model_instructions_file)
        try:
            instructions = path.read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            raise ConfigError(f"Cannot read model_instructions_file, {path}: {error}") from error
    policy, summary = config.approval_policy, config.model_reasoning_summary
    return Settings(
        provider=config.recorded_provider,  # named, so that each turn records it
        approval_policy=policy.granular if isinstance(policy, Granular) else policy,
        compaction=config.compaction or ("token_budget" if config.features.token_budget else None),
        approvals_reviewer="user" if config.approvals_reviewer == "user" else "auto_review",
        instructions=f"{instructions}\n\n{config.developer_instructions}".strip(),
        reasoning_effort=config.model_reasoning_effort or None,
        reasoning_summary=None if summary in ("", "none") else summary,
    )


def limits_for(config: Config) -> Limits:
    return Limits(tool_output_chars=config.tool_output_token_limit * CHARS_PER_TOKEN)


def sub_agents_for(config: Config) -> SubAgents | None:
    features, second = config.features, config.features.multi_agent_v2
    table = second if isinstance(second, dict) else {"enabled": second}
    if not (features.multi_agent or table.get("enabled")):
        return None
    limits = {"max_running": config.agents.max_threads, "max_depth": config.agents.max_depth}
    if (with_the_root := table.get("max_concurrent_threads_per_session")) is not None:
        if type(with_the_root) is not int or with_the_root < 2:
            raise ConfigError("max_concurrent_threads_per_session must be an integer from 2 up.")
        limits["max_running"] = with_the_root - 1
    return SubAgents(**{name: value for name, value in limits.items() if value})
