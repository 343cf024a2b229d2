"""The workspace and the MCP servers that a config asks for."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from .. import McpServer, Workspace
from .config import Config, ConfigError, EnvironmentPolicy, McpEntry
from .setup import headers_from_environment

_CORE_VARIABLES = ("HOME", "LANG", "LC_*", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER")


def workspace_for(config: Config, folder: Path) -> Workspace:
    write, environment = config.sandbox_workspace_write, config.shell_environment_policy
    temp = {"/tmp": write.exclude_slash_tmp}
    temp.setdefault(os.environ.get("TMPDIR") or "/tmp", write.exclude_tmpdir_env_var)
    return Workspace(
        folder,
        sandbox_mode=config.sandbox_mode,
        writable_roots=[folder / os.path.expanduser(root) for root in write.writable_roots],  # noqa: PTH111
        temp_folders=[name for name, excluded in temp.items() if not excluded],
        network=write.network_access,
        rules=config.rules_folders,
        env=environment.set,
        hide_env=[*config.secret_variables, *_withheld(environment)],
    )


def _withheld(policy: EnvironmentPolicy) -> list[str]:
    def matches(name: str, patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)

    inherited = {"all": ("*",), "core": _CORE_VARIABLES, "none": ()}[policy.inherit]
    return [
        name
        for name in os.environ
        if matches(name, policy.exclude)
        or not (matches(name, inherited) and matches(name, policy.include_only or ["*"]))
    ]


def mcp_servers_for(config: Config) -> list[McpServer]:
    try:
        return [_server(name, entry) for name, entry in config.mcp_servers.items() if entry.enabled]
    except ValueError as error:
        raise ConfigError(str(error)) from error


def _server(name: str, entry: McpEntry) -> McpServer:
    headers = entry.http_headers | headers_from_environment(entry.env_http_headers)
    if variable := entry.bearer_token_env_var:
        if not os.environ.get(variable):
            raise ValueError(f"The MCP server {name} needs a token in {variable}.")
        headers["Authorization"] = f"Bearer {os.environ[variable].strip()}"
    return McpServer(
        name,
        command=entry.command,
        args=entry.args,
        env=entry.env,
        env_vars=entry.env_vars,
        cwd=entry.cwd,
        url=entry.url,
        headers=headers,
        required=entry.required,
        startup_timeout=entry.startup_timeout_sec,
        tool_timeout=entry.tool_timeout_sec,
        enabled_tools=entry.enabled_tools,
        disabled_tools=entry.disabled_tools,
        parallel=entry.supports_parallel_tool_calls,
        approval=entry.default_tools_approval_mode,
    )
