import threading

import pytest
import trio
import trio.testing

from nurseries import QuickCalls


async def test_a_quick_call_runs_in_a_thread_and_takes_no_pass_of_the_loop():
    calls, others = QuickCalls(patience=30), []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.to_thread.run_sync, others.append, "ran")

        assert await calls.run(threading.get_ident) != threading.get_ident()
        assert others == []


async def test_an_error_comes_out_as_itself():
    with pytest.raises(ZeroDivisionError):
        await QuickCalls().run(lambda: 1 / 0)


async def test_a_stalled_call_lets_the_loop_go_on_and_can_be_abandoned():
    calls, disk, results = QuickCalls(), threading.Event(), []

    async def write():
        results.append(await calls.run(disk.wait))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        with trio.move_on_after(0.01) as abandoned:
            await write()
        disk.set()

    assert (abandoned.cancelled_caught, results) == (True, [True])


async def test_a_cancelled_call_does_not_begin():
    ran = []
    with trio.CancelScope() as scope:
        scope.cancel()
        await QuickCalls().run(lambda: ran.append(1))

    assert (scope.cancelled_caught, ran) == (True, [])


async def test_each_call_of_a_crowd_gets_its_own_outcome_even_behind_a_stalled_one():
    calls, disk, outcomes = QuickCalls(), threading.Event(), {}

    def divide(number):
        if number == 25:
            disk.wait()
        return 100 // number

    async def call(number):
        try:
            outcomes[number] = await calls.run(lambda: divide(number))
        except ZeroDivisionError:
            outcomes[number] = None

    async with trio.open_nursery() as nursery:
        for number in range(50):
            nursery.start_soon(call, number)
        await trio.testing.wait_all_tasks_blocked()
        assert 25 not in outcomes
        disk.set()

    assert outcomes == {0: None} | {number: 100 // number for number in range(1, 50)}


async def test_each_call_of_a_crowd_fails_if_no_thread_can_start(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    async def call():
        with pytest.raises(RuntimeError, match="new thread"):
            await calls.run(int)

    calls = QuickCalls()
    monkeypatch.setattr(trio.lowlevel, "start_thread_soon", refuse)
    with trio.fail_after(20):
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(call)


@pytest.mark.parametrize(("free", "pause", "stands_still"), [(0, 0.002, True), (60, 0.1, False)])
async def test_after_a_slow_call_the_loop_runs_for_a_while_and_then_stands_still_for_the_rest(
    monkeypatch, free, pause, stands_still
):
    monkeypatch.setattr("nurseries.threads.CROWDED_SECONDS", 60)
    monkeypatch.setattr("nurseries.threads.FREE_SECONDS", free)
    calls, disk, loop_ran = QuickCalls(patience=0.5), threading.Event(), threading.Event()
    loop, had_run = trio.lowlevel.current_trio_token(), []

    def write():
        if len(had_run) == 2:
            disk.wait()
        elif len(had_run) > 2:
            loop.run_sync_soon(loop_ran.set)
            loop_ran.wait(pause)
        had_run.append(loop_ran.is_set())

    async with trio.open_nursery() as nursery:
        for _ in range(30):
            nursery.start_soon(calls.run, write)
        await trio.testing.wait_all_tasks_blocked()
        disk.set()

    assert had_run[-1] is not stands_still
