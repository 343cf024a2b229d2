"""Turn access rules into bubblewrap's mounts."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from ...store import home_folder
from ..permissions import Permissions, Rules, access_to, lineage, real_paths
from .errors import unavailable
from .placeholders import hold_place


async def reserve_protected(permissions: Permissions, rules: Rules, cleanup: ExitStack) -> None:
    """See that each protected path that a command could create is there to be mounted on."""
    exposed = [
        path
        for path in real_paths((*permissions.protected_paths(), home_folder()))
        if rules.get(path, "write") != "write" and access_to(path.parent, rules) == "write"
    ]
    for place in sorted({*exposed, *_writable_parents(exposed, rules)}, key=_depth):
        await hold_place(place, cleanup)


def mount_arguments(rules: Rules, links: Iterable[Path]) -> list[str]:
    """`links` are paths whose folders must stay where they are."""
    mounts = {
        path: access
        for path, access in rules.items()
        if os.access(path, os.F_OK) and access != access_to(path.parent, rules)
    }
    for path, real in zip(mounts, real_paths(mounts), strict=True):
        if real != path:
            raise unavailable(f"{path} has been replaced by a link", "Put the folder back")
    # A mount point cannot be renamed. Otherwise a command could move what is guarded out of the
    # way of the next command's rules.
    mounts |= dict.fromkeys(_writable_parents([*mounts, *links], rules), "write")

    arguments = ["--bind" if rules[Path("/")] == "write" else "--ro-bind", "/", "/"]
    arguments += ["--dev", "/dev", "--proc", "/proc"]
    if os.geteuid() == 0:  # Root needs no capability to change the kernel's settings.
        arguments += ["--ro-bind", "/proc/sys", "/proc/sys"]
    sealing = []
    for path in sorted(mounts, key=_depth):
        name = str(path)
        if mounts[path] != "none":
            arguments += ["--bind" if mounts[path] == "write" else "--ro-bind", name, name]
        elif path.is_dir():
            leads_on = any(path in lineage(other)[1:] for other in mounts)
            arguments += ["--perms", "111" if leads_on else "000", "--tmpfs", name]
            sealing += ["--remount-ro", name]
        else:
            arguments += ["--ro-bind", os.devnull, name]  # A device cannot be opened there.
    return arguments + sealing


def _depth(path: Path) -> int:
    return len(path.parts)


def _writable_parents(paths: Iterable[Path], rules: Rules) -> list[Path]:
    """The folders above `paths` that a command could rename."""
    parents = dict.fromkeys(parent for path in paths for parent in lineage(path)[1:-1])
    return [
        folder
        for folder in parents
        if access_to(folder.parent, rules) == "write" == access_to(folder, rules)
    ]
