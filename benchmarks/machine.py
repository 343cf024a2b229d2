"""What a run was measured on."""

import os
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from .subjects import Library


def describe_machine(libraries: Iterable[Library]) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = dict.fromkeys(package for library in libraries for package in library.packages)
    return {
        "Hardware": f"{model[1] if model else platform.machine()}, {cores} cores, {memory:.0f} GiB",
        "System": f"{platform.system()} {platform.release()}",
        "Python": f"{platform.python_implementation()} {platform.python_version()}",
        "Libraries": ", ".join(f"{package} {version(package)}" for package in packages),
    }
