import contextvars
import gc
import inspect
import itertools
import math
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from functools import partial

import pytest
import trio
import trio.testing
from trio.lowlevel import checkpoint

from nurseries.chaos import Blocked, ChaosFailure, Hung, fuzz, sweep


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    [offset] = [index for index, line in enumerate(lines) if text in line]
    return f"{__file__}:{first + offset}"


def failure_of(scenario, explore=sweep, **options):
    with pytest.raises(ChaosFailure) as caught:
        explore(scenario, **options)
    return caught.value


async def workers(log):
    async def work(name):
        for _ in range(3):
            await checkpoint()
            log.append(name)

    async with trio.open_nursery() as nursery:
        for name in "abc":
            nursery.start_soon(work, name)


async def hold(lock, *, shield):
    await lock.acquire()
    try:
        await trio.sleep(1)
    finally:
        with trio.move_on_after(1, shield=shield):
            await checkpoint()  # noqa: ASYNC102
            lock.release()


def holding(*, shield):
    async def scenario(chaos):
        lock = trio.Semaphore(1)
        async with trio.open_nursery() as nursery:
            with chaos.fault("cancel", nursery.cancel_scope.cancel):
                await trio.sleep(1)
                await hold(lock, shield=shield)
        assert lock.value == 1, "still held"

    return scenario


def test_a_scenario_that_names_no_fault_is_cancelled_at_each_checkpoint():
    reached = []

    async def scenario():
        reached.append(0)
        for _ in range(3):
            await checkpoint()
            reached[-1] += 1

    report = sweep(scenario)

    assert reached == [3, 0, 0, 1, 2, 3]
    assert (report.runs, report.injected_runs) == (6, 4)
    assert report.injections == {"cancel-all": 4}
    assert report.repeatable


def test_a_fault_lands_between_any_two_tasks_of_a_batch():
    seen = set()

    async def scenario(chaos):
        log = []
        chaos.fault("look", lambda: seen.add(len(log)))
        await workers(log)

    sweep(scenario)

    assert seen == set(range(10))


def test_a_fault_lands_halfway_between_timers():
    times = []

    async def scenario(chaos):
        await trio.sleep(100)
        with chaos.fault("look", lambda: None) as fault:
            await trio.sleep(8)
        await trio.sleep(100)
        assert trio.current_time() == 208
        times.append(fault.time)

    sweep(scenario)

    assert times == [None, 104, 108, None]


def test_an_unshielded_cleanup_is_found_and_its_fix_passes():
    failure = failure_of(holding(shield=False))

    assert "still held" in str(failure.__cause__)
    assert failure.injections == (("cancel", 2),)
    assert "failed with 'cancel' at step 2" in str(failure)
    assert "AssertionError: still held" in str(failure)
    assert f"scenario at {line_of(hold, 'acquire')}" in str(failure)
    assert sweep(holding(shield=True)).injected_runs > 3


def test_the_token_replays_the_failing_run_alone():
    failure = failure_of(holding(shield=False), seed=7)

    again = failure_of(holding(shield=False), replay=failure.replay)

    assert again.report.runs == 1
    assert again.injections == failure.injections
    assert sweep(holding(shield=True), replay=failure.replay).injected_runs == 1
    assert pickle.loads(pickle.dumps(failure)).replay == failure.replay


def test_outside_pytest_the_replay_line_is_a_call_that_runs():
    async def scenario(chaos):
        with chaos.fault("it's 50%: a@b/c", lambda: None) as fault:
            await checkpoint()
        assert not fault.fired

    failure = contextvars.Context().run(failure_of, scenario, seed=3, timeout=math.inf)

    with pytest.raises(ChaosFailure) as again:
        eval(str(failure).splitlines()[-1], {"sweep": sweep, "scenario": scenario, "math": math})
    assert (again.value.replay, again.value.report.runs) == (failure.replay, 1)


def test_a_replay_whose_step_is_gone_fails():
    assert "steps have changed" in str(failure_of(holding(shield=True), replay="0:cancel@99"))


def test_the_earliest_step_of_any_fault_is_reported():
    async def scenario(chaos):
        late, early = chaos.fault("late", int), chaos.fault("early", int)
        await workers([])
        assert (late.step, early.step) not in [(5, None), (None, 2), (None, 3)]

    assert failure_of(scenario).injections == (("early", 2),)


