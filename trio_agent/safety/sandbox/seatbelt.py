"""The sandbox on macOS. Only the profile's text is tested."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import trio

from nurseries.processes import ProcessTree, Spawner

from ..permissions import Rules, access_to, hidden_paths
from .errors import unavailable
from .launch import Launch
from .proxy import proxy_environment, serving_proxy

SANDBOX_EXEC = "/usr/bin/sandbox-exec"

_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read pseudo-tty ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-write-data file-ioctl
  (literal "/dev/null" "/dev/tty" "/dev/ptmx") (regex #"^/dev/(fd/|ttys)[0-9]+$"))"""
_WHOLE_NETWORK = """\
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow system-socket (socket-domain AF_SYSTEM))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd"))"""
_CERTIFICATE_CHECKS = '(allow mach-lookup (global-name "com.apple.trustd.agent"))'
_FILE_RULES = {
    "write": "(allow file-read* file-write* {0})",
    "read": "(allow file-read* {0})\n(deny file-write* {0})",
    "none": "(deny file-read-data file-write* {0})",
}


def seatbelt_profile(
    rules: Rules, *, network: bool, proxy_port: int | None = None, names: tuple[Path, ...] = ()
) -> str:
    """`names` are guarded paths as they are spelled, which may be links."""
    lines = [_BASE]
    for path in sorted(rules, key=lambda path: len(path.parts)):  # The last match wins.
        if path != Path("/") or rules[path] == "write":
            lines.append(_FILE_RULES[rules[path]].format(f"(subpath {_quoted(path)})"))
        else:
            lines.append("(allow file-read*)")  # A denial here would cover the devices above.
    # Renaming one of these would take a guarded path out from under its rule.
    fixed = {*names, *(parent for path in (*rules, *names) for parent in path.parents)}
    lines += [
        f"(deny file-write-unlink (literal {_quoted(path)}))"
        for path in sorted(fixed)
        if access_to(path, rules) == "write"
    ]
    if network:
        lines += [_WHOLE_NETWORK, _CERTIFICATE_CHECKS]
    elif proxy_port is not None:
        lines += [f'(allow network-outbound (remote ip "localhost:{proxy_port}"))']
        lines += [_CERTIFICATE_CHECKS]
    return "\n".join(lines)


def _quoted(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


class Seatbelt:
    def __init__(self, spawner: Spawner, nursery: trio.Nursery) -> None:
        self._spawner = spawner
        self._nursery = nursery

    @asynccontextmanager
    async def spawn(self, launch: Launch) -> AsyncIterator[ProcessTree]:
        permissions, env = launch.permissions, dict(launch.env)
        with ExitStack() as cleanup:
            listener = port = None
            if launch.allowed_hosts is not None:
                listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
                port = listener.getsockname()[1]
                env |= proxy_environment(port, launch.allowed_hosts)
            profile = seatbelt_profile(
                permissions.rules(),
                network=permissions.network is True,
                proxy_port=port,
                names=(*permissions.protected_paths(), *hidden_paths()),
            )
            wrapper = [SANDBOX_EXEC, "-p", profile, "--"]
            await self._try_out(wrapper)
            async with (
                serving_proxy(self._nursery, listener, launch),
                self._spawner.spawn(
                    [*wrapper, *launch.argv],
                    cwd=launch.cwd,
                    env=env,
                    stdin=launch.stdin,
                    separate_stderr=launch.separate_stderr,
                ) as tree,
            ):
                yield tree

    async def _try_out(self, wrapper: list[str]) -> None:
        """sandbox-exec fails with an ordinary status, which would pass for the command's."""
        remedy = "Run trio-agent on a macOS that has it, outside any other sandbox"
        if not os.access(SANDBOX_EXEC, os.X_OK):
            raise unavailable(f"{SANDBOX_EXEC} is missing", remedy)
        async with self._spawner.spawn([*wrapper, "/usr/bin/true"], cwd="/", env={}) as trial:
            status = await trial.wait()
        if status:
            said = trial.drain_output().decode(errors="replace").strip()
            raise unavailable(said or f"sandbox-exec ended with status {status}", remedy)
