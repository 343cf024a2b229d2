import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import attrs
import pytest
import trio

from nurseries.processes import open_spawner
from trio_agent.safety.permissions import PROTECTED_NAMES, Permissions
from trio_agent.safety.sandbox import (
    SandboxUnavailable,
    bubblewrap,
    looks_denied,
    open_sandbox,
    seatbelt,
)
from trio_agent.safety.sandbox.seccomp import seccomp_filter

needs_bubblewrap = pytest.mark.skipif(
    not (shutil.which("bwrap") or os.environ.get("CI")), reason="bubblewrap is not installed."
)


@pytest.fixture(autouse=True)
def credentials(user):
    for name in (".ssh/id", ".ssh/config", ".netrc", ".config/gh/hosts", "dotfiles/aws/keys"):
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        (user / name).write_text("made-up secret\n")
    (user / ".aws").symlink_to("dotfiles/aws")


@pytest.fixture
def usual(tmp_path):
    for name in ("project", "temp"):
        (tmp_path / name).mkdir()
    return Permissions("workspace-write", tmp_path / "project", temp_folders=[tmp_path / "temp"])


@pytest.fixture
async def sandbox():
    async with open_spawner() as spawner, open_sandbox(spawner) as sandbox:
        yield sandbox


def sh(script, *arguments):
    return ["sh", "-c", script, "sh", *arguments]


def python(code, *arguments):
    return [sys.executable, "-I", "-c", code, *arguments]


async def read(tree, until=None):
    output = b""
    while not (until and until.encode() in output) and (chunk := await tree.receive_output()):
        output += chunk
    assert (until or "").encode() in output
    return output.decode()


async def run(sandbox, permissions, argv, **options):
    async with sandbox.spawn(argv, permissions=permissions, **options) as tree:
        output = await read(tree)
        return await tree.wait(), output


async def succeeding(sandbox, permissions, action, paths):
    """The paths for which a line of shell works on `$p`."""
    script = f'for p; do ({action}) >/dev/null 2>&1 && echo "$p"; done; true'
    status, output = await run(sandbox, permissions, sh(script, *paths))
    assert status == 0
    return output.splitlines()


