import errno
import itertools
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
import trio
import trio.testing

from nurseries.processes import open_spawner
from nurseries.processes._helper.kernel import open_pidfd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The tests read /proc.")

# Each prints the pid of a child that is trying to get away, once it has done so.
SLEEPER = "sh -c 'echo $$; exec sleep 60'"
ESCAPES = {
    "plain": f"{SLEEPER} &",
    "own session": f"setsid {SLEEPER} &",
    "double fork": f"(setsid {SLEEPER} &);",
    "no environment": f"env -i setsid {SLEEPER} &",
    "stopped": "setsid sleep 60 & kill -STOP $!; echo $!;",
}
ALL_ESCAPES = " ".join(ESCAPES.values())


def sh(script):
    return ["sh", "-c", script]


async def run(spawner, argv, **options):
    async with spawner.spawn(argv, **options) as tree:
        output = await read_all(tree.receive_output)
        return await tree.wait(), output


async def read_all(receive):
    output = b""
    while chunk := await receive():
        output += chunk
    return output


async def read_pids(receive, count):
    output = b""
    while output.count(b"\n") < count:
        chunk = await receive()
        assert chunk, output
        output += chunk
    return [int(pid) for pid in output.split()]


def existing(pids):
    """Zombies count."""
    return [pid for pid in pids if Path(f"/proc/{pid}").exists()]


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def find_processes(matches):
    found = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if matches(int(entry.name)):
                found.add(int(entry.name))
    return found


def working_in(folder):
    return find_processes(lambda pid: Path(f"/proc/{pid}/cwd").readlink() == folder)


def held_resources():
    descriptors = {entry.name for entry in Path("/proc/self/fd").iterdir()}
    return descriptors, find_processes(lambda pid: parent_of(pid) == os.getpid())


@asynccontextmanager
async def waiting_for_death(*pids):
    pidfds = [open_pidfd(pid) for pid in pids]
    try:
        yield
        with trio.fail_after(10):
            for pidfd in pidfds:
                await trio.lowlevel.wait_readable(pidfd)
    finally:
        for pidfd in pidfds:
            os.close(pidfd)


async def kill_and_wait(pid):
    async with waiting_for_death(pid):
        os.kill(pid, signal.SIGKILL)


@pytest.fixture
async def spawner():
    before = held_resources()
    async with open_spawner() as spawner:
        yield spawner
    assert held_resources() == before


# Starting


async def test_a_command_gives_its_merged_output_and_its_status(spawner):
    assert await run(spawner, sh("echo out; echo err >&2; exit 3")) == (3, b"out\nerr\n")
    assert await run(spawner, sh("kill -USR1 $$")) == (-signal.SIGUSR1, b"")


async def test_an_unused_spawner_holds_nothing():
    before = held_resources()
    async with open_spawner():
        assert held_resources() == before


async def test_a_command_leads_its_own_session_with_no_input_and_no_other_descriptor(spawner):
    async with spawner.spawn(sh("cat; ls /proc/$$/fd; echo 0; sleep 60")) as tree:
        assert await read_pids(tree.receive_output, 4) == [0, 1, 2, 0]
        assert os.getsid(tree.pid) == tree.pid
        assert Path(f"/proc/{tree.pid}/fd/0").readlink() == Path(os.devnull)


async def test_a_command_gets_default_signals_whatever_the_host_has_set(spawner):
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD})
    try:
        _, output = await run(spawner, ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])
    finally:
        signal.signal(signal.SIGHUP, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    usable = sum(1 << (signum - 1) for signum in signal.valid_signals())
    assert [int(bits, 16) & usable for bits in output.split()[1::2]] == [0, 0]


async def test_folder_and_environment_default_to_the_hosts_current_ones(
    spawner, tmp_path, monkeypatch
):
    await run(spawner, ["true"])
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "teal")
    assert await run(spawner, sh("echo $COLOUR; pwd")) == (0, b"teal\n%s\n" % bytes(tmp_path))
    assert await run(spawner, ["pwd"], cwd="inner") == (0, b"%s/inner\n" % bytes(tmp_path))
    assert await run(spawner, ["env"], env={"ONLY": "this"}) == (0, b"ONLY=this\n")


