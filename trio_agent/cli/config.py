"""The keys of `config.toml`, under Codex's names."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs
import click
from attrs.validators import ge, gt, matches_re, optional

from ..models.served import OPENAI_URL
from ..models.staying import OPENAI_AT
from ..protocol.settings import (
    ApprovalPolicy,
    CompactionStrategy,
    GranularApproval,
    Reviewer,
    SandboxMode,
)
from .console import visible

LOCAL = "local"

McpApproval = Literal["auto", "prompt", "writes", "approve"]


class ConfigError(click.ClickException):
    exit_code = 2

    def format_message(self) -> str:
        return visible(self.message)


class NoSuchProvider(ConfigError):
    """`model_provider` names one that the config lacks, or has on another server."""


@attrs.frozen(kw_only=True)
class Provider:
    base_url: str
    name: str = ""
    env_key: str = ""
    experimental_bearer_token: str = attrs.field(default="", repr=False)
    wire_api: Literal["responses", "chat"] = "responses"
    supports_websockets: bool = False
    query_params: dict[str, str] = attrs.field(factory=dict)
    http_headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    env_http_headers: dict[str, str] = attrs.field(factory=dict)
    stream_max_retries: int | None = attrs.field(default=None, validator=optional(ge(0)))
    request_max_retries: int | None = attrs.field(default=None, validator=optional(ge(0)))
    stream_idle_timeout_ms: int = attrs.field(default=300_000, validator=gt(0))
    stream_progress_timeout_ms: int | None = attrs.field(default=None, validator=optional(gt(0)))
    connect_timeout_ms: int | None = attrs.field(default=None, validator=optional(gt(0)))
    websocket_connect_timeout_ms: int | None = attrs.field(default=None, validator=optional(gt(0)))
    proxy: str = attrs.field(default="", repr=False)
    ca_bundle: str = ""


@attrs.frozen(kw_only=True)
class McpToolEntry:
    approval_mode: McpApproval = "auto"


@attrs.frozen(kw_only=True)
class McpEntry:
    command: str | None = None
    args: list[str] = attrs.field(factory=list)
    env: dict[str, str] = attrs.field(factory=dict, repr=False)
    env_vars: list[str] = attrs.field(factory=list)
    cwd: str | None = None
    url: str | None = None
    bearer_token_env_var: str = ""
    http_headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    env_http_headers: dict[str, str] = attrs.field(factory=dict)
    enabled: bool = True
    required: bool = False
    startup_timeout_sec: float = 30
    startup_timeout_ms: int | None = None
    tool_timeout_sec: float = 300
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = attrs.field(factory=list)
    supports_parallel_tool_calls: bool = False
    default_tools_approval_mode: McpApproval = "auto"
    tools: dict[str, McpToolEntry] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class WorkspaceWrite:
    writable_roots: list[str] = attrs.field(factory=list)
    network_access: bool | list[str] = False
    exclude_slash_tmp: bool = False
    exclude_tmpdir_env_var: bool = False


@attrs.frozen(kw_only=True)
class EnvironmentPolicy:
    inherit: Literal["all", "core", "none"] = "all"
    exclude: list[str] = attrs.field(factory=list)
    include_only: list[str] = attrs.field(factory=list)
    set: dict[str, str] = attrs.field(factory=dict, repr=False)


@attrs.frozen(kw_only=True)
class Granular:
    granular: GranularApproval


@attrs.frozen(kw_only=True)
class Features:
    hooks: bool = True
    plugins: bool = True
    shell_tool: bool = True
    multi_agent: bool | None = None
    multi_agent_v2: bool | dict[str, Any] | None = None
    token_budget: bool = False
    realtime_conversation: bool = False
    default_mode_request_user_input: bool = False


@attrs.frozen(kw_only=True)
class Agents:
    max_threads: int | None = attrs.field(default=None, validator=optional(gt(0)))
    max_depth: int | None = attrs.field(default=None, validator=optional(gt(0)))


@attrs.frozen(kw_only=True)
class Switch:
    enabled: bool = True


@attrs.frozen(kw_only=True)
class Tools:
    update_plan: Switch = attrs.field(factory=Switch)
    view_image: bool = True


@attrs.frozen(kw_only=True)
class History:
    persistence: Literal["save-all", "none"] = "save-all"


@attrs.frozen(kw_only=True)
class OtlpEndpoint:
    endpoint: str = attrs.field(validator=matches_re(r"https?://\S+"))
    headers: dict[str, str] = attrs.field(factory=dict, repr=False)
    protocol: Literal["binary", "json"] = "binary"
    tls: dict[str, str] = attrs.field(factory=dict)


Exporter = Literal["none", "statsig"] | dict[str, OtlpEndpoint]
"""By its transport. "statsig" is Codex's line to its maker, so here it means none."""


