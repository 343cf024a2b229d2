"""The lone and the sheltered nursery, on the virtual clock."""

import signal
from functools import partial

import pytest
import trio
import trio.testing

from nurseries import open_lone_nursery, open_sheltered_nursery

either_nursery = pytest.mark.parametrize("opener", [open_lone_nursery, open_sheltered_nursery])


async def fail(error, after=0):
    await trio.sleep(after)
    raise error


async def fail_when_cancelled(error):
    try:
        await trio.sleep_forever()
    finally:
        raise error


async def wait_in_two_tasks():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep_forever)
        await trio.sleep_forever()


async def run(opener, block, *tasks):
    async with opener() as nursery:
        for task in tasks:
            nursery.start_soon(task)
        await block()


@either_nursery
async def test_leaving_waits_for_the_tasks(opener, autojump_clock):
    await run(opener, trio.lowlevel.checkpoint, partial(trio.sleep, 5))

    assert trio.current_time() == 5


@either_nursery
@pytest.mark.parametrize(
    "error",
    [ValueError(), KeyboardInterrupt(), StopAsyncIteration()],
    ids=repr,
)
async def test_the_error_of_the_block_comes_out_as_itself(opener, error):
    with pytest.raises(type(error)) as caught:
        await run(opener, lambda: fail(error))

    assert caught.value is error


@either_nursery
async def test_a_group_that_the_block_raises_is_not_opened(opener):
    with pytest.RaisesGroup(OSError, match="own"):
        await run(opener, lambda: fail(ExceptionGroup("own", [OSError()])))


@either_nursery
@pytest.mark.parametrize("block", [trio.sleep_forever, wait_in_two_tasks])
@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
async def test_a_failed_task_cancels_the_rest_and_comes_out_as_itself(
    opener, block, kind, autojump_clock
):
    with pytest.raises(kind):
        await run(opener, block, lambda: fail(kind(), after=1), trio.sleep_forever)

    assert trio.current_time() == 1


@either_nursery
async def test_a_failed_task_cancels_the_block_before_a_slow_task_has_ended(opener, autojump_clock):
    cancelled_at = []

    async def block():
        try:
            await trio.sleep_forever()
        finally:
            cancelled_at.append(trio.current_time())

    async def slow():
        with trio.CancelScope(shield=True):
            await trio.sleep(60)

    with pytest.raises(KeyError):
        await run(opener, block, lambda: fail(KeyError(), after=1), slow)

    assert (cancelled_at, trio.current_time()) == ([1], 60)


@either_nursery
async def test_the_error_of_a_task_keeps_its_context(opener):
    original = OSError()

    async def translate():
        try:
            await fail(original)
        except OSError:
            await fail(KeyError())

    with pytest.raises(KeyError) as caught:
        await run(opener, trio.sleep_forever, translate)

    assert caught.value.__context__ is original


@either_nursery
async def test_the_errors_of_two_tasks_stay_a_group(opener):
    tasks = lambda: fail(KeyError()), lambda: fail_when_cancelled(OSError())

    with pytest.RaisesGroup(KeyError, OSError):
        await run(opener, trio.sleep_forever, *tasks)


@either_nursery
async def test_the_errors_of_the_block_and_a_task_stay_a_group(opener):
    with pytest.RaisesGroup(KeyError, OSError):
        await run(opener, lambda: fail_when_cancelled(OSError()), lambda: fail(KeyError()))


@either_nursery
async def test_cancelling_the_scope_of_the_nursery_ends_tasks_and_block(opener, autojump_clock):
    with trio.move_on_after(60):
        async with opener() as nursery:
            nursery.start_soon(trio.sleep_forever)
            nursery.cancel_scope.cancel()
            await trio.sleep_forever()

    assert trio.current_time() == 0


async def test_outer_cancellation_ends_the_tasks_of_a_lone_nursery(autojump_clock):
    with trio.move_on_after(1) as outer:
        await run(open_lone_nursery, trio.sleep_forever, trio.sleep_forever)

    assert outer.cancelled_caught


async def test_an_error_during_outer_cancellation_comes_out_as_itself(autojump_clock):
    with pytest.raises(KeyError), trio.move_on_after(1):
        await run(open_lone_nursery, wait_in_two_tasks, lambda: fail_when_cancelled(KeyError()))


async def shelter_a_slow_ending(block, log):
    told = trio.Event()

    async def wind_down():
        await told.wait()
        await trio.sleep(2)
        log.append("wound down")

    async with open_sheltered_nursery() as nursery:
        nursery.start_soon(wind_down)
        try:
            await block()
        finally:
            told.set()


@pytest.mark.parametrize("block", [trio.sleep_forever, wait_in_two_tasks])
async def test_sheltered_tasks_outlive_outer_cancellation(block, autojump_clock):
    log = []
    with trio.move_on_after(1) as outer:
        await shelter_a_slow_ending(block, log)

    assert (log, trio.current_time(), outer.cancelled_caught) == (["wound down"], 3, True)


async def test_sheltered_tasks_outlive_a_cancellation_that_comes_after_the_block(autojump_clock):
    log = []
    with trio.move_on_after(1):
        await shelter_a_slow_ending(trio.lowlevel.checkpoint, log)

    assert log == ["wound down"]


async def test_sheltered_tasks_outlive_an_error_of_the_block(autojump_clock):
    log = []
    with pytest.raises(KeyError):
        await shelter_a_slow_ending(lambda: fail(KeyError()), log)

    assert log == ["wound down"]


@pytest.mark.parametrize("block_lasts", [0, 60], ids=["while leaving", "in the block"])
def test_sheltered_tasks_outlive_ctrl_c(block_lasts):
    log = []

    async def press_ctrl_c():
        await trio.sleep(1)
        trio.lowlevel.current_trio_token().run_sync_soon(signal.raise_signal, signal.SIGINT)

    async def main():
        trio.lowlevel.spawn_system_task(press_ctrl_c)
        await shelter_a_slow_ending(partial(trio.sleep, block_lasts), log)

    # A test run in the background inherits an ignored SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    finally:
        signal.signal(signal.SIGINT, previous)

    assert log == ["wound down"]


async def test_a_sheltered_task_that_fails_after_outer_cancellation_is_heard(autojump_clock):
    with pytest.raises(KeyError), trio.move_on_after(1):
        await run(open_sheltered_nursery, wait_in_two_tasks, lambda: fail(KeyError(), after=2))


async def test_a_sheltered_block_is_not_entered_once_cancelled():
    entered = False
    with trio.CancelScope() as outer:
        outer.cancel()
        async with open_sheltered_nursery():
            entered = True

    assert (entered, outer.cancelled_caught) == (False, True)


@pytest.mark.parametrize("passes", range(6))
async def test_cancellation_while_a_sheltered_nursery_opens_is_delivered(passes, autojump_clock):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(run, open_sheltered_nursery, trio.sleep_forever)
        for _ in range(passes):
            await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()

    assert nursery.cancel_scope.cancelled_caught
