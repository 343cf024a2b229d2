"""A git repository for an agent to work in."""

import os
import subprocess
import time
from pathlib import Path

from .cues import PATCH_LINES


def make_repository(folder: Path, files: int) -> None:
    for number in range(files):
        (path := folder / f"{number}.txt").write_text("line\n" * PATCH_LINES)
        os.utime(path, (0, time.time() - 3600))  # git rereads a file that is as new as its index
    author = "-c user.name=a -c user.email=a@localhost -c commit.gpgsign=false"
    script = f"git init -q && git add . && git {author} commit -qm first"
    subprocess.run(["sh", "-c", script], cwd=folder, check=True)