@attrs.frozen(kw_only=True)
class Otel:
    exporter: Exporter = "none"
    trace_exporter: Exporter = "none"
    metrics_exporter: Exporter = "none"
    environment: str = "dev"
    log_user_prompt: bool = False

    @property
    def collectors(self) -> dict[str, OtlpEndpoint]:
        """Those that can be served, by their key."""
        return {key: to for key, kind, to in self._wanted() if not _obstacle(key, kind, to)}

    @property
    def warnings(self) -> list[str]:
        obstacles = ((each[0], _obstacle(*each)) for each in self._wanted())
        return [f"Nothing is sent to otel.{key}: {why}." for key, why in obstacles if why]

    def _wanted(self) -> Iterator[tuple[str, str, OtlpEndpoint]]:
        for key in ("exporter", "trace_exporter", "metrics_exporter"):
            if isinstance(exporter := getattr(self, key), dict):
                yield from ((key, kind, to) for kind, to in exporter.items())


def _obstacle(key: str, kind: str, to: OtlpEndpoint) -> str | None:
    if key == "exporter":
        return "it takes log records, and there are only trace_exporter and metrics_exporter"
    if kind != "otlp-http" or to.protocol != "binary":
        return 'only otlp-http with protocol = "binary" is supported'
    if to.tls:
        return "in place of tls, set OTEL_EXPORTER_OTLP_CERTIFICATE and its like"
    return None


@attrs.frozen(kw_only=True)
class Keys:
    """All but `hooks`, `model_providers`, `otel` and `projects`, which are read apart."""

    model: str = ""
    model_provider: str = "openai"
    fallback_model: str = ""
    fallback_model_provider: str = ""
    openai_base_url: str = ""
    model_reasoning_effort: str = ""
    model_reasoning_summary: str = ""
    model_instructions_file: str = ""
    developer_instructions: str = ""
    tool_output_token_limit: int = attrs.field(default=10_000, validator=gt(0))
    sandbox_mode: SandboxMode = "workspace-write"
    sandbox_workspace_write: WorkspaceWrite = attrs.field(factory=WorkspaceWrite)
    shell_environment_policy: EnvironmentPolicy = attrs.field(factory=EnvironmentPolicy)
    approval_policy: ApprovalPolicy | Granular = "on-request"
    approvals_reviewer: Reviewer | Literal["guardian_subagent"] = "user"
    mcp_servers: dict[str, McpEntry] = attrs.field(factory=dict)
    review_model: str = ""
    experimental_realtime_ws_model: str = "gpt-realtime"
    experimental_realtime_ws_base_url: str = ""
    model_context_window: int | None = attrs.field(default=None, validator=optional(gt(0)))
    model_auto_compact_token_limit: int | None = attrs.field(
        default=None, validator=optional(gt(0))
    )
    model_supports_images: bool | None = None
    model_supports_parallel_tool_calls: bool | None = None
    model_compaction_hash: str | None = None
    compaction: CompactionStrategy | None = None
    project_root_markers: list[str] = attrs.field(factory=lambda: [".git"])
    project_doc_max_bytes: int = attrs.field(default=32768, validator=ge(0))
    project_doc_fallback_filenames: list[str] = attrs.field(factory=list)
    plugins: dict[str, Switch] = attrs.field(factory=dict)
    notify: list[str] = attrs.field(factory=list)
    features: Features = attrs.field(factory=Features)
    agents: Agents = attrs.field(factory=Agents)
    tools: Tools = attrs.field(factory=Tools)
    history: History = attrs.field(factory=History)


@attrs.frozen(kw_only=True)
class Config(Keys):
    providers: dict[str, Provider]
    """Those in use that are not built in. Another may need what this release lacks."""
    spare_providers: dict[str, Any] = attrs.field(repr=False)
    """The tables of the others, unchecked."""
    otel: Otel
    secret_variables: frozenset[str]
    """The keys of providers and servers, whatever they are called. No command may see them."""
    homes: tuple[Path, ...]
    """The user's folder, and then a trusted project's."""
    hook_tables: tuple[tuple[Path, object], ...]
    """The `[hooks]` of each file: they add up."""
    trust_is_open: bool
    """The user has not said whether the folder is trusted."""
    use_rules: bool = True

    @property
    def names_a_server(self) -> bool:
        from_environment = os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
        return bool(self.model_provider != "openai" or self.openai_base_url or from_environment)

    @property
    def recorded_provider(self) -> str:
        """As turns store it. The name "openai" alone would not say where a thread was sent."""
        url = self.openai_base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
        if self.model_provider != "openai" or _address(url) == _address(OPENAI_URL):
            return self.model_provider
        return OPENAI_AT + _address(url)

    def for_local_model(self, model: str | None) -> Config:
        """The file's `model` is left behind, unless it was meant for the local provider."""
        kept = self.model if self.model_provider == LOCAL else ""
        return attrs.evolve(self, model_provider=LOCAL, model=model or kept)


def _address(url: str) -> str:
    """The host and the port. The rest may hold a secret."""
    try:
        return urlsplit(url).netloc.rpartition("@")[2].lower()
    except ValueError as error:
        raise ConfigError(f"The base URL is not a URL: {error}.") from error
