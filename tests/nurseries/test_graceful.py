"""GracefulScope and its token, on the virtual clock."""

import math

import pytest
import trio
import trio.testing

from nurseries import GracefulScope


async def stop_at(scope, time):
    await trio.sleep_until(time)
    scope.stop()


async def test_a_block_that_is_never_stopped_has_no_deadline(autojump_clock):
    with GracefulScope() as scope:
        await trio.sleep(3600)

    assert (trio.current_time(), scope.token.requested, scope.forced) == (3600, False, False)


async def test_a_block_that_heeds_the_token_winds_down_by_itself(nursery, autojump_clock):
    with GracefulScope(grace=2) as scope:
        nursery.start_soon(stop_at, scope, 5)
        await scope.token.wait()
        await trio.sleep(1)

    assert (trio.current_time(), scope.forced) == (6, False)


async def test_a_block_that_ignores_the_token_is_cancelled_after_100_ms(nursery, autojump_clock):
    with GracefulScope() as scope:
        nursery.start_soon(stop_at, scope, 5)
        await trio.sleep_forever()

    assert trio.current_time() == pytest.approx(5.1)
    assert scope.forced


async def test_a_repeated_stop_never_moves_the_deadline(nursery, autojump_clock):
    with GracefulScope(grace=3) as scope:
        for time in (1, 2, 3):
            nursery.start_soon(stop_at, scope, time)
        await trio.sleep_forever()

    assert trio.current_time() == 4


async def test_a_stop_before_entry_starts_the_grace_period(autojump_clock):
    scope = GracefulScope(grace=3)
    scope.stop()
    await trio.sleep(1)
    assert not scope.forced

    with scope:
        assert scope.token.requested
        await trio.sleep_forever()

    assert (trio.current_time(), scope.forced) == (3, True)


@pytest.mark.parametrize("grace", [0, 1])
async def test_a_block_entered_after_its_grace_period_takes_nothing(grace, autojump_clock):
    send, receive = trio.open_memory_channel(1)
    send.send_nowait("kept")
    scope = GracefulScope(grace)
    scope.stop()
    await trio.sleep(2)

    with scope:
        await receive.receive()

    assert scope.forced
    assert receive.receive_nowait() == "kept"


async def test_a_stop_after_the_block_cancels_nothing(autojump_clock):
    with GracefulScope(grace=0) as scope:
        await trio.lowlevel.checkpoint()
    scope.stop()
    await trio.sleep(1)

    assert (scope.token.requested, scope.forced) == (True, False)


async def test_outer_cancellation_passes_through_without_grace(autojump_clock):
    with trio.move_on_after(1) as outer, GracefulScope(grace=5) as scope:
        scope.stop()
        await trio.sleep_forever()

    assert (trio.current_time(), outer.cancelled_caught, scope.forced) == (1, True, False)


async def test_the_tasks_of_a_forced_block_are_cancelled_with_it(autojump_clock):
    with GracefulScope(grace=1) as scope:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)
            nursery.start_soon(trio.sleep_forever)
            scope.stop()

    assert (trio.current_time(), scope.forced) == (1, True)


@pytest.mark.parametrize("error", [ValueError(), KeyboardInterrupt(), SystemExit()])
async def test_an_error_in_the_block_comes_out_as_itself(error):
    await trio.lowlevel.checkpoint()
    with pytest.raises(type(error)) as caught, GracefulScope():
        raise error

    assert caught.value is error


async def test_a_scope_serves_one_block():
    with GracefulScope() as scope:
        await trio.lowlevel.checkpoint()

    with pytest.raises(RuntimeError, match="only once"), scope:
        pass


@pytest.mark.parametrize("grace", [-1, math.inf, math.nan])
def test_a_grace_period_that_is_no_duration_is_refused(grace):
    with pytest.raises(ValueError, match="grace period"):
        GracefulScope(grace)


async def test_work_with_nothing_to_wind_down_is_cancelled_at_the_request(autojump_clock):
    with GracefulScope(grace=5) as scope, scope.token.move_on_at_stop() as plain:
        scope.stop()
        await trio.lowlevel.checkpoint_if_cancelled()

    assert (trio.current_time(), plain.cancelled_caught, scope.forced) == (0, True, False)


async def test_each_delay_counts_from_the_request_whenever_its_scope_was_entered(autojump_clock):
    scope = GracefulScope()
    ended = {}

    async def wait(entry, delay):
        await trio.sleep_until(entry)
        with scope.token.move_on_after_stop(delay):
            await trio.sleep_forever()
        ended[entry] = trio.current_time()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(wait, 0, 2)
        nursery.start_soon(wait, 11, 3)
        nursery.start_soon(wait, 20, 4)
        await stop_at(scope, 10)

    assert ended == {0: 12, 11: 13, 20: 20}


async def test_the_request_never_extends_a_deadline_of_the_block(autojump_clock):
    scope = GracefulScope()
    with scope.token.move_on_after_stop(5) as limited:
        limited.deadline = 1
        scope.stop()
        await trio.sleep_forever()

    assert trio.current_time() == 1


async def test_waiting_on_a_set_token_is_a_checkpoint():
    scope = GracefulScope()
    scope.stop()

    with trio.testing.assert_checkpoints():
        await scope.token.wait()


async def test_a_thread_can_read_the_token():
    scope = GracefulScope()
    before = await trio.to_thread.run_sync(lambda: scope.token.requested)
    scope.stop()
    after = await trio.to_thread.run_sync(lambda: scope.token.requested)

    assert (before, after) == (False, True)
