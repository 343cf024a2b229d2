"""The sandbox on Linux."""

import errno
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager

import trio

from nurseries.processes import ProcessTree, Spawner, open_memory_file

from ..permissions import Permissions, Rules, access_to, real_path
from .errors import SandboxUnavailable, unavailable
from .launch import Launch
from .links import LinkGuard
from .mounts import mount_arguments, reserve_protected
from .proxy import proxy_environment, serving_proxy
from .seccomp import seccomp_filter

SYSTEM_FOLDERS = ("/usr/bin", "/bin", "/usr/local/bin")
START_LIMIT = 30.0
PROXY_PORT = 61080  # On the sandbox's own loopback, above the ports that the kernel hands out.

# Descriptors 3, 4 and 5 are the options, the filter and a socket on which the sandbox reports.
# Without --die-with-parent, children outlast the command as they do with no sandbox, and get their
# SIGTERM. The keeper ends them with the block, or with the host.
_CONFINEMENT = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
_STARTED, _NOT_FOUND = b"S", b"N"
# Only something inside can tell that the sandbox is up: bubblewrap fails with an ordinary status.
_REPORT_AND_RUN = (
    'command -v -- "$1" >/dev/null || { printf N >&5; exit; }; printf S >&5 && exec "$@" 5>&-'
)
# A socket stays in the network namespace where it was made, so the host can accept on this one.
_SEND_LISTENER = f"""
from _socket import *
import sys
listener = socket()
listener.bind(("127.0.0.1", {PROXY_PORT}))
listener.listen(128)
descriptor = listener.fileno().to_bytes(4, sys.byteorder)
socket(fileno=5).sendmsg([b"L"], [(SOL_SOCKET, SCM_RIGHTS, descriptor)])
"""
_REMEDIES = {
    "Unknown option": "Install bubblewrap 0.5 or later",
    "maximum number of arguments": "Give it fewer environment variables or arguments",
    "Argument list too long": "Shorten its arguments or environment variables",
}
_USUAL_REMEDY = (
    "Check that `bwrap --unshare-all --ro-bind / / --proc /proc true` works (it needs user "
    "namespaces, which a container, a sysctl or AppArmor can switch off)"
)


class Bubblewrap:
    def __init__(self, spawner: Spawner, nursery: trio.Nursery) -> None:
        self._spawner = spawner
        self._nursery = nursery
        self._links = LinkGuard()

    @asynccontextmanager
    async def spawn(self, launch: Launch) -> AsyncIterator[ProcessTree]:
        with ExitStack() as cleanup:
            rules = cleanup.enter_context(self._links.guarding(launch.permissions))
            if access_to(real_path(launch.cwd), rules) == "none":
                raise _os_error(errno.EACCES, str(launch.cwd))
            bwrap = _trusted_program("bwrap", "bubblewrap", launch.permissions, rules)
            await reserve_protected(launch.permissions, rules, cleanup)
            options = [*mount_arguments(rules, self._links.targets), *_isolation(launch, rules)]
            reports, reporter = map(cleanup.enter_context, socket.socketpair())
            descriptors = [
                _memory_file(os.fsencode("\0".join(options) + "\0"), cleanup),
                _memory_file(seccomp_filter(os.uname().machine), cleanup),
                reporter.fileno(),
            ]
            async with self._spawner.spawn(
                [bwrap, "--args", "3", "--seccomp", "4", "--", *_inner_command(launch, rules)],
                cwd=launch.cwd,
                env={},  # bubblewrap itself runs unconfined, so LD_PRELOAD must not reach it.
                stdin=launch.stdin,
                separate_stderr=launch.separate_stderr,
                extra_fds=descriptors,
                wrapper=True,
            ) as tree:
                reporter.close()
                listener = await _confirm_start(launch, tree, reports, cleanup)
                async with serving_proxy(self._nursery, listener, launch):
                    yield tree


