"""What a message calls in by naming skills, plugins and connectors."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import attrs

from ..protocol.items import Notice
from .connectors import APPS_SERVER
from .plugins import Plugin
from .skill_files import Skill

_Found = list[tuple[str, str]]
"""Each distinct mention's name, and its target if it is a link."""

_MAX_SKILLS = 16
_MAX_CONNECTORS = 64
_MAX_WARNINGS = 8
# A label ends at the next "[" and a target at the next "(", which keeps the search linear.
_MENTION = re.compile(
    r"\[[$@]([^\[\]\n]{1,200}+)\]\(([^()\n]{1,4096}+)\)|\$(?<![\w$]\$)([A-Za-z0-9_:-]++)"
)
_SHELL_VARIABLES = frozenset(
    ("HOME", "LANG", "PATH", "PWD", "SHELL", "TEMP", "TERM", "TMP", "TMPDIR", "USER")
)
_OPAQUE_IDS = ("connector_", "asdk_app_")


@attrs.frozen(kw_only=True)
class Mentions:
    notices: tuple[Notice, ...] = ()
    """To record after the message."""
    servers: frozenset[str] = frozenset()
    """The MCP servers to wait for."""
    connectors: frozenset[str] = frozenset()
    """The ids of the selected connectors, and their names where those differ."""
    warnings: tuple[str, ...] = ()


class Mentionable:
    """All that a message can name. `skills` are in rank order."""

    def __init__(self, cwd: Path, skills: Sequence[Skill], plugins: Sequence[Plugin]) -> None:
        self.skills: dict[str, Skill] = {}
        for skill in skills:
            self.skills.setdefault(skill.name, skill)
        self._cwd = cwd
        self._skills_by_path = {str(skill.path): skill for skill in skills}
        self._plugins = {plugin.name: plugin for plugin in plugins}
        self._connectors = {pair for plugin in plugins for pair in plugin.connectors.items()}

    def resolve(self, text: str) -> Mentions:
        found = _scan(text)
        warnings: list[str] = []
        skills = self._skills_in(found, warnings)
        plugins = self._plugins_in(found, warnings)
        ids = [id_ for plugin in plugins for id_ in plugin.connectors.values()]
        ids += _linked_connectors(found)
        for skill in skills:
            in_skill = _scan(skill.text)
            ids += (*_linked_connectors(in_skill), *self._named_connectors(in_skill))
        connectors = set(_first(_MAX_CONNECTORS, list(dict.fromkeys(ids)), "connectors", warnings))
        connectors |= {name for name, id_ in self._connectors if id_ in connectors}
        servers = [server.name for plugin in plugins for server in plugin.mcp_servers]
        servers += (server for skill in skills for server in skill.policy.servers)
        return Mentions(
            notices=(*map(_skill_notice, skills), *map(self._plugin_notice, plugins)),
            servers=frozenset([*servers, APPS_SERVER] if connectors else servers),
            connectors=frozenset(connectors),
            warnings=tuple(warnings[-_MAX_WARNINGS:]),
        )

    def _skills_in(self, found: _Found, warnings: list[str]) -> list[Skill]:
        skills: dict[Path, Skill] = {}
        for name, target in found:
            if not target:
                skill = self.skills.get(name) or self.skills.get(name.rstrip(":-"))
            elif target.startswith("skill://") or target.endswith("SKILL.md"):
                path = os.path.normpath(self._cwd / target.removeprefix("skill://"))
                # A path through a link cannot be resolved here, so the name stands in.
                skill = self._skills_by_path.get(path) or self.skills.get(name)
                if skill is None:
                    warnings.append(f"There is no skill {name} at {target}.")
            else:
                continue
            if skill:
                skills[skill.path] = skill
        return _first(_MAX_SKILLS, list(skills.values()), "skills", warnings)

    def _plugins_in(self, found: _Found, warnings: list[str]) -> list[Plugin]:
        names = dict.fromkeys(id_.partition("@")[0] for _, id_ in _links(found, "plugin://"))
        warnings += (f"No plugin {name} is enabled." for name in names if name not in self._plugins)
        return [self._plugins[name] for name in names if name in self._plugins]

    def _named_connectors(self, found: _Found) -> Iterable[str]:
        names = {name for name, target in found if not target and name not in self.skills}
        for name, id_ in sorted(self._connectors):
            if name in names and sum(other == name for other, _ in self._connectors) == 1:
                yield id_

    def _plugin_notice(self, plugin: Plugin) -> Notice:
        parts = {
            "Skills": [name for name in self.skills if name.startswith(f"{plugin.name}:")],
            "Tools": [f"mcp__{server.name}__*" for server in plugin.mcp_servers],
            "Connectors": list(plugin.connectors),
        }
        lines = [
            f"The user chose the plugin {plugin.name}. Prefer what it offers for this request.",
            *filter(None, [plugin.description]),
            *(f"{title}: {', '.join(names)}" for title, names in parts.items() if names),
        ]
        return Notice(kind="plugin", text="\n".join(("<plugin>", *lines, "</plugin>")))


def _scan(text: str) -> _Found:
    return [
        (label or name, target.strip())
        for label, target, name in dict.fromkeys(_MENTION.findall(text))
        if name not in _SHELL_VARIABLES
    ]


def _links(found: _Found, scheme: str) -> _Found:
    return [
        (label, target.removeprefix(scheme))
        for label, target in found
        if target.startswith(scheme) and target != scheme
    ]


def _linked_connectors(found: _Found) -> Iterable[str]:
    for label, id_ in _links(found, "app://"):
        yield id_
        if id_.startswith(_OPAQUE_IDS):  # Tools are not named after such an id.
            yield label


def _first[T](limit: int, values: list[T], what: str, warnings: list[str]) -> list[T]:
    if len(values) > limit:
        warnings.append(f"Only the first {limit} of the {len(values)} {what} mentioned are used.")
    return values[:limit]


def _skill_notice(skill: Skill) -> Notice:
    head = f"<name>{skill.name}</name>\n<path>{skill.path}</path>"
    return Notice(kind="skill", text=f"<skill>\n{head}\n{skill.text.strip()}\n</skill>")
