import itertools
import threading
import time
from functools import partial
from unittest.mock import Mock

import pytest
import trio
import trio.testing
from helpers import eventually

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


@pytest.mark.parametrize("stalled", [1, 10])
async def test_stalled_calls_hold_up_no_other_call_of_their_crowd(monkeypatch, stalled):
    monkeypatch.setattr("nurseries.threads.CROWDED_SECONDS", 60)
    calls, disk, begun, written = QuickCalls(), threading.Event(), itertools.count(), []

    def write():
        if 3 <= next(begun) < 3 + stalled:
            disk.wait()
        written.append(None)

    async with trio.open_nursery() as nursery:
        for _ in range(40):
            nursery.start_soon(calls.run, write)
        try:
            await eventually(lambda: len(written) == 40 - stalled)
        finally:
            disk.set()


async def test_a_crowd_after_one_slow_call_starts_no_thread_for_each(monkeypatch):
    monkeypatch.setattr("nurseries.threads.CROWDED_SECONDS", 60)
    calls, disk = QuickCalls(patience=0.3), threading.Event()
    start = Mock(wraps=trio.lowlevel.start_thread_soon)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(calls.run, disk.wait)
        await trio.testing.wait_all_tasks_blocked()
        monkeypatch.setattr(trio.lowlevel, "start_thread_soon", start)
        async with trio.open_nursery() as crowd:
            for _ in range(30):
                crowd.start_soon(calls.run, partial(time.sleep, 0.01))
        disk.set()

    assert start.call_count < 10