def test_an_async_action_runs_in_the_context_of_its_offer_and_calm_waits_for_it():
    owner = contextvars.ContextVar("owner")

    async def slow(suffix):
        await trio.sleep(60)
        return owner.get() + suffix

    async def scenario(chaos):
        owner.set("mine")
        fault = chaos.fault("slow", slow, "!")
        await trio.sleep(1)
        await chaos.calm()
        assert fault.result == ("mine!" if fault.fired else None)
        assert chaos.fired == ((fault,) if fault.fired else ())
        await trio.sleep(1)

    assert sweep(scenario).injections == {"slow": 2}


def test_a_sync_action_has_a_current_task_even_when_all_sleep():
    async def scenario(chaos):
        fault = chaos.fault("who", trio.lowlevel.current_task)
        await trio.sleep(1)
        assert fault.result is not trio.lowlevel.current_task()

    assert sweep(scenario).injected_runs == 2


async def divide_later():
    await trio.sleep(60)
    return 1 / 0


@pytest.mark.parametrize("action", [lambda: 1 / 0, divide_later])
def test_an_action_that_raises_fails_the_run(action):
    async def scenario(chaos):
        chaos.fault("bad", action)
        await checkpoint()

    failure = failure_of(scenario)

    assert isinstance(failure.__cause__, ZeroDivisionError)
    assert "action of fault 'bad'" in str(failure)


def test_two_faults_a_run_cover_every_ordered_pair():
    seen = []

    async def scenario(chaos):
        chaos.fault("a", int)
        chaos.fault("b", int)
        for _ in range(3):
            await checkpoint()
        seen.append(tuple((fault.name, fault.step) for fault in chaos.fired))

    report = sweep(scenario, faults=2)

    assert sorted(run for run in seen if len(run) == 2) == [
        ((one, first), (other, second))
        for one, other in ["ab", "ba"]
        for first, second in itertools.combinations_with_replacement(range(3), 2)
    ]
    assert report.repeatable
    assert report.planned_runs == report.runs


def test_a_fault_offered_again_counts_on():
    rounds = []

    async def scenario(chaos):
        for number in range(3):
            with chaos.fault("again", rounds.append, number):
                await checkpoint()

    sweep(scenario)

    assert rounds == [0, 1, 2]


async def never_waits():
    pass


async def offers_too_late(chaos):
    chaos.fault("sound", int)
    await checkpoint()
    chaos.fault("late", int)


@pytest.mark.parametrize("explore", [sweep, fuzz])
@pytest.mark.parametrize("scenario", [never_waits, offers_too_late])
def test_a_fault_that_can_never_fire_is_a_failure(explore, scenario):
    assert "Nothing was tested" in str(failure_of(scenario, explore))


def test_a_sweep_whose_faults_all_miss_is_a_failure():
    runs = itertools.count()

    async def scenario(chaos):
        if next(runs) == 0:
            chaos.fault("once", int)
        await checkpoint()

    assert "before any fault fired" in str(failure_of(scenario))


def traces(explore, **options):
    logs = []

    async def scenario(chaos):
        logs.append(log := [])
        for name in "XYZ":
            chaos.fault(name, log.append, name)
        await workers(log)

    explore(scenario, **options)
    return ["".join(log) for log in logs]


@pytest.mark.parametrize("explore", [sweep, partial(fuzz, runs=20)])
def test_the_seed_decides_everything(explore):
    assert traces(explore, seed=1) == traces(explore, seed=1) != traces(explore, seed=2)


def test_fuzz_varies_the_order_and_the_number_of_faults():
    runs = traces(fuzz, runs=100, faults=2)

    assert len(runs) == 101
    assert {sum(map(str.isupper, run)) for run in runs[1:]} == {1, 2}
    assert len({run.translate(dict.fromkeys(b"XYZ")) for run in runs}) > 50


def test_fuzz_finds_a_bug_that_needs_two_faults_and_one_order_and_replays_it():
    async def scenario(chaos):
        log = []
        chaos.fault("X", log.append, "X")
        chaos.fault("Y", log.append, "Y")
        await workers(log)
        assert "aXYb" not in "".join(log), "".join(log)

    failure = failure_of(scenario, fuzz, runs=2000)

    assert str(failure_of(scenario, replay=failure.replay).__cause__) == str(failure.__cause__)