async def test_the_helper_holds_none_of_the_hosts_environment(spawner, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    status, output = await run(spawner, sh("cat /proc/$PPID/environ"), env={})
    assert status == 0
    assert b"hunter2" not in output


async def test_the_program_is_found_on_the_given_path_even_with_a_name_not_in_utf8(
    spawner, tmp_path
):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / name).write_text('#!/bin/sh\necho "$1"')
    (tmp_path / name).chmod(0o700)
    assert await run(spawner, [name, name], env={"PATH": str(tmp_path)}) == (0, b"caf\xe9\n")


async def test_large_commands_run_up_to_the_systems_limit(spawner):
    large = "x" * 100_000
    argv = [*sh(f"echo ${{#1}} ${{#BIG}} $# #{large}"), "sh", *[large] * 4]
    assert await run(spawner, argv, env={"BIG": large}) == (0, b"100000 100000 4\n")
    with pytest.raises(OSError, match="too long") as raised:
        await run(spawner, ["true", large * 100])
    assert raised.value.errno == errno.E2BIG


@pytest.mark.parametrize(
    ("argv", "cwd", "error", "culprit"),
    [
        (["no-such-program"], None, FileNotFoundError, "no-such-program"),
        (["true"], "/no/such/folder", FileNotFoundError, "/no/such/folder"),
        (["true"], os.devnull, NotADirectoryError, os.devnull),
        ([os.devnull], None, PermissionError, os.devnull),
    ],
)
async def test_a_failed_start_names_what_is_at_fault(spawner, argv, cwd, error, culprit):
    with pytest.raises(error) as raised:
        await run(spawner, argv, cwd=cwd)
    assert raised.value.filename == culprit
    assert await run(spawner, ["true"]) == (0, b"")


