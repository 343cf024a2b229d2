"""The session that a config asks for, whichever command opens it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from .. import request_user_input
from ..context import BASE_INSTRUCTIONS
from .config import LOCAL, Config, ConfigError
from .setup import limits_for, settings_for, sub_agents_for
from .workplace import context_for, hooks_for, mcp_servers_for, workspace_for

UNATTENDED = "Nobody can answer a question during this run, so decide for yourself."


def session_options(
    config: Config,
    folder: Path,
    warn: Callable[[str], None],
    *,
    attended: bool,
    instructions: str | None = None,
) -> dict[str, Any]:
    """The arguments of `open_session`, but for the model, the store and who answers questions.

    `instructions` take the place of the built-in ones and of `model_instructions_file`.
    """
    try:
        return _options(config, folder, warn, attended, instructions)
    except ValueError as error:  # from the library's validators
        raise ConfigError(f"The config cannot be used. {error}") from error


def _options(
    config: Config,
    folder: Path,
    warn: Callable[[str], None],
    attended: bool,
    instructions: str | None,
) -> dict[str, Any]:
    workspace = workspace_for(config, folder)
    # The smallest models are lost among more words and tools.
    tiny = config.model_provider == LOCAL and not config.model.endswith(".gguf")
    if tiny:
        workspace = attrs.evolve(workspace, tools={"exec_command"}.intersection(workspace.tools))
    if instructions is None:
        usual = BASE_INSTRUCTIONS if attended else f"{BASE_INSTRUCTIONS}\n\n{UNATTENDED}"
        instructions = "" if tiny else usual
    else:
        config = attrs.evolve(config, model_instructions_file="")
    may_ask = attended and config.features.default_mode_request_user_input
    return {
        "workspace": workspace,
        "tools": [request_user_input] if may_ask else [],
        "context": None if tiny else context_for(config),
        "mcp_servers": mcp_servers_for(config),
        "hooks": hooks_for(config, warn),
        "sub_agents": sub_agents_for(config),
        "settings": settings_for(config, instructions),
        "limits": limits_for(config),
    }