def test_fuzz_cancels_a_scenario_that_names_no_fault():
    assert fuzz(lambda: workers([]), runs=20).injections["cancel-all"] >= 15


async def deadlocks():
    try:
        await trio.sleep(1)
    finally:
        if trio.current_effective_deadline() < 0:
            with trio.CancelScope(shield=True):
                await trio.Event().wait()  # here


async def polls():
    with trio.CancelScope(shield=trio.current_effective_deadline() < 0) as scope:
        while scope.shield:
            with trio.move_on_after(1):
                await trio.sleep_forever()  # here
    await checkpoint()


async def swallows():
    swallowed = False
    while True:
        try:
            await trio.sleep(0.001)  # here
        except BaseException:  # noqa: ASYNC103
            swallowed = True
        if not swallowed:
            return


@pytest.mark.parametrize(
    ("scenario", "options", "reason"),
    [
        (deadlocks, {}, "Deadlock"),
        (polls, {"max_steps": 200}, "max_steps=200"),
        (swallows, {"max_steps": 200}, "max_steps=200"),
        (polls, {"timeout": 0.3, "clock": "real"}, "timeout=0.3"),
    ],
)
def test_a_hang_after_the_fault_fails_with_where_it_waits(scenario, options, reason):
    failure = failure_of(scenario, **options)

    assert isinstance(failure.__cause__, Hung)
    assert failure.injections == (("cancel-all", 0),)
    assert reason in str(failure.__cause__)
    assert line_of(scenario, "# here") in str(failure.__cause__)
    gc.collect()  # whatever was given up must not come back as a warning


def test_a_hung_run_is_unwound_through_its_shields():
    unwound = []

    async def scenario():
        try:
            while True:
                with trio.CancelScope(shield=True):
                    await trio.sleep_forever()
        finally:
            unwound.append(True)

    assert "no fault injected" in str(failure_of(scenario))
    assert unwound == [True]


def test_an_action_that_never_ends_is_a_hang():
    async def scenario(chaos):
        chaos.fault("stuck", trio.sleep_forever)
        await checkpoint()

    assert "<fault> stuck" in str(failure_of(scenario).__cause__)


def test_a_wait_for_a_thread_is_no_deadlock_but_has_a_limit():
    release = threading.Event()
    assert sweep(lambda: trio.to_thread.run_sync(time.sleep, 0.01)).injected_runs

    failure = failure_of(lambda: trio.to_thread.run_sync(release.wait), timeout=0.2)

    release.set()
    assert "timeout=0.2" in str(failure)


def test_a_result_on_its_way_from_an_idle_thread_is_no_deadlock():
    async def scenario():
        token, arrived = trio.lowlevel.current_trio_token(), trio.Event()

        def deliver(result):
            time.sleep(0.02)
            token.run_sync_soon(arrived.set)

        trio.lowlevel.start_thread_soon(int, deliver)
        with trio.CancelScope(shield=True):
            await arrived.wait()

    assert sweep(scenario).injected_runs >= 2


def spin():
    while True: ...  # fmt: skip


def doze():
    time.sleep(0.08)


def sleep_for_good():
    time.sleep(1000)


@pytest.mark.parametrize("blocker", [spin, doze, sleep_for_good])
def test_code_that_blocks_the_loop_is_named_even_if_it_never_returns(blocker):
    async def scenario(chaos):
        with chaos.fault("any", int) as fault:
            await checkpoint()
        if fault.fired:
            blocker()

    failure = failure_of(scenario, block_limit=0.04, timeout=0.3)

    assert isinstance(failure.__cause__, Blocked)
    assert f"or more at {__file__}:{blocker.__code__.co_firstlineno + 1}" in str(failure)


def test_a_stall_that_does_not_repeat_is_forgiven():
    pending = [doze]

    async def scenario():
        if pending:
            pending.pop()()
        await checkpoint()

    assert sweep(scenario, block_limit=0.04).injected_runs == 2