def _isolation(launch: Launch, rules: Rules) -> list[str]:
    options = [*_CONFINEMENT, "--chdir", str(launch.cwd)]
    if launch.permissions.network is not True:
        options.append("--unshare-net")
    if launch.stdin != "pty":
        options.append("--new-session")
    for name, value in _environment(launch, rules).items():
        options += ["--setenv", name, value]
    return options


def _environment(launch: Launch, rules: Rules) -> Mapping[str, str]:
    env = dict(launch.env)
    if access_to(real_path(launch.cwd / (env.get("TMPDIR") or "/tmp")), rules) != "write":
        env["TMPDIR"] = "/dev/shm"  # Private to this command. Few tools run with no scratch space.
    if launch.allowed_hosts is not None:
        env |= proxy_environment(PROXY_PORT, launch.allowed_hosts)
    return env


def _inner_command(launch: Launch, rules: Rules) -> list[str]:
    script, arguments = _REPORT_AND_RUN, list(launch.argv)
    if launch.allowed_hosts is not None:
        script = f'"$1" -I -S -c "$2" || exit; shift 2; {script}'
        arguments[:0] = [sys.executable, _SEND_LISTENER]
    # dash drops a variable such as `a.b`, or an exported function. With -p, bash obeys none.
    needs_bash = not all(name.isascii() and name.isidentifier() for name in launch.env)
    shell = ["/bin/bash", "-p"] if needs_bash and os.access("/bin/bash", os.X_OK) else ["/bin/sh"]
    command = [*shell, "-c", script, "sh", *arguments]
    if launch.stdin == "pty":  # Taken here, so that Ctrl-C reaches the command and not bubblewrap.
        command[:0] = [_trusted_program("setsid", "util-linux", launch.permissions, rules), "-c"]
    return command


def _trusted_program(name: str, package: str, permissions: Permissions, rules: Rules) -> str:
    """Find a program that neither the project nor an earlier command can have supplied."""
    suspect = (permissions.root, *permissions.temp_folders)
    for folder in (*SYSTEM_FOLDERS, *os.get_exec_path()):
        if folder.startswith("/") and (found := shutil.which(name, path=folder)):
            program = real_path(found)
            places = (real_path(folder), program)
            if not any(
                access_to(place, rules) == "write" or any(map(place.is_relative_to, suspect))
                for place in places
            ):
                return str(program) if program.name == name else found  # busybox goes by its name
    raise unavailable(
        f"{name} is not installed outside the workspace and the writable folders",
        f"Install the package {package}",
    )


def _memory_file(content: bytes, cleanup: ExitStack) -> int:
    fd = open_memory_file(content)
    cleanup.callback(os.close, fd)
    return fd


async def _confirm_start(
    launch: Launch, tree: ProcessTree, reports: socket.socket, cleanup: ExitStack
) -> socket.socket | None:
    """Wait until the command is about to run. Return the proxy's listener, if it has one."""
    listener = None
    with trio.move_on_after(START_LIMIT):
        while True:
            await trio.lowlevel.wait_readable(reports)
            report, fds, _, _ = socket.recv_fds(reports, 1, 1)
            for fd in fds:
                listener = cleanup.enter_context(socket.socket(fileno=fd))
                listener.set_inheritable(False)
            if report == _STARTED:
                return listener
            if report == _NOT_FOUND:
                raise _os_error(errno.ENOENT, launch.argv[0])
            if not report:
                raise _failure(await tree.wait(), tree.drain_output() + tree.drain_stderr())
    raise unavailable(
        f"bubblewrap was not ready after {START_LIMIT:g} seconds", "Look for a mount that hangs"
    )


def _failure(status: int, output: bytes) -> SandboxUnavailable:
    said = output.decode(errors="replace").strip()[-1000:]
    remedy = next((_REMEDIES[sign] for sign in _REMEDIES if sign in said), _USUAL_REMEDY)
    return unavailable(said or f"bubblewrap ended with status {status}", remedy)


def _os_error(code: int, culprit: str) -> OSError:
    return OSError(code, os.strerror(code), culprit)
