import gc
import inspect
import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, aclosing

import pytest
import trio
from trio.lowlevel import checkpoint

from nurseries.chaos import ChaosFailure, Leaked, no_leaks, sweep


@pytest.fixture
def afterwards():
    with ExitStack() as stack:
        yield stack.callback


async def count():  # noqa: ASYNC124
    yield 1
    yield 2


# Each of these takes something, and returns the function that gives it back.
def system_task(afterwards):
    async def straggler():
        with scope:
            await trio.sleep_forever()

    async def release():
        scope.cancel()
        await trio.sleep(1)

    scope = trio.CancelScope()
    trio.lowlevel.spawn_system_task(straggler)
    return release


def thread(afterwards):
    stop = threading.Event()
    worker = threading.Thread(target=lambda: stop.wait(), name="poller")
    worker.start()
    afterwards(worker.join)
    afterwards(stop.set)
    return lambda: (stop.set(), worker.join())


def trio_thread(afterwards):
    stop, done = threading.Event(), threading.Event()
    trio.lowlevel.start_thread_soon(stop.wait, lambda result: done.set(), "hasher")
    afterwards(done.wait)
    afterwards(stop.set)
    return lambda: (stop.set(), done.wait())


def process(afterwards):
    child = subprocess.Popen(["sleep", "61"])
    afterwards(child.wait)
    afterwards(child.kill)
    return lambda: (child.kill(), child.wait())


def zombie(afterwards):
    child = subprocess.Popen(["true"])
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    afterwards(child.wait)
    return child.wait


def descriptor(afterwards):
    file = open(os.devnull)  # noqa: PTH123, SIM115
    afterwards(file.close)
    return file.close


def dropped_socket(afterwards):
    return socket.socket().close


async def kept_generator(afterwards):
    numbers = count()
    await anext(numbers)
    afterwards(id, numbers)
    return numbers.aclose


async def dropped_generator(afterwards):
    numbers = count()
    await anext(numbers)
    return numbers.aclose


def coroutine_in_a_cycle(afterwards):
    cycle = [settled(None)]
    cycle.append(cycle)
    return lambda: cycle[0].close()


async def settled(value):
    return await value if inspect.isawaitable(value) else value


def using(take, afterwards, *, careful):
    async def scenario():
        release = await settled(take(afterwards))
        cancelled = True
        try:
            await checkpoint()
            cancelled = False
        finally:
            if careful or not cancelled:
                with trio.move_on_after(10, shield=True):
                    await settled(release())

    return scenario


@pytest.mark.parametrize(
    ("take", "kind", "named"),
    [
        (system_task, "task", "straggler"),
        (thread, "thread", f"poller at {__file__}:"),
        (trio_thread, "thread", "hasher"),
        (process, "process", "still running: sleep 61"),
        (zombie, "process", "(true), ended but never waited for"),
        (descriptor, "descriptor", "-> /dev/null"),
        (dropped_socket, "descriptor", "unclosed <socket"),
        (kept_generator, "generator", f"count, not closed, at {__file__}:"),
        (dropped_generator, "generator", "count"),
        (coroutine_in_a_cycle, "coroutine", "'settled' was never awaited"),
    ],
)
def test_a_leak_on_cancellation_is_named_and_careful_code_passes(take, kind, named, afterwards):
    careless = using(take, afterwards, careful=False)

    with pytest.raises(ChaosFailure) as caught:
        sweep(careless)

    assert caught.value.injections == (("cancel-all", 0),)
    [leak] = caught.value.__cause__.leaks
    assert leak.kind == kind
    assert named in leak.what
    assert str(leak) in str(caught.value)
    assert sweep(using(take, afterwards, careful=True)).injected_runs >= 2
    assert sweep(careless, allow_leaks=[kind]).injected_runs >= 2


def test_what_existed_before_the_sweep_is_no_leak(afterwards):
    for take in (process, thread, descriptor):
        take(afterwards)

    assert sweep(using(process, afterwards, careful=True)).injected_runs == 2


def test_older_garbage_is_not_blamed_on_a_run(afterwards):
    with pytest.warns(RuntimeWarning, match="never awaited"):  # noqa: PT031
        gc.collect()
        coroutine_in_a_cycle(afterwards)
        assert sweep(checkpoint).injected_runs == 2
        gc.collect()


def test_an_abandoned_thread_gets_a_moment_to_end():
    async def scenario():
        await trio.to_thread.run_sync(time.sleep, 0.01, abandon_on_cancel=True)

    assert sweep(scenario, clock="real").injected_runs >= 2


def test_run_process_and_sockets_are_sound_on_the_real_clock():
    async def scenario():
        left, right = trio.socket.socketpair()
        with left, right:
            await left.send(b"ping")
            await right.recv(4)
        async with aclosing(count()) as numbers:
            await anext(numbers)
        await trio.run_process(["true"])

    assert sweep(scenario, clock="real").injected_runs > 5


def test_a_task_left_in_a_longer_lived_nursery_is_found_when_the_block_is_cancelled():
    async def heartbeat(scope):
        with scope:
            await trio.sleep_forever()

    async def scenario(chaos):
        async with trio.open_nursery() as service:
            with trio.CancelScope() as request, chaos.fault("cancel", request.cancel), no_leaks():
                service.start_soon(heartbeat, beating := trio.CancelScope())
                await trio.sleep(1)
                beating.cancel()
                await trio.sleep(1)
            service.cancel_scope.cancel()

    with pytest.raises(ChaosFailure, match=r"task: .*heartbeat") as caught:
        sweep(scenario)
    assert caught.value.injections == (("cancel", 0),)


def test_an_action_under_way_is_no_leak():
    async def scenario(chaos):
        chaos.fault("slow", trio.sleep, 60)
        with no_leaks():
            await trio.sleep(1)

    assert sweep(scenario).injected_runs == 2


async def test_no_leaks_works_outside_a_sweep(nursery):
    nursery.start_soon(trio.sleep_forever, name="older")
    with no_leaks():
        await trio.to_thread.run_sync(int)
    with no_leaks(allow=["task"]):
        nursery.start_soon(trio.sleep_forever, name="allowed")

    with pytest.raises(Leaked) as caught, no_leaks():
        nursery.start_soon(trio.sleep_forever, name="newer")

    assert [leak.what for leak in caught.value.leaks] == ["newer"]


async def test_a_descriptor_that_takes_the_number_of_an_older_one_is_found():
    await checkpoint()
    number = os.open(os.devnull, os.O_RDONLY)  # noqa: ASYNC231

    with pytest.raises(Leaked, match="/dev/zero"), no_leaks():  # noqa: PT012
        os.close(number)
        assert os.open("/dev/zero", os.O_RDONLY) == number  # noqa: ASYNC231

    os.close(number)