def test_on_the_real_clock_a_fault_wakes_a_sleeping_loop():
    moments = []

    async def scenario(chaos):
        with trio.move_on_after(0.2) as scope, chaos.fault("cancel", scope.cancel) as fault:
            await trio.sleep_forever()
        moments.append((fault.step, trio.current_time() < scope.deadline))

    report = sweep(scenario, clock="real")

    assert (0, True) in moments
    assert not report.repeatable
    assert "steps varied" in str(report)


def test_wait_all_tasks_blocked_comes_before_the_clock_moves():
    async def scenario():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep, 5)
            await trio.testing.wait_all_tasks_blocked()
            assert trio.current_time() == 0

    assert sweep(scenario).repeatable


def test_a_scenario_whose_steps_vary_is_swept_to_its_end_and_flagged():
    lengths = itertools.chain([2], itertools.repeat(5))

    async def scenario(chaos):
        chaos.fault("any", int)
        for _ in range(next(lengths)):
            await checkpoint()

    report = sweep(scenario)

    assert (report.injected_runs, report.repeatable) == (5, False)
    assert report.planned_runs == report.runs


def test_state_that_carries_over_between_runs_is_pointed_out(tmp_path):
    async def scenario():
        (tmp_path / "out").mkdir()
        await checkpoint()

    assert "state carries over" in str(failure_of(scenario))
    assert "state carries over" not in str(failure_of(holding(shield=False)))


def test_on_run_can_drive_a_progress_bar():
    progress = []

    report = sweep(holding(shield=True), on_run=lambda r: progress.append((r.runs, r.planned_runs)))

    assert progress[1:] == [(done, report.runs) for done in range(2, report.runs + 1)]


def test_memory_is_flat_even_when_each_run_keeps_a_cycle_until_the_next():
    latest, sizes = [], {}

    async def scenario():
        cycle = [[] for _ in range(5)]
        cycle.append(cycle)
        latest[:] = [cycle]
        await checkpoint()

    def measure(report):
        if report.runs in (500, 1000):
            sizes[report.runs] = sys.getallocatedblocks()

    fuzz(scenario, runs=1000, on_run=measure)

    assert sizes[1000] - sizes[500] < 500


def test_global_state_is_restored_after_a_failure():
    def state():
        scheduler = trio._core._run
        return (
            scheduler._r.getstate(),
            scheduler._ALLOW_DETERMINISTIC_SCHEDULING,
            signal.getsignal(signal.SIGVTALRM),
            gc.get_freeze_count(),
            list(warnings.filters),
            warnings.showwarning,
            sys.get_asyncgen_hooks(),
            [thread for thread in threading.enumerate() if thread.name == "watchdog"],
        )

    before = state()
    failure_of(swallows, max_steps=50)
    assert state() == before


def test_control_c_ends_the_sweep(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    async def scenario():
        async with trio.open_nursery():
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        sweep(scenario)


async def test_a_sweep_runs_in_a_thread_but_not_in_trio():
    with pytest.raises(RuntimeError, match="from sync code"):
        sweep(checkpoint)
    assert (await trio.to_thread.run_sync(sweep, checkpoint)).injected_runs == 2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"clock": "fast"}, "clock"),
        ({"faults": 0}, "faults must be at least 1"),
        ({"allow_leaks": "thread"}, "list of kinds"),
        ({"replay": "step 3"}, "not a replay token"),
    ],
)
def test_bad_options_are_refused(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        sweep(checkpoint, **options)


@pytest.mark.parametrize(
    ("name", "action", "complaint"),
    [("taken", int, "on offer already"), ("cancel-all", int, "reserved"), ("x", None, "function")],
)
def test_bad_faults_are_refused(name, action, complaint):
    async def scenario(chaos):
        chaos.fault("taken", int)
        chaos.fault(name, action)
        await checkpoint()

    assert complaint in str(failure_of(scenario))


def test_the_kit_loads_only_when_used():
    program = """
import sys, nurseries
assert not {"pytest", "nurseries.chaos"} & set(sys.modules)
from nurseries.chaos import *
assert "pytest" not in sys.modules
"""
    plugin = """
import sys, nurseries.chaos.plugin
assert not {"nurseries.chaos._run", "nurseries.watchdog"} & set(sys.modules)
"""
    for each in (program, plugin):
        assert subprocess.run([sys.executable, "-c", each]).returncode == 0
