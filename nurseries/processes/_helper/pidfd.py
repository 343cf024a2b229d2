"""Process descriptors, which old kernels, some sandboxes and macOS lack."""

import os


def open_pidfd(pid: int) -> int | None:
    """Return a descriptor that will only ever mean this process, if one can be had."""
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None
