"""Symbolic links on the way to a guarded path. Nothing can be mounted on a link, so a command can
replace one that lies in a writable folder, and it is put back afterwards."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..permissions import Permissions, Rules, access_to, hidden_paths, lineage, real_path

_logger = logging.getLogger("trio_agent.sandbox")


class LinkGuard:
    """Remembers, while any command runs, the links and hidden paths that each one began with."""

    def __init__(self) -> None:
        self.targets: dict[Path, Path] = {}
        self._hidden: Rules = {}
        self._commands = 0

    @contextmanager
    def guarding(self, permissions: Permissions) -> Iterator[Rules]:
        """Give the rules for a command, and repair the links when it has ended."""
        self._repair()
        rules = permissions.rules()
        if self.targets:  # A running command may have just removed the link to a hidden path.
            rules = {**self._hidden, **rules}
        seen: set[Path] = set()
        for path in (*permissions.protected_paths(), *hidden_paths()):
            if path not in rules and path not in permissions.writable_roots:
                self._remember_links(path, rules, seen)
        self._hidden = {path: access for path, access in rules.items() if access == "none"}
        self._commands += 1
        try:
            yield rules
        finally:
            self._commands -= 1
            self._repair()
            if not self._commands:
                self.targets.clear()

    def _remember_links(self, path: Path, rules: Rules, seen: set[Path]) -> None:
        for step in lineage(path):
            if (target := _target_of(step)) is None:
                continue
            link = real_path(step.parent) / step.name
            if link not in seen:
                seen.add(link)
                if access_to(link.parent, rules) == "write":
                    self.targets.setdefault(link, target)
                self._remember_links(link.parent / target, rules, seen)

    def _repair(self) -> None:
        for link, target in self.targets.items():
            if _target_of(link) == target or real_path(link.parent) != link.parent:
                continue
            try:
                if os.path.lexists(link):
                    link.rename(f"{link}.rejected-{os.urandom(4).hex()}")
                link.symlink_to(target)
            except OSError as error:
                _logger.error("The link %s was changed, and cannot be put back: %s", link, error)
            else:
                _logger.warning("The link %s was changed while a command ran: put back.", link)


def _target_of(path: Path) -> Path | None:
    try:
        return path.readlink()
    except OSError:
        return None
