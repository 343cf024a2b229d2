"""A keeper runs one command at a time, so all of its descendants are that command's tree."""

import marshal
import os
import signal
import socket
import subprocess
from contextlib import suppress

from . import family, wire
from .kernel import open_pidfd
from .launch import launch
from .wakeups import Wakeups
from .wire import Kind


class Keeper:
    def __init__(self, host: socket.socket, helper_pid: int) -> None:
        os.setsid()
        family.adopt_orphans()
        self._host = host
        self._helper_pid = helper_pid
        self._wakeups = Wakeups(host)

    def serve(self) -> None:
        """Run commands until the host hangs up. Signals meant for an earlier tree are dropped."""
        while True:
            match wire.receive(self._host):
                case Kind.CLAIM, _, _:
                    if os.getppid() != self._helper_pid:
                        return  # Nobody would clean up if this keeper were killed too.
                    self._report(Kind.READY)
                case Kind.START, size, fds:
                    if started := self._start(size, fds):
                        self._watch(*started)
                    self._report(Kind.EMPTY)
                case Kind.END, _, _:
                    return

    def _start(self, size: int, fds: list[int]) -> tuple[subprocess.Popen[bytes], bool] | None:
        """Return the leader, and whether it is a wrapper."""
        try:
            _, folder, _, wrapper = command = self._receive_command(size)
            leader = launch(command, fds)
        except EOFError:
            return None
        except OSError as error:
            kind = Kind.BAD_FOLDER if error.filename is folder else Kind.BAD_PROGRAM
            self._report(kind, error.errno or 0)
            return None
        finally:
            for fd in fds:
                os.close(fd)
        if (pidfd := open_pidfd(leader.pid)) is None:
            self._report(Kind.STARTED, leader.pid)
        else:
            self._report(Kind.STARTED, leader.pid, pidfd)
            os.close(pidfd)
        return leader, wrapper

    def _receive_command(self, size: int) -> wire.Command:
        """Raise EOFError if the host gives up halfway."""
        data = bytearray()
        with suppress(ConnectionError):
            while len(data) < size and (chunk := self._host.recv(size - len(data))):
                data += chunk
        command: wire.Command = marshal.loads(data)
        return command

    def _watch(self, leader: subprocess.Popen[bytes], wrapper: bool) -> None:
        """Obey the host until the tree is empty."""
        killing = False
        while self._reap(leader):
            if killing:
                _signal_tree(leader.pid, signal.SIGKILL)
            polling = killing or not family.CAN_ADOPT
            if not self._wakeups.wait(family.SWEEP_INTERVAL if polling else None):
                continue
            match wire.receive(self._host)[0]:
                case Kind.TERMINATE:
                    # A stopped process acts on SIGTERM only once it runs again.
                    _signal_tree(leader.pid, signal.SIGTERM, signal.SIGCONT, spare_leader=wrapper)
                case Kind.KILL:
                    killing = True
                case Kind.END:
                    killing = True
                    self._wakeups.forget_host()

    def _reap(self, leader: subprocess.Popen[bytes]) -> bool:
        """Return whether anything is left of the tree."""
        statuses, children_left = family.reap()
        if leader.returncode is None and leader.pid in statuses:
            leader.returncode = statuses[leader.pid]
            self._report(Kind.EXITED, leader.returncode)
        return children_left or (not family.CAN_ADOPT and family.signal_group(leader.pid, 0))

    def _report(self, kind: Kind, value: int = 0, *fds: int) -> None:
        with suppress(OSError):  # If the host is gone, the next read says so.
            wire.send(self._host, kind, value, fds)


def _signal_tree(leader: int, *signals: int, spare_leader: bool = False) -> None:
    if family.CAN_ADOPT:
        family.signal_trees(family.children(), *signals, spare=leader if spare_leader else None)
    else:
        for signum in signals:
            family.signal_group(leader, signum)
