"""Linux system calls that Python lacks, or has only if it was built with new enough headers.

conda's Python, for one, has no `os.pidfd_open`, whatever kernel it runs on.
"""

import ctypes
import os
import sys

_LIBC = ctypes.CDLL(None, use_errno=True)
_PR_SET_CHILD_SUBREAPER = 36
# Calls since Linux 5.1 have one number on all architectures but Alpha and MIPS.
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434


def become_subreaper() -> None:
    _call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def open_pidfd(pid: int) -> int | None:
    """Return a descriptor that will only ever mean this process.

    Old kernels, some sandboxes and macOS have none.
    """
    try:
        return _call("syscall", _PIDFD_OPEN, pid, 0) if sys.platform == "linux" else None
    except OSError:
        return None


def signal_pidfd(pidfd: int, signum: int, flags: int = 0) -> None:
    _call("syscall", _PIDFD_SEND_SIGNAL, pidfd, signum, 0, flags)


def open_memory_file(content: bytes) -> int:
    """Return the descriptor of a nameless file in memory, for a command to read. Linux only."""
    close_on_exec = 1
    fd = _call("memfd_create", b"nurseries", close_on_exec)
    try:
        os.pwrite(fd, content, 0)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _call(function: str, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_LIBC, function)(*words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
    return result
