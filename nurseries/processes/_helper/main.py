"""The helper forks a keeper for each socket it is sent, and cleans up after one that is killed."""

import os
import signal
import socket
import sys
from contextlib import suppress

from . import family, wire
from .keeper import Keeper
from .launch import reserve_slots
from .wakeups import Wakeups, catch_signals
from .wire import Kind


def main() -> None:
    """Serve the host, whose socket is standard input."""
    reserve_slots()
    host = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # Standard output is /dev/null, and only `host` may hold the socket.
    catch_signals()
    family.adopt_orphans()
    with suppress(BrokenPipeError):
        wire.send(host, Kind.READY)  # Until this is sent the host may kill us, so fork nothing.
        Helper(host).serve()
    os._exit(0)  # The host is waiting, and there is nothing to finalize.


class Helper:
    def __init__(self, host: socket.socket) -> None:
        self._host = host
        self._wakeups = Wakeups(host)
        # A keeper's socket stays open here until its tree is gone, so that the host can take the
        # end of the stream to mean just that.
        self._keepers: dict[int, socket.socket] = {}
        self._of_dead_keepers: list[socket.socket] = []

    def serve(self) -> None:
        """Fork keepers until the host hangs up, then kill everything."""
        while True:
            if self._wakeups.wait(family.SWEEP_INTERVAL if self._of_dead_keepers else None):
                kind, _, fds = wire.receive(self._host)
                if kind is Kind.END:
                    break
                for fd in fds:
                    self._fork_keeper(socket.socket(fileno=fd))
            self._tend_keepers()

        self._wakeups.forget_host()
        while family.reap()[1]:
            family.signal_trees(family.children(), signal.SIGKILL)
            self._wakeups.wait(family.SWEEP_INTERVAL)

    def _fork_keeper(self, link: socket.socket) -> None:
        helper_pid = os.getpid()
        try:
            pid = os.fork()
        except OSError:
            link.close()
            return
        if pid:
            self._keepers[pid] = link
            return
        try:
            self._wakeups.close()
            for inherited in (self._host, *self._keepers.values(), *self._of_dead_keepers):
                inherited.close()
            Keeper(link, helper_pid).serve()
        except Exception:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(0)

    def _tend_keepers(self) -> None:
        dead, _ = family.reap(resume=self._keepers)  # A stopped keeper would hang the host.
        for pid in dead.keys() & self._keepers.keys():
            self._of_dead_keepers.append(self._keepers.pop(pid))
        if not self._of_dead_keepers:
            return
        if orphans := set(family.children()) - self._keepers.keys():
            family.signal_trees(orphans, signal.SIGKILL)
        else:
            while self._of_dead_keepers:
                self._of_dead_keepers.pop().close()
