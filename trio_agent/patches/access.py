"""Where paths lead and whether they may be touched, for many paths at a time."""

from functools import cache, partial
from pathlib import Path

import attrs

from ..safety.permissions import Permissions, access_to, real_path


@attrs.frozen
class Route:
    given: Path
    entry: Path
    """The real path of the name itself, which may be a link."""
    target: Path


class Resolver:
    """Resolves each folder once."""

    def __init__(self) -> None:
        self._folders: dict[Path, Path] = {}

    def route(self, path: Path) -> Route:
        folder = path.parent
        if folder not in self._folders:
            self._folders[folder] = real_path(folder)
        entry = real_path(path) if path.name == ".." else self._folders[folder] / path.name
        try:
            entry.readlink()
        except OSError:
            return Route(path, entry, entry)
        return Route(path, entry, real_path(entry))


class Guard:
    """`Permissions` works its rules out for each question, so ask it only when in doubt."""

    def __init__(self, permissions: Permissions) -> None:
        self._permissions = permissions
        self._access = cache(partial(access_to, rules=permissions.rules()))

    def why_not_read(self, route: Route) -> str | None:
        ask = self._permissions.why_not_read
        return next(filter(None, map(ask, self._doubts(route, "read", "write"))), None)

    def why_not_write(self, route: Route) -> str | None:
        ask = self._permissions.why_not_write
        return next(filter(None, map(ask, self._doubts(route, "write"))), None)

    def _doubts(self, route: Route, *enough: str) -> tuple[Path, ...]:
        for place in {route.entry, route.target}:
            if self._access(place) not in enough or place.parts[1:2] == ("proc",):
                # The name gives the best message, but may lead elsewhere by now.
                return tuple(dict.fromkeys((route.given, route.entry, route.target)))
        return ()
