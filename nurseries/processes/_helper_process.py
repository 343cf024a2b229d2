"""Start and stop the helper."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import trio

from ._helper.kernel import open_pidfd
from ._helper.wire import Kind
from ._link import Link
from ._tree import CLEANUP_LIMIT

_BOOT = "import sys; sys.path.append(sys.argv[1]); from _helper.main import main; main()"
_NEEDED_TO_START = {"LD_LIBRARY_PATH"}  # All of the environment that it gets: it holds no secrets.


class HelperProcess:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        self.link = Link(ours)
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _BOOT, str(Path(__file__).parent)],
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    cwd="/",
                    env={name: os.environ[name] for name in _NEEDED_TO_START & os.environ.keys()},
                    start_new_session=True,
                )
        except BaseException:
            self.link.close()
            raise

    def kill(self) -> None:
        """Finish off and reap a helper that is dead or dying."""
        self.link.close()
        self._process.kill()
        self._process.wait()

    async def aclose(self) -> None:
        self.link.hang_up()
        if self.link.receive_nowait()[0] is not Kind.READY:
            self._process.kill()  # Still starting: it has forked nothing, and now never can.
        self.link.close()
        # Shielded so that the helper is reaped, after it has reaped everything below it.
        with trio.move_on_after(CLEANUP_LIMIT, shield=True):
            while self._process.poll() is None:
                await _pause_for_exit(self._process.pid)
        self.kill()


async def _pause_for_exit(pid: int) -> None:
    if (pidfd := open_pidfd(pid)) is None:
        await trio.sleep(0.001)
        return
    try:
        await trio.lowlevel.wait_readable(pidfd)
    finally:
        os.close(pidfd)
