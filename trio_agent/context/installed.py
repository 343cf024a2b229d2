"""Find an installed plugin."""

import re
from pathlib import Path

from ..protocol.paths import is_folder
from ..safety.permissions import StrPath
from .errors import PluginError

_ID = re.compile(r"(\w[\w.-]*)@(\w[\w.-]*)")


def find_plugin(home: StrPath, plugin_id: str) -> Path:
    """The folder of the newest version of "name@market"."""
    if not (parts := _ID.fullmatch(plugin_id)):
        raise PluginError(f'A plugin is named as "name@market", not {plugin_id!r}.')
    folder = Path(home, "plugins/cache", parts[2], parts[1])
    missing = f"The plugin {plugin_id} is not installed: {folder} holds no version of it."
    try:
        versions = [path for path in folder.iterdir() if path.name[0] != "." and is_folder(path)]
    except OSError as error:
        raise PluginError(f"{missing} ({error.strerror}.)") from error
    if not versions:
        raise PluginError(missing)
    return max(versions, key=lambda path: (_rank(path.name), path.name))


def _rank(version: str) -> tuple[object, ...]:
    """Orders 1.9.0, 1.10.0-rc.2, 1.10.0-rc.10, 1.10.0. A name such as a hash comes first."""
    release, _, preview = version.removeprefix("v").partition("+")[0].partition("-")
    numbered = release.replace(".", "").isdecimal()
    return numbered, _natural(release), not preview, _natural(preview)


def _natural(text: str) -> list[tuple[str, int]]:
    return [(word, int(number or 0)) for word, number in re.findall(r"(\D*)(\d*)", text)]
