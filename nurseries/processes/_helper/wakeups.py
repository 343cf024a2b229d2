"""Sleep until the host speaks or a child changes state."""

import os
import select
import signal
import socket

_FAULTS = {signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV}


def catch_signals() -> None:
    """Make signals harmless here, and leave them at their defaults for commands.

    A handler does both: exec resets it, whereas ignored and blocked signals are inherited.
    """
    for signum in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(signum, signal.SIG_DFL if signum in _FAULTS else lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


class Wakeups:
    def __init__(self, host: socket.socket) -> None:
        self._host = host.fileno()
        self._signals, self._signal_writer = os.pipe()
        os.set_blocking(self._signal_writer, False)
        signal.set_wakeup_fd(self._signal_writer, warn_on_full_buffer=False)
        self._poll = select.poll()
        self._poll.register(self._host, select.POLLIN)
        self._poll.register(self._signals, select.POLLIN)

    def wait(self, timeout: float | None) -> bool:
        """Return whether the host's socket is readable."""
        ready = dict(self._poll.poll(None if timeout is None else timeout * 1000))
        if self._signals in ready:
            os.read(self._signals, 4096)
        return self._host in ready

    def forget_host(self) -> None:
        self._poll.unregister(self._host)

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        os.close(self._signals)
        os.close(self._signal_writer)
