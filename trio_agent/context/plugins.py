"""Read a plugin: a folder of skills, MCP servers, connectors and hooks."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs
import orjson

from ..mcp.server import McpServer
from ..safety.permissions import StrPath, real_path, user_path
from ..store import home_folder
from ..store.file_log import make_private_folder
from .errors import PluginError, UnusableFile
from .files import read_start, whole_text
from .plugin_parts import Table, connector_ids, path_inside, servers_in

_MANIFESTS = (".codex-plugin/plugin.json", ".claude-plugin/plugin.json")
_MAX_JSON_BYTES = 1_048_576
_MAX_DESCRIPTION = 1024
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


@attrs.frozen(kw_only=True)
class Plugin:
    name: str
    root: Path = attrs.field(converter=real_path)
    description: str = ""
    skill_roots: tuple[Path, ...] = ()
    """Searched at each turn. The skills in them are named `plugin:skill`."""
    mcp_servers: tuple[McpServer, ...] = ()
    connectors: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """Each connector's id, by its name."""
    hook_tables: tuple[tuple[Path, Table], ...] = attrs.field(default=(), hash=False, repr=False)
    """Tables in the shape of a hooks.json, each after the file that holds it."""

    def hook_variables(self) -> dict[str, str]:
        """This makes the folder for what its hooks keep, which an upgrade leaves alone."""
        data = home_folder() / "plugins" / "data" / self.name
        with suppress(OSError):  # a hook that needs it will say so
            make_private_folder(data)
        variables = {"PLUGIN_ROOT": str(self.root), "PLUGIN_DATA": str(data)}
        return variables | {f"CLAUDE_{name}": value for name, value in variables.items()}


def load_plugin(folder: StrPath) -> Plugin:
    """Read the plugin in `folder`, and run none of it. Raises `PluginError`, naming the file."""
    root = user_path(folder)
    file = next((root / name for name in _MANIFESTS if os.path.lexists(root / name)), None)
    if file is None:
        raise PluginError(f"{root} is not a plugin: it has no {' or '.join(_MANIFESTS)}.")
    manifest = _Manifest(root, file, _read_json(file, root))
    servers: list[McpServer] = []
    connectors: dict[str, str] = {}
    for source, table in manifest.tables("mcpServers", ".mcp.json"):
        with _blaming(source):
            servers += servers_in(table["mcpServers"], root)
    for source, table in manifest.tables("apps", ".app.json"):
        with _blaming(source):
            connectors |= connector_ids(table["apps"])
    with _blaming(file):
        name = manifest.fields.get("name") or root.name
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise UnusableFile("its name must be up to 64 letters, digits, _, . or -")
        skill_roots = tuple(
            path_inside(root, path) for path in manifest.entries("skills", "skills")
        )
    return Plugin(
        name=name,
        root=root,
        description=str(manifest.fields.get("description") or "")[:_MAX_DESCRIPTION],
        skill_roots=skill_roots,
        mcp_servers=tuple(servers),
        connectors=connectors,
        hook_tables=tuple(manifest.tables("hooks", "hooks/hooks.json")),
    )


@attrs.frozen
class _Manifest:
    root: Path
    file: Path
    fields: Table

    def entries(self, key: str, default: str) -> list[Any]:
        value = self.fields.get(key)
        if value is None:
            return [f"./{default}"] if os.path.lexists(self.root / default) else []
        return value if isinstance(value, list) else [value]

    def tables(self, key: str, default: str) -> Iterator[tuple[Path, Table]]:
        """Each table under `key`, inline or in a file, as `{key: ...}` even if it was bare."""
        for entry in self.entries(key, default):
            source, table = self.file, entry
            if not isinstance(entry, dict):
                with _blaming(self.file):
                    source = path_inside(self.root, entry)
                table = _read_json(source, self.root)
            yield source, table if key in table else {key: table}


def _read_json(file: Path, root: Path) -> Table:
    with _blaming(file):
        table = orjson.loads(whole_text(read_start(file, _MAX_JSON_BYTES, root), _MAX_JSON_BYTES))
        if not isinstance(table, dict):
            raise UnusableFile("it must hold a JSON object")
        return table


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except (UnusableFile, ValueError, TypeError) as error:
        raise PluginError(f"{file} cannot be used: {str(error).rstrip('.')}.") from error
