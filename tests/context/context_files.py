"""Lay out projects, and read them."""

import json

from trio_agent.context import ContextOptions, ProjectContext
from trio_agent.protocol.settings import Settings
from trio_agent.safety.permissions import Permissions


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def skill(folder, body="Do it.", description="Helps."):
    return write(folder / "SKILL.md", f"---\ndescription: {description}\n---\n{body}\n")


def reader(cwd, mode="workspace-write", **options):
    context = ProjectContext(cwd, ContextOptions(**options))
    return lambda: context.read(Permissions(mode, cwd), Settings())


def read(cwd, **options):
    return reader(cwd, **options)()


def told(snapshot, kind):
    return "".join(notice.text for notice in snapshot.notices if notice.kind == kind)