def working_in(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (entry / "cwd").readlink() == folder:
                found.append(int(entry.name))
    return found


@needs_bubblewrap
class TestFiles:
    @pytest.mark.parametrize("mode", ["read-only", "workspace-write"])
    @pytest.mark.parametrize("root", ["project", "user"])
    async def test_a_command_meets_the_same_rules_as_a_tool(
        self, sandbox, usual, tmp_path, user, home, mode, root
    ):
        permissions = attrs.evolve(
            usual, mode=mode, root=tmp_path / root, readable_roots=[user / ".ssh/config"]
        )
        (permissions.root / "gitdir").mkdir()
        (permissions.root / ".git").write_text("gitdir: gitdir\n")
        (permissions.root / "out").symlink_to(tmp_path)
        (home / "thread").touch()
        files = [".ssh/id", ".ssh/config", ".netrc", ".config/gh/hosts", ".aws/keys"]
        old = [".git", str(home / "thread"), *(str(user / name) for name in files)]
        new = ["new", "../new", "../temp/new", "out/new", "gitdir/new", ".codex/new", ".agents/new"]

        readable = await succeeding(sandbox, permissions, 'cat "$p"', old)
        write = 'mkdir -p "$(dirname "$p")" && echo >> "$p"'
        writable = await succeeding(sandbox, permissions, write, old + new)

        assert readable == [path for path in old if not permissions.why_not_read(path)]
        assert readable == [".git", str(user / ".ssh/config")]
        assert writable == [path for path in old + new if not permissions.why_not_write(path)]
        assert writable == ([] if mode == "read-only" else ["new", "../temp/new"])

    async def test_grants_open_what_they_name(self, sandbox, usual, user):
        (usual.root / ".git").mkdir()
        granted = attrs.evolve(usual, writable_roots=[usual.root / ".git", user / ".ssh/config"])
        paths = [".git/new", str(user / ".ssh/config"), str(user / ".ssh/id")]

        assert await succeeding(sandbox, granted, 'echo >> "$p"', paths) == paths[:2]
        assert os.listdir(usual.root / ".git") == ["new"]  # noqa: PTH208

    async def test_what_is_guarded_cannot_be_moved_away(self, sandbox, usual, user):
        (user / "free").mkdir()
        paths = [".config", ".ssh", ".netrc", "dotfiles", ".git", "free"]
        at_home = attrs.evolve(usual, root=user)

        assert await succeeding(sandbox, at_home, 'mv "$p" "$p.moved"', paths) == ["free"]

    async def test_a_replaced_link_is_put_back_and_uncovers_nothing(self, sandbox, usual, user):
        at_home = attrs.evolve(usual, root=user)
        script = "rm .aws; mkdir .aws; echo done; sleep 60"
        async with sandbox.spawn(sh(script), permissions=at_home) as tree:
            await read(tree, "done")
            assert await succeeding(sandbox, at_home, 'cat "$p"', ["dotfiles/aws/keys"]) == []
        await run(sandbox, at_home, ["rm", ".aws"])

        assert (user / ".aws").readlink() == Path("dotfiles/aws")

    async def test_a_root_that_became_a_link_is_refused(self, sandbox, usual, user):
        usual.root.rmdir()
        usual.root.symlink_to(user)

        with pytest.raises(SandboxUnavailable, match="replaced by a link"):
            await run(sandbox, usual, ["true"])

    async def test_every_variable_reaches_the_command(self, sandbox, usual):
        env = {"PATH": os.defpath, "a.b": "1", "BASH_FUNC_printf%%": "() { :; }"}
        _, output = await run(sandbox, usual, ["env"], env=env)

        assert {f"{name}={env[name]}" for name in env} <= set(output.splitlines())

    async def test_too_many_variables_are_named_as_the_cause(self, sandbox, usual):
        with pytest.raises(SandboxUnavailable, match="fewer environment variables"):
            await run(sandbox, usual, ["/bin/true"], env={f"V{n}": "" for n in range(3000)})

    async def test_mount_points_last_until_the_last_command_ends(self, sandbox, usual):
        (usual.root / ".agents").mkdir()  # The user's own, though empty.
        script = "read go; touch .git/new || mkdir .git || echo protected"
        first = sandbox.spawn(["true"], permissions=usual)
        await first.__aenter__()
        async with sandbox.spawn(sh(script), permissions=usual, stdin="pipe") as second:
            await first.__aexit__(None, None, None)
            second.close_input()
            await read(second, "protected")

        assert list(usual.root.iterdir()) == [usual.root / ".agents"]

    async def test_our_missing_home_cannot_be_created(self, sandbox, usual, tmp_path, monkeypatch):
        monkeypatch.setenv("TRIO_AGENT_HOME", str(tmp_path / "temp/a/home"))
        paths = ["../temp/a/home/config.toml"]

        assert await succeeding(sandbox, usual, 'mkdir -p "$p"', paths) == []
        assert list((tmp_path / "temp").iterdir()) == []


@needs_bubblewrap
class TestReach:
    async def test_the_hosts_unix_sockets_are_out_of_reach(self, sandbox, usual, monkeypatch):
        code = """if True:
            from socket import *
            for attempt in (
                lambda: socket(AF_UNIX).connect("stream"),
                lambda: socketpair(type=SOCK_DGRAM)[0].sendto(b"x", "datagram"),
                lambda: socketpair()[0].connect("stream"),
            ):
                try: attempt(); print("reached")
                except OSError: print("refused")
        """
        monkeypatch.chdir(usual.root)
        with (
            socket.create_server("stream", family=socket.AF_UNIX),
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
        ):
            datagram.bind("datagram")
            _, inside = await run(sandbox, attrs.evolve(usual, network=True), python(code))
            bare = attrs.evolve(usual, mode="danger-full-access")
            _, outside = await run(sandbox, bare, python(code))

        assert inside.split() == ["refused"] * 3
        assert outside.split() == ["reached", "reached", "refused"]

    @pytest.mark.parametrize("network", [False, True, ["127.0.0.1"]])
    async def test_only_a_full_grant_allows_a_direct_connection(self, sandbox, usual, network):
        with socket.create_server(("127.0.0.1", 0)) as server:
            code = f"import socket; socket.create_connection({server.getsockname()})"
            status, _ = await run(sandbox, attrs.evolve(usual, network=network), python(code))

        assert (status == 0) == (network is True)

    @pytest.mark.parametrize(
        ("hosts", "answer"), [(["127.0.0.1"], "200 OK"), ([], "403 Blocked by the sandbox")]
    )
    async def test_named_hosts_are_reached_by_proxy(self, sandbox, usual, nursery, hosts, answer):
        async def greet(stream):
            await stream.receive_some()
            await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        await nursery.start(trio.serve_listeners, greet, [listener])
        code = """if True:
            import os, socket, sys
            host, port = os.environ["http_proxy"].removeprefix("http://").split(":")
            proxy = socket.create_connection((host, port))
            proxy.sendall(f"GET {sys.argv[1]} HTTP/1.0\\r\\n\\r\\n".encode())
            print(proxy.recv(100))
        """
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/"

        _, output = await run(sandbox, attrs.evolve(usual, network=hosts), python(code, url))

        assert answer in output

    async def test_a_command_has_no_privilege_and_sees_only_itself(self, sandbox, usual):
        script = """grep -E '^(CapEff|NoNewPrivs)' /proc/self/status; ls /proc/$$/fd
            echo /proc/[0-9]*
            test -w /proc/sys/kernel/core_pattern || readlink /proc/self/ns/ipc"""
        *facts, ipc = (await run(sandbox, usual, sh(script)))[1].split()

        assert " ".join(facts) == f"CapEff: {0:016} NoNewPrivs: 1 0 1 2 /proc/1 /proc/2"
        assert ipc != str(Path("/proc/self/ns/ipc").readlink())

    async def test_the_environment_reaches_the_command_and_not_bubblewrap(self, sandbox, usual):
        env = {"PATH": os.defpath, "WORD": "two\nlines"}
        async with sandbox.spawn(
            sh('echo "$WORD"; cat'), permissions=usual, env=env, stdin="pipe"
        ) as tree:
            await read(tree, "two\nlines")
            for name in ("environ", "cmdline"):
                assert b"lines" not in await trio.Path(f"/proc/{tree.pid}/{name}").read_bytes()

    @pytest.mark.parametrize("mode", ["read-only", "workspace-write"])
    async def test_ordinary_tools_work(self, sandbox, usual, mode):
        (usual.root / "test_it.py").write_text(
            "import multiprocessing, socket\n"
            "def test_it(tmp_path):\n"
            "    with multiprocessing.get_context('fork').Pool(1) as pool:\n"
            "        assert pool.map(abs, [-1]) == [1]\n"
            "    with socket.create_server(('127.0.0.1', 0)) as server:\n"
            "        socket.create_connection(server.getsockname()).close()\n"
            "    socket.socketpair()[0].close()\n"
        )
        await trio.run_process(sh("git init -q; git add .; echo >> test_it.py"), cwd=usual.root)
        pytest_path = Path(sysconfig.get_path("scripts"), "pytest")
        script = 'git status -s && git diff --stat && PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$1" -q'

        status, output = await run(sandbox, attrs.evolve(usual, mode=mode), sh(script, pytest_path))

        assert status == 0, output
        assert output.startswith("AM test_it.py\n test_it.py | 1 +")


@needs_bubblewrap
class TestLife:
    @pytest.mark.parametrize("stdin", ["none", "pty"])
    async def test_terminate_leaves_time_for_a_trap(self, sandbox, usual, stdin):
        script = (
            "trap 'sleep 0.05; echo tidied; exit 7' TERM; sh -c 'echo up; exec sleep 60' & wait"
        )
        async with sandbox.spawn(sh(script), permissions=usual, stdin=stdin) as tree:
            await read(tree, "up")
            tree.terminate()
            await read(tree, "tidied")
            assert await tree.wait() == 7
            await tree.wait_empty()

    async def test_ctrl_c_reaches_the_command_alone(self, sandbox, usual):
        script = "trap 'exit 9' INT; stty size </dev/tty; read line"
        async with sandbox.spawn(sh(script), permissions=usual, stdin="pty") as tree:
            await read(tree, "24 80")
            await tree.send_input(b"\x03\n")
            assert await tree.wait() == 9

    async def test_kill_leaves_nothing(self, sandbox, usual):
        script = "trap '' TERM; (setsid sleep 60 &); echo up; sleep 60"
        async with sandbox.spawn(sh(script), permissions=usual) as tree:
            await read(tree, "up")
            assert working_in(usual.root)
            tree.kill()
            await tree.wait_empty()
            assert working_in(usual.root) == []

    async def test_a_killed_host_leaves_no_process_and_the_next_command_tidies(
        self, sandbox, usual
    ):
        code = """if True:
            import sys, trio
            from nurseries.processes import open_spawner
            from trio_agent.safety.permissions import Permissions
            from trio_agent.safety.sandbox import open_sandbox
            async def main():
                permissions = Permissions("workspace-write", sys.argv[1])
                async with open_spawner() as spawner, open_sandbox(spawner) as sandbox:
                    async with sandbox.spawn(["sleep", "60"], permissions=permissions):
                        print("up", flush=True)
                        await trio.sleep_forever()
            trio.run(main)
        """
        host = await trio.lowlevel.open_process(python(code, usual.root), stdout=subprocess.PIPE)
        async with host.stdout:
            await host.stdout.receive_some()
        running = working_in(usual.root)
        host.kill()
        assert await host.wait() == -signal.SIGKILL
        assert running
        with trio.fail_after(10):
            while working_in(usual.root):  # noqa: ASYNC110 - they are not our children
                await trio.sleep(0.01)

        assert {path.name for path in usual.root.iterdir()} == set(PROTECTED_NAMES)
        await run(sandbox, usual, ["true"])
        assert list(usual.root.iterdir()) == []

    @pytest.mark.chaos_sweep(clock="real", block_limit=1)
    @pytest.mark.parametrize(("stdin", "network"), [("pty", False), ("pipe", ())])
    async def test_cancellation_at_any_step_leaves_nothing(self, chaos, usual, stdin, network):
        permissions = attrs.evolve(usual, network=network)
        async with open_spawner() as spawner, open_sandbox(spawner) as sandbox:
            with trio.CancelScope() as scope:
                chaos.fault("cancel", scope.cancel)
                async with sandbox.spawn(["cat"], permissions=permissions, stdin=stdin) as tree:
                    await tree.send_input(b"up\n")
                    await read(tree, "up")
                    tree.terminate()
                    await tree.wait_empty()
            await chaos.calm()
            assert working_in(usual.root) == []
            assert list(usual.root.iterdir()) == []

    async def test_a_commands_own_failures_are_not_the_sandboxs(self, sandbox, usual, user):
        assert await run(sandbox, usual, sh("echo bwrap: no; exit 1")) == (1, "bwrap: no\n")
        with pytest.raises(FileNotFoundError, match="no-such-program"):
            await run(sandbox, usual, ["no-such-program"])
        with pytest.raises(FileNotFoundError, match="nowhere"):
            await run(sandbox, usual, ["true"], cwd=usual.root / "nowhere")
        with pytest.raises(PermissionError):
            await run(sandbox, usual, ["true"], cwd=user / ".ssh")
        with pytest.raises(ValueError, match="NUL"):
            await run(sandbox, usual, ["true"], env={"A": "\0--share-net"})


def install_failing(program, message):
    program.parent.mkdir(exist_ok=True)
    program.write_text(f"#!/bin/sh\necho '{message}' >&2; exit 1")
    program.chmod(0o755)


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux.")
@pytest.mark.parametrize(
    ("folder", "reason"),
    [("bin", "No permissions.*user namespaces"), ("project", "Install"), ("temp", "Install")],
)
async def test_a_broken_or_planted_bwrap_runs_nothing(
    sandbox, usual, tmp_path, monkeypatch, folder, reason
):
    install_failing(tmp_path / folder / "bwrap", "bwrap: No permissions")
    monkeypatch.setattr(bubblewrap, "SYSTEM_FOLDERS", ())
    monkeypatch.setenv("PATH", str(tmp_path / folder))

    for mode in ("read-only", "workspace-write"):
        with pytest.raises(SandboxUnavailable, match=f"{reason}.*danger-full-access"):
            await run(sandbox, attrs.evolve(usual, mode=mode), ["/bin/sh", "-c", "> ran"])
    assert {path.name for path in usual.root.iterdir()} <= {"bwrap"}


@pytest.mark.parametrize(("platform", "reason"), [("darwin", "bad profile"), ("sunos5", "none")])
async def test_other_platforms_refuse_too(usual, tmp_path, monkeypatch, platform, reason):
    install_failing(tmp_path / "sandbox-exec", "bad profile")
    monkeypatch.setattr(seatbelt, "SANDBOX_EXEC", str(tmp_path / "sandbox-exec"))
    monkeypatch.setattr(sys, "platform", platform)

    async with open_spawner() as spawner, open_sandbox(spawner) as sandbox:
        with pytest.raises(SandboxUnavailable, match=reason):
            await run(sandbox, attrs.evolve(usual, network=[]), ["true"])


def test_an_unknown_processor_is_refused():
    with pytest.raises(SandboxUnavailable, match="mips"):
        seccomp_filter("mips")


def test_a_seatbelt_profile_puts_narrow_rules_last_and_quotes_paths():
    rules = {
        Path('/w/a"b/.git'): "read",
        Path("/w/.ssh"): "none",
        Path("/w"): "write",
        Path("/"): "read",
    }

    lines = seatbelt.seatbelt_profile(rules, network=False).splitlines()

    assert lines[1] == "(deny default)"
    assert lines[lines.index("(allow file-read*)") + 1 :] == [
        '(allow file-read* file-write* (subpath "/w"))',
        '(deny file-read-data file-write* (subpath "/w/.ssh"))',
        r'(allow file-read* (subpath "/w/a\"b/.git"))',
        r'(deny file-write* (subpath "/w/a\"b/.git"))',
        '(deny file-write-unlink (literal "/w"))',
        r'(deny file-write-unlink (literal "/w/a\"b"))',
    ]


def test_a_seatbelt_profile_opens_only_the_network_that_was_granted():
    def network_lines(**options):
        profile = seatbelt.seatbelt_profile({Path("/"): "read"}, **options)
        return [line for line in profile.splitlines() if "network-" in line]

    assert network_lines(network=False) == []
    assert network_lines(network=False, proxy_port=81) == [
        '(allow network-outbound (remote ip "localhost:81"))'
    ]
    assert '(remote ip "*:*")' in network_lines(network=True)[0]


@pytest.mark.parametrize(
    ("code", "output", "denied"),
    [
        (1, "touch: cannot touch '/x': Read-only file system", True),
        (6, "curl: (6) Could not resolve host: example.com", True),
        (1, "npm error code EROFS", True),
        (0, "find: '.ssh': Permission denied", False),
        (1, "FAILED test_filePermissions - AssertionError", False),
    ],
)
def test_a_denial_is_told_from_an_ordinary_failure(code, output, denied):
    assert looks_denied(code, output) == denied
