"""Tell the model which skills it may pick for itself."""

from collections.abc import Callable, Iterable
from itertools import accumulate

from ..protocol.items import Notice
from .notices import standing
from .skill_files import Skill

_MAX_CHARS = 20_000
_SHORT_DESCRIPTION = 120
_HEADING = (
    "A skill is a file of instructions for one kind of task. When a task fits a description "
    "below, read that file first and follow it. Paths in it are relative to its folder. "
    "A skill that the user names is given to you whole."
)


def skills_notice(skills: Iterable[Skill], warn: Callable[[str], None]) -> Notice | None:
    listed = [skill for skill in skills if skill.policy.listed]
    if not listed:
        return None
    lines = [_line(skill, skill.description) for skill in listed]
    if sum(map(len, lines)) > _MAX_CHARS:
        lines = [
            _line(skill, (skill.short_description or skill.description)[:_SHORT_DESCRIPTION])
            for skill in listed
        ]
    fitting = sum(size <= _MAX_CHARS for size in accumulate(map(len, lines)))
    if fitting < len(lines):
        warn(f"The model is told of {fitting} of {len(lines)} skills. $name works for all.")
    return standing("skills", _HEADING + "".join(lines[:fitting]))


def _line(skill: Skill, description: str) -> str:
    return f"\n- {skill.name}: {description} ({skill.path})"
