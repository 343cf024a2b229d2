"""The workspace, context, hooks and MCP servers that a config asks for."""

import os
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import attrs

from .. import ContextOptions, Hook, McpServer, Plugin, Workspace, load_plugin
from ..context import find_plugin
from ..hooks import hooks_from, load_hooks
from ..tools.workspace import CODING_TOOLS
from .config import Config, EnvironmentPolicy, McpEntry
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
        rules=[home / "rules" for home in config.homes if config.use_rules],
        tools=_coding_tools(config),
        env=environment.set,
        hide_env=[*config.secret_variables, *_withheld(environment)],
    )


def _coding_tools(config: Config) -> list[str]:
    wanted = {
        "exec_command": config.features.shell_tool,
        "write_stdin": config.features.shell_tool,
        "update_plan": config.tools.update_plan.enabled,
        "view_image": config.tools.view_image,
    }
    return [name for name in CODING_TOOLS if wanted.get(name, True)]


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


def context_for(config: Config) -> ContextOptions:
    home = config.homes[0]
    plugins = config.plugins if config.features.plugins else {}
    enabled = (name for name, entry in plugins.items() if entry.enabled)
    return ContextOptions(
        project_root_markers=config.project_root_markers,
        project_doc_max_bytes=config.project_doc_max_bytes,
        project_doc_fallback_filenames=config.project_doc_fallback_filenames,
        home=home,
        plugins=tuple(_plugin(config, find_plugin(home, name)) for name in enabled),
    )


def _plugin(config: Config, folder: Path) -> Plugin:
    plugin = load_plugin(folder)
    return plugin if config.features.hooks else attrs.evolve(plugin, hook_tables=())


def hooks_for(config: Config, warn: Callable[[str], None]) -> list[Hook]:
    hooks: list[Hook] = []
    if config.features.hooks:
        for home in config.homes:
            hooks += load_hooks(home / "hooks.json", warn=warn)
        for source, table in config.hook_tables:
            hooks += hooks_from(table, str(source), warn=warn)
    return [*hooks, Hook("AfterAgent", config.notify)] if config.notify else hooks


def mcp_servers_for(config: Config) -> list[McpServer]:
    return [_server(name, entry) for name, entry in config.mcp_servers.items() if entry.enabled]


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
        startup_timeout=entry.startup_timeout_ms / 1000
        if entry.startup_timeout_ms
        else entry.startup_timeout_sec,
        tool_timeout=entry.tool_timeout_sec,
        enabled_tools=entry.enabled_tools,
        disabled_tools=entry.disabled_tools,
        parallel=entry.supports_parallel_tool_calls,
        approval=_approval(entry),
    )


def _approval(entry: McpEntry) -> Literal["auto", "prompt", "approve"]:
    """A server has one mode for all its tools, so the strictest that is named counts."""
    modes = {entry.default_tools_approval_mode, *(x.approval_mode for x in entry.tools.values())}
    if modes & {"prompt", "writes"}:
        return "prompt"
    return "auto" if "auto" in modes else "approve"
