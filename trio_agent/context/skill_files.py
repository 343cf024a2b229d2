"""The formats of SKILL.md and of the agents/openai.yaml beside it."""

import re
from pathlib import Path
from typing import Any

import attrs

from ..protocol.text import well_formed
from ..safety.permissions import real_path
from .errors import UnusableFile
from .files import whole_text

MAX_SKILL_BYTES = 131_072
MAX_YAML_BYTES = 16_384
_MAX_YAML_DEPTH = 20
_MAX_NAME = 64
_MAX_DESCRIPTION = 1024
_FRONT_MATTER = re.compile(r"\s*+---[ \t]*\n(.*?)^---[ \t]*$", re.S | re.M)


@attrs.frozen
class SkillPolicy:
    listed: bool = True
    """Whether the model is told of the skill without a mention."""
    servers: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Skill:
    name: str
    description: str
    short_description: str
    path: Path
    """In the real folder, where the sandbox finds it even if a link to it is hidden."""
    text: str
    policy: SkillPolicy = SkillPolicy()


def parse_skill(path: Path, data: bytes) -> Skill:
    text = whole_text(data, MAX_SKILL_BYTES)
    if not (front_matter := _FRONT_MATTER.match(text)):
        raise UnusableFile("it must start with YAML between two --- lines")
    fields = _yaml_table("\n" + front_matter[1])  # so that line numbers count the first ---
    name = _line(fields, "name") or path.parent.name
    if len(name) > _MAX_NAME:
        raise UnusableFile(f"its name is longer than {_MAX_NAME} characters")
    if not (description := _line(fields, "description")):
        raise UnusableFile("it has no description")
    return Skill(
        name=name,
        description=description[:_MAX_DESCRIPTION],
        short_description=_line(_field(fields, "metadata", dict) or {}, "short-description"),
        path=real_path(path.parent) / path.name,
        text=text,
    )


def parse_policy(_: Path, data: bytes) -> SkillPolicy:
    fields = _yaml_table(whole_text(data, MAX_YAML_BYTES))
    implicit = _field(_field(fields, "policy", dict) or {}, "allow_implicit_invocation", bool)
    tools = _field(_field(fields, "dependencies", dict) or {}, "tools", list) or []
    servers = [
        _line(tool, "value")
        for tool in tools
        if isinstance(tool, dict) and tool.get("type") == "mcp"
    ]
    return SkillPolicy(implicit is not False, tuple(filter(None, servers)))


def _field(table: dict[str, Any], key: str, kind: type) -> Any:
    value = table.get(key)
    if value is not None and not isinstance(value, kind):
        raise UnusableFile(f"{key} must be a {kind.__name__}, not a {type(value).__name__}")
    return value


def _line(table: dict[str, Any], key: str) -> str:
    """YAML reads an escaped emoji as two surrogates."""
    return " ".join(well_formed(_field(table, key, str) or "").split())


def _yaml_table(text: str) -> dict[str, Any]:
    import yaml

    if len(text) > MAX_YAML_BYTES:
        raise UnusableFile(f"its YAML is longer than {MAX_YAML_BYTES:,} characters")
    try:
        _refuse_bombs(text)
        table = yaml.safe_load(text) or {}
    except UnusableFile:
        raise
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UnusableFile(f"its YAML is not valid{line}: {error.problem}") from error
    except yaml.reader.ReaderError as error:
        number = text.count("\n", 0, error.position) + 1
        raise UnusableFile(f"its YAML has a control character on line {number}") from error
    except Exception as error:  # A bad date or tag comes out as one of several built-in errors.
        raise UnusableFile("its YAML holds a value that cannot be read") from error
    if not isinstance(table, dict):
        raise UnusableFile("its YAML must be keys with values")
    return table


def _refuse_bombs(text: str) -> None:
    """Even the safe loader takes exponential time over aliases that merge each other."""
    import yaml

    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):
            raise UnusableFile("its YAML uses an alias")
        if depth > _MAX_YAML_DEPTH:
            raise UnusableFile(f"its YAML is nested more than {_MAX_YAML_DEPTH} deep")
