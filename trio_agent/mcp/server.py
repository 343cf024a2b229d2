"""How to reach one MCP server, and what to allow it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Literal, get_args

import attrs

from ..models.headers import HEADER_NAME
from ..protocol.settings import positive
from ..protocol.text import well_formed, without_secrets

Approval = Literal["auto", "prompt", "approve"]

_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
# No "__" and no "_" at the end, so that two servers cannot make the same tool name.
_NAME = re.compile(r"(?!.*__)[A-Za-z0-9_-]{0,39}[A-Za-z0-9]")
_URL = re.compile(r"https?://([^/@\s]+@)?([\w.-]+|\[[\da-f:.]+\])(:\d+)?([/?]\S*)?", re.I)
_SECRET_IN_URL = re.compile(r"://[^/:@]*:([^/@]+)@|[?&][^=&]+=([^&]+)")
_SECRET_ARGUMENT = re.compile(r"(?:key|token|secret|password|bearer)[= \0]([^\0]+)", re.I)
_HEADER_VALUE = re.compile(r"([!-~]([ -~]*[!-~])?)?")


def _strings(values: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(values, str):
        raise TypeError("An MCP server's args, env_vars and tool names are lists, not strings.")
    return tuple(os.fspath(value) for value in values)


def _optional_strings(values: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if values is None else _strings(values)


def _optional_path(path: str | os.PathLike[str] | None) -> str | None:
    return None if path is None else os.fspath(path)


def _table(values: Mapping[str, str]) -> Mapping[str, str]:
    if not all(isinstance(part, str) for pair in values.items() for part in pair):
        raise TypeError("An MCP server's env and headers map strings to strings.")
    return MappingProxyType(dict(values))


@attrs.frozen
class McpServer:
    """A program that speaks MCP on its standard streams (`command`), or an HTTP endpoint (`url`).

    Whatever may hold a secret is left out of the repr.
    """

    name: str
    command: str | None = attrs.field(default=None, kw_only=True, converter=_optional_path)
    args: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=_strings, repr=False)
    env: Mapping[str, str] = attrs.field(
        factory=dict, kw_only=True, converter=_table, repr=False, hash=False
    )
    env_vars: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=_strings)
    """Names of this process's variables to pass on."""
    cwd: str | None = attrs.field(default=None, kw_only=True, converter=_optional_path)
    url: str | None = attrs.field(default=None, kw_only=True, repr=False)
    headers: Mapping[str, str] = attrs.field(
        factory=dict, kw_only=True, converter=_table, repr=False, hash=False
    )
    required: bool = attrs.field(default=False, kw_only=True)
    """Whether every turn waits for the server, and fails without it."""
    startup_timeout: float = attrs.field(default=30, kw_only=True, validator=positive)
    tool_timeout: float = attrs.field(default=300, kw_only=True, validator=positive)
    enabled_tools: tuple[str, ...] | None = attrs.field(
        default=None, kw_only=True, converter=_optional_strings
    )
    disabled_tools: tuple[str, ...] = attrs.field(default=(), kw_only=True, converter=_strings)
    parallel: bool = attrs.field(default=False, kw_only=True)
    approval: Approval = attrs.field(default="auto", kw_only=True)

    def __attrs_post_init__(self) -> None:
        if problem := self._problem():
            raise ValueError(f"The MCP server {self.name!r} {problem}.")

    def _problem(self) -> str | None:
        if not _NAME.fullmatch(self.name):
            return (
                "needs another name: up to 40 ASCII letters, digits, - or single _, "
                "ending in a letter or digit"
            )
        if self.approval not in get_args(Approval):
            return f"has approval={self.approval!r}; use one of {', '.join(get_args(Approval))}"
        if bool(self.command) == bool(self.url):
            return "needs either a command or a url"
        if not self.url:
            return "has headers, which go with a url" if self.headers else None
        if self.args or self.env or self.env_vars or self.cwd:
            return "has args, env, env_vars or cwd, which go with a command"
        if not _URL.fullmatch(self.url):
            return "needs a valid url that starts with http:// or https://"
        for name, value in self.headers.items():
            if not (HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                return "has a header that HTTP cannot carry; look for a stray space or line end"
        return None

    def allows(self, tool: str) -> bool:
        enabled = self.enabled_tools is None or tool in self.enabled_tools
        return enabled and tool not in self.disabled_tools

    def environment(self) -> dict[str, str]:
        return {**_from_host(_INHERITED), **self._own_variables()}

    def redact(self, text: str) -> str:
        """Take out whatever the server was given that may be a secret."""
        return without_secrets(well_formed(text), sorted(self._secrets(), key=len, reverse=True))

    def _own_variables(self) -> dict[str, str]:
        return {**_from_host(self.env_vars), **self.env}

    def _secrets(self) -> Iterator[str]:
        yield from self._own_variables().values()
        for value in self.headers.values():
            yield from (value, value.rpartition(" ")[2])  # also without its "Bearer"
        yield from _SECRET_ARGUMENT.findall("\0".join(self.args))
        for text in (self.url or "", *self.args):
            yield from (password or value for password, value in _SECRET_IN_URL.findall(text))
        yield self.url or ""


def _from_host(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
