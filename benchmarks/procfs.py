"""What a process uses, as Linux reports it."""

import re
import time
from contextlib import suppress
from pathlib import Path


def memory_of(pid: int) -> int:
    """Anonymous bytes of it and its descendants. Mapped files would depend on other programs."""
    pages = Path(f"/proc/{pid}/smaps_rollup").read_text()
    total = 1024 * sum(map(int, re.findall(r"^Pss_Anon: +(\d+)", pages, re.MULTILINE)))
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{pid}\n" in status.read_text():
                total += memory_of(int(status.parent.name))
    return total


def descriptors_of(pid: int) -> int:
    return sum(1 for _ in Path(f"/proc/{pid}/fd").iterdir())


def cpu_seconds_of(pid: int) -> float:
    """Of all its threads. The clock's id is what `clock_getcpuclockid` would give."""
    return time.clock_gettime(~pid << 3 | 2)
