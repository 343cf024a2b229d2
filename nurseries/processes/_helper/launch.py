"""Start a leader with the descriptors that the host sent."""

import fcntl
import os
import subprocess
import termios

from . import wire

_EXTRA_SLOTS = range(3, 3 + wire.MAX_EXTRA_FDS)


def reserve_slots() -> None:
    """Keep the numbers that a command's extra descriptors get from being used for our own."""
    for slot in _EXTRA_SLOTS:
        os.dup2(1, slot, inheritable=False)


def launch(command: wire.Command, fds: list[int]) -> subprocess.Popen[bytes]:
    argv, folder, env, wrapper = command
    stdin, stdout, stderr, *extras = fds
    try:
        slots = [os.dup2(fd, slot) for fd, slot in zip(extras, _EXTRA_SLOTS, strict=False)]
        return subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=slots,
            start_new_session=True,
            # Safe, as a keeper has one thread. It costs a full fork, so only a terminal pays.
            preexec_fn=_take_terminal if os.isatty(stdin) and not wrapper else None,
        )
    finally:
        reserve_slots()


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
