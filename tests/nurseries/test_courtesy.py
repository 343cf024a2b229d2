import pytest
import trio

from nurseries import courtesy, give_way, giving_way, thread_checkpoint


@pytest.fixture
def at_each_call(monkeypatch):
    monkeypatch.setattr("nurseries.courtesy.STINT_SECONDS", 0)
    monkeypatch.setattr("nurseries.courtesy.NEW_WORK_SECONDS", 60)
    monkeypatch.setattr(courtesy, "_stint", courtesy._Stint())  # trio reuses its threads


@pytest.mark.parametrize("size", [0, 1, 128, 129, 1000])
async def test_giving_way_changes_no_value_on_the_loop_or_in_a_thread(at_each_call, size):
    def values():
        return list(giving_way(iter(range(size))))

    assert values() == await trio.to_thread.run_sync(values) == list(range(size))


async def test_a_thread_waits_until_the_loop_has_nothing_to_do(at_each_call, monkeypatch):
    monkeypatch.setattr("nurseries.courtesy.MAX_WAIT_SECONDS", 60)
    passes = []

    def work():
        give_way()
        give_way()
        return len(passes)

    async def keep_busy():
        for _ in range(5000):
            await trio.lowlevel.checkpoint()
            passes.append(None)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_busy)
        assert await trio.to_thread.run_sync(work) == 5000


async def test_a_loop_that_is_never_idle_does_not_starve_the_thread(at_each_call):
    async def keep_busy():
        while True:  # noqa: ASYNC110 - it is never to be idle
            await trio.lowlevel.checkpoint()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_busy)
        assert await trio.to_thread.run_sync(sum, giving_way([1] * 1000)) == 1000
        nursery.cancel_scope.cancel()


async def test_work_that_a_cancelled_caller_waits_for_is_not_held_back(at_each_call, monkeypatch):
    monkeypatch.setattr("nurseries.courtesy.MAX_WAIT_SECONDS", 60)

    def work():
        trio.from_thread.run_sync(scope.cancel)
        give_way()
        give_way()

    async def keep_busy():
        with trio.fail_after(20):
            while True:  # noqa: ASYNC110 - it is never to be idle
                await trio.lowlevel.checkpoint()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_busy)
        with trio.CancelScope() as scope:
            await trio.to_thread.run_sync(work)
        assert nursery.child_tasks
        nursery.cancel_scope.cancel()


async def test_only_a_checkpoint_ends_cancelled_work(at_each_call):
    reached = []

    def work():
        trio.from_thread.run_sync(scope.cancel)
        give_way()
        give_way()
        reached.append("past give_way")
        thread_checkpoint()
        reached.append("past the checkpoint")

    with trio.CancelScope() as scope:
        await trio.to_thread.run_sync(work)

    assert (scope.cancelled_caught, reached) == (True, ["past give_way"])