@pytest.mark.parametrize(
    ("argv", "options", "complaint"),
    [
        ([], {}, "program"),
        (["echo", "a\0"], {}, "NUL"),
        (["true"], {"cwd": "a\0"}, "NUL"),
        (["true"], {"env": {"A": "\0"}}, "NUL"),
        (["true"], {"env": {"A=": ""}}, "="),
    ],
)
async def test_an_impossible_command_is_refused(spawner, argv, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        await run(spawner, argv, **options)


async def test_a_helper_that_cannot_run_is_an_error_not_a_hang(spawner, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    with pytest.raises(OSError, match="/bin/false"):
        await run(spawner, ["true"])


async def test_a_closed_spawner_starts_nothing():
    async with open_spawner() as spawner:
        await run(spawner, ["true"])
    with pytest.raises(trio.ClosedResourceError):
        await run(spawner, ["true"])


async def test_many_tasks_can_share_a_spawner(spawner):
    results = {}

    async def echo(number):
        results[number] = await run(spawner, ["echo", str(number)])

    async with trio.open_nursery() as nursery:
        for number in range(50):
            nursery.start_soon(echo, number)
    assert results == {number: (0, b"%d\n" % number) for number in range(50)}


# Output and waiting


async def test_output_left_in_the_pipe_can_be_drained_after_the_block(spawner):
    async with spawner.spawn(sh("echo last words; sleep 60 &")) as tree:
        await tree.wait()
    assert tree.drain_output() == b"last words\n"
    assert tree.drain_output() == b""
    assert await tree.receive_output() == b""


async def test_draining_never_waits_and_is_bounded_under_a_flood(spawner):
    async with spawner.spawn(["sleep", "60"]) as tree:
        assert tree.drain_output() == b""
    async with spawner.spawn(["yes"]) as tree:
        await tree.receive_output()
        assert len(tree.drain_output()) <= 1 << 20


async def test_a_cancelled_receive_loses_no_bytes(spawner):
    async with spawner.spawn(["echo", "kept"]) as tree:
        await tree.wait_empty()
        with trio.move_on_after(0) as scope:
            await tree.receive_output()
        assert scope.cancelled_caught
        assert await tree.receive_output() == b"kept\n"


async def test_the_leaders_exit_is_seen_while_other_tasks_wait_for_the_rest(spawner, nursery):
    async with spawner.spawn(sh("sleep 60 & echo $!; wait")) as tree:
        child = await read_pids(tree.receive_output, 1)
        nursery.start_soon(tree.wait_empty)
        nursery.start_soon(tree.wait_empty)
        await trio.testing.wait_all_tasks_blocked()
        os.kill(tree.pid, signal.SIGINT)
        assert await tree.wait() == -signal.SIGINT
        assert existing(child) == child


async def test_every_method_still_works_after_the_end_and_spares_the_next_tree(spawner):
    async with spawner.spawn(["true"]) as old:
        await old.wait()
    async with spawner.spawn(["sleep", "60"]) as new:
        old.kill()
        old.terminate()
        for method in (old.wait, old.wait_empty, old.receive_output):
            with trio.testing.assert_checkpoints():
                await method()
        assert await old.wait() == 0
        new.terminate()
        assert await new.wait() == -signal.SIGTERM


# Killing


@pytest.mark.parametrize("escape", ESCAPES)
@pytest.mark.parametrize(
    ("method", "signum"), [("terminate", signal.SIGTERM), ("kill", signal.SIGKILL)]
)
async def test_a_signal_reaches_the_whole_tree(spawner, escape, method, signum):
    async with spawner.spawn(sh(f"{ESCAPES[escape]} sleep 60")) as tree:
        child = await read_pids(tree.receive_output, 1)
        getattr(tree, method)()
        with trio.fail_after(10):
            await tree.wait_empty()
        assert existing([tree.pid, *child]) == []
        assert await tree.wait() == -signum


async def test_terminate_lets_a_command_wind_down(spawner):
    script = f"trap 'echo tidy; exit 7' TERM; {SLEEPER} & wait"
    async with spawner.spawn(sh(script)) as tree:
        await read_pids(tree.receive_output, 1)
        tree.terminate()
        assert await tree.wait() == 7
        assert tree.drain_output() == b"tidy\n"


async def test_kill_gets_through_behind_any_number_of_ignored_terminates(spawner):
    async with spawner.spawn(sh(f"trap '' TERM; exec {SLEEPER}")) as tree:
        await read_pids(tree.receive_output, 1)
        for _ in range(5000):
            tree.terminate()
        tree.kill()
        assert await tree.wait() == -signal.SIGKILL
    assert await run(spawner, ["true"]) == (0, b"")


async def test_leaving_the_block_by_an_error_kills_that_tree_and_no_other(spawner):
    pids = []

    async def fail():
        async with spawner.spawn(sh(ALL_ESCAPES)) as tree:
            pids.extend(await read_pids(tree.receive_output, len(ESCAPES)))
            raise KeyError

    async with spawner.spawn(sh(ESCAPES["double fork"])) as bystander:
        spared = await read_pids(bystander.receive_output, 1)
        with pytest.raises(KeyError):
            await fail()
        assert existing([*pids, *spared]) == spared


@pytest.mark.parametrize(
    "step",
    ["if os.fork() == 0: os.setsid(); break", "if os.fork(): os._exit(0)", "if os.fork(): break"],
    ids=["wide", "hopping", "deep"],
)
async def test_a_tree_that_keeps_forking_is_killed(spawner, tmp_path, step):
    script = f"""
import os, time
for count in range(200):
    if count == 10: os.write(1, b"0\\n")
    {step}
time.sleep(60)
"""
    async with spawner.spawn([sys.executable, "-IS", "-c", script], cwd=tmp_path) as tree:
        await read_pids(tree.receive_output, 1)
    assert working_in(tmp_path) == set()


async def test_the_tree_dies_with_the_host():
    script = """
import os, sys, trio
from nurseries.processes import open_spawner

async def main():
    async with open_spawner() as spawner, spawner.spawn(["sh", "-c", sys.argv[1]]) as tree:
        while True:
            os.write(1, await tree.receive_output())

trio.run(main)
"""
    argv = [sys.executable, "-c", script, f"echo $PPID; {ALL_ESCAPES} sleep 60"]
    host = await trio.lowlevel.open_process(argv, stdout=subprocess.PIPE)
    try:
        keeper, *pids = await read_pids(host.stdout.receive_some, 1 + len(ESCAPES))
        async with waiting_for_death(parent_of(keeper), keeper, *pids):
            host.kill()
        assert existing([keeper, *pids]) == []
    finally:
        host.kill()
        with trio.move_on_after(10, shield=True):
            await host.stdout.aclose()
            await host.wait()


# Losing the helper or a keeper


async def test_a_tree_dies_with_its_keeper(spawner):
    async with spawner.spawn(sh(f"{ALL_ESCAPES} sleep 60")) as tree:
        pids = await read_pids(tree.receive_output, len(ESCAPES))
        os.kill(parent_of(tree.pid), signal.SIGKILL)
        assert await tree.wait() == -signal.SIGKILL
        await tree.wait_empty()
        assert existing([tree.pid, *pids]) == []
    assert await run(spawner, ["true"]) == (0, b"")


@pytest.mark.parametrize(
    "script", ["kill -9 $PPID", "kill $PPID", "kill -STOP $PPID", "kill 0", "kill -9 0"]
)
async def test_a_command_that_signals_its_surroundings_breaks_nothing(spawner, tmp_path, script):
    with trio.fail_after(10), suppress(ChildProcessError):  # It can beat the report of its start.
        await run(spawner, sh(f"setsid sleep 60 >&- 2>&- & {script}"), cwd=tmp_path)
    assert working_in(tmp_path) == set()
    assert await run(spawner, ["true"]) == (0, b"")


async def test_an_idle_keeper_that_was_killed_is_replaced(spawner):
    _, keeper = await run(spawner, sh("echo $PPID"))
    os.kill(int(keeper), signal.SIGKILL)
    assert await run(spawner, ["true"]) == (0, b"")


async def test_a_killed_helper_is_replaced_and_running_trees_stay_in_hand(spawner):
    async with spawner.spawn(sh(f"{ALL_ESCAPES} sleep 60")) as tree:
        pids = await read_pids(tree.receive_output, len(ESCAPES))
        await kill_and_wait(parent_of(parent_of(tree.pid)))
        assert await run(spawner, ["true"]) == (0, b"")
        assert existing(pids) == pids
    assert existing(pids) == []


async def test_the_leader_is_killed_even_with_both_helper_and_keeper_gone(spawner):
    async with spawner.spawn(["sleep", "60"]) as tree, waiting_for_death(tree.pid):
        keeper = parent_of(tree.pid)
        await kill_and_wait(parent_of(keeper))
        await kill_and_wait(keeper)
        assert await tree.wait() == -signal.SIGKILL
    assert await run(spawner, ["true"]) == (0, b"")


# Cancellation


class CancelAtStep(trio.abc.Instrument):
    def __init__(self, step, scope):
        self.steps_left = step
        self.scope = scope

    def before_task_step(self, task):
        self.steps_left -= 1
        if self.steps_left < 0:
            self.scope.cancel()


async def sweep(scenario):
    """Cancel `scenario` at scheduler step 0, 1, 2... until it finishes; return how many it took."""
    for step in itertools.count():
        with trio.CancelScope() as scope:
            instrument = CancelAtStep(step, scope)
            trio.lowlevel.add_instrument(instrument)
            try:
                await scenario()
            finally:
                trio.lowlevel.remove_instrument(instrument)
        if not scope.cancel_called:
            break
    return step


async def use_every_method(spawner, folder):
    padding = ["x" * 100_000] * 5  # More than a socket holds, so that sending can be cut short.
    try:
        argv = [*sh(f"{ESCAPES['double fork']} exec sleep 60"), *padding]
        async with spawner.spawn(argv, cwd=folder) as tree:
            await tree.receive_output()
            tree.terminate()
            await tree.wait()
            await tree.wait_empty()
    finally:
        assert working_in(folder) == set()


async def test_cancelling_a_new_spawner_at_any_step_leaves_nothing(tmp_path):
    before = held_resources()

    async def scenario():
        try:
            async with open_spawner() as spawner:
                await use_every_method(spawner, tmp_path)
        finally:
            assert held_resources() == before

    assert await sweep(scenario) > 5


async def test_cancelling_a_spawn_at_any_step_leaves_the_spawner_usable(spawner, tmp_path):
    async def scenario():
        try:
            await use_every_method(spawner, tmp_path)
        finally:
            with trio.move_on_after(10, shield=True):
                assert await run(spawner, ["echo", "next"]) == (0, b"next\n")

    assert await sweep(scenario) > 5


async def test_cancellation_does_not_wait_for_the_helper_to_start(
    tmp_path, monkeypatch, mock_clock
):
    """The clock stands still, so no time limit can cut a wait short."""
    slow, started = tmp_path / "python", tmp_path / "started"
    slow.write_text(f"#!{sys.executable}\nimport time; time.sleep(10); open('{started}', 'w')")
    slow.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(slow))
    before = held_resources()

    async with open_spawner() as spawner, trio.open_nursery() as nursery:
        nursery.start_soon(run, spawner, ["true"])
        await trio.testing.wait_all_tasks_blocked()
        assert held_resources() != before
        nursery.cancel_scope.cancel()
    assert held_resources() == before
    assert not started.exists()


# Input and terminals


async def test_a_pipe_carries_input_of_any_size_and_stderr_can_stay_apart(spawner):
    data = os.urandom(300_000)
    async with spawner.spawn(sh("cat; echo err >&2"), stdin="pipe", separate_stderr=True) as tree:

        async def feed():
            await tree.send_input(data)
            tree.close_input()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(feed)
            assert await read_all(tree.receive_output) == data
        assert await read_all(tree.receive_stderr) == b"err\n"


async def test_a_terminal_has_a_size_and_delivers_ctrl_c(spawner):
    async with spawner.spawn(sh("stty size </dev/tty; exec sleep 60"), stdin="pty") as tree:
        assert await read_pids(tree.receive_output, 1) == [24, 80]
        await tree.send_input(b"\x03")
        assert await tree.wait() == -signal.SIGINT
        assert await read_all(tree.receive_output) in (b"^C", b"")


@pytest.mark.parametrize("typed", [b"abc", b"ab\n"])
async def test_closing_a_terminals_input_ends_the_file(spawner, typed):
    async with spawner.spawn(["wc", "-c"], stdin="pty") as tree:
        await tree.send_input(typed)
        tree.close_input()
        assert (await read_all(tree.receive_output)).endswith(b"3\r\n")


async def test_all_that_a_terminal_holds_can_be_drained_after_the_block(spawner):
    async with spawner.spawn(["head", "-c", "6000", "/dev/zero"], stdin="pty") as tree:
        await tree.wait()
    assert tree.drain_output() == bytes(6000)


@pytest.mark.parametrize("stdin", ["pipe", "pty"])
async def test_input_that_cannot_arrive_is_an_error(spawner, stdin):
    async with spawner.spawn(["true"], stdin=stdin) as tree:
        await tree.wait_empty()
        with pytest.raises(trio.BrokenResourceError, match="no longer reads"):
            await tree.send_input(b"late\n")
    with pytest.raises(trio.ClosedResourceError, match="input closed"):
        await tree.send_input(b"later\n")
    async with spawner.spawn(["true"]) as tree:
        with pytest.raises(trio.ClosedResourceError, match="no input"):
            await tree.send_input(b"never\n")


async def test_a_blocked_send_ends_when_cancelled_or_closed(spawner):
    async with spawner.spawn(["sleep", "60"], stdin="pipe") as tree:
        with trio.move_on_after(0.01) as scope:
            await tree.send_input(bytes(1 << 20))
        assert scope.cancelled_caught

        async def close_when_blocked():
            await trio.testing.wait_all_tasks_blocked()
            tree.close_input()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(close_when_blocked)
            with pytest.raises(trio.ClosedResourceError):
                await tree.send_input(bytes(1 << 20))


async def test_extra_descriptors_are_numbered_from_three_and_reach_no_later_command(spawner):
    reader, writer = os.pipe()
    await run(spawner, sh("echo a >&3; echo b >&4"), extra_fds=[writer, writer])
    os.close(writer)
    async with trio.lowlevel.FdStream(reader) as stream:
        assert await read_all(stream.receive_some) == b"a\nb\n"
    assert await run(spawner, sh("ls /proc/$$/fd")) == (0, b"0\n1\n2\n")


async def test_terminate_spares_a_wrapper(spawner):
    async with spawner.spawn(sh(f"setsid {SLEEPER}; exit 7"), wrapper=True) as tree:
        await read_pids(tree.receive_output, 1)
        tree.terminate()
        assert await tree.wait() == 7


async def test_bad_stream_options_are_refused(spawner):
    with pytest.raises(ValueError, match="stdin is one of"):
        await run(spawner, ["true"], stdin="tty")
    with pytest.raises(ValueError, match="at most"):
        await run(spawner, ["true"], extra_fds=[1] * 5)
