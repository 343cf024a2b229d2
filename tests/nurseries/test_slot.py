"""TaskSlot, its jobs and their fences, on the virtual clock."""

import inspect
from functools import partial

import pytest
import trio
import trio.testing

from nurseries import Fence, TaskSlot, open_lone_nursery, open_sheltered_nursery
from nurseries.slot import UNWIND

GRACE = 1


class Log(list):
    """Makes job functions that note when they are called."""

    def job(self, name, work, finishing=0):
        async def run(job):
            self.append((f"run {name}", trio.current_time()))
            await work(job)

        async def finish(job):
            await trio.sleep(finishing)
            self.append((f"finish {name}", trio.current_time()))

        return run, finish


@pytest.fixture
def log():
    return Log()


@pytest.fixture
async def slot(nursery):
    return TaskSlot(nursery, grace=GRACE)


async def brief(job):
    await trio.sleep(2)


async def obedient(job):
    await job.token.wait()


async def deaf(job):
    await trio.sleep_forever()


async def nested(job, depth=3):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(partial(nested, depth=depth - 1) if depth else deaf, job)
        await trio.sleep_forever()


async def shielded(job):
    with trio.CancelScope(shield=True):
        await trio.sleep_until(60)


def failing(error, work=brief):
    async def run(job):
        try:
            await work(job)
        finally:
            raise error

    return run


async def stop_soon(job):
    await trio.testing.wait_all_tasks_blocked()
    job.stop()
    await job.wait()


async def run_in_slot(*jobs, stop_at=None):
    async with open_lone_nursery() as nursery:
        slot = TaskSlot(nursery, grace=GRACE)
        for job in jobs:
            slot.enqueue(*job)
        if stop_at is not None:
            await trio.sleep_until(stop_at)
            slot.stop()


async def test_jobs_run_in_order_each_after_the_finish_of_the_last(slot, log, autojump_clock):
    first = slot.enqueue(*log.job("a", brief, finishing=1))
    second = slot.enqueue(*log.job("b", brief))
    assert (slot.latest, first.ended) == (second, False)

    await slot.wait_idle()

    assert log == [("run a", 0), ("finish a", 3), ("run b", 3), ("finish b", 5)]
    assert (slot.latest, first.ended, first.error, first.stragglers) == (None, True, None, [])


@pytest.mark.parametrize(("work", "end"), [(obedient, 0), (deaf, GRACE), (nested, GRACE)])
async def test_a_stopped_job_ends_by_itself_or_at_the_deadline(
    slot, log, work, end, autojump_clock
):
    job = slot.enqueue(*log.job("a", work))
    await stop_soon(job)

    assert log == [("run a", 0), ("finish a", end)]
    assert (job.error, job.stragglers) == (None, [])


async def test_a_repeated_stop_never_moves_the_deadline(slot, log, autojump_clock):
    job = slot.enqueue(*log.job("a", deaf))
    for _ in range(2):
        await trio.sleep(0.5)
        job.stop()
    await job.wait()

    assert log[-1] == ("finish a", 0.5 + GRACE)


async def test_a_late_stop_never_reaches_the_next_job(slot, log, autojump_clock):
    first = slot.enqueue(*log.job("a", brief))
    second = slot.enqueue(*log.job("b", brief))
    await first.wait()
    first.stop()
    await second.wait()

    assert (log[-1], second.token.requested) == (("finish b", 4), False)


async def test_a_job_stopped_while_waiting_skips_run_and_stops_only_those_ahead(
    slot, log, autojump_clock
):
    slot.enqueue(*log.job("a", deaf))
    waiting = slot.enqueue(*log.job("b", brief))
    slot.enqueue(*log.job("c", brief))
    await stop_soon(waiting)
    await slot.wait_idle()

    assert log == [("run a", 0), ("finish a", 1), ("finish b", 1), ("run c", 1), ("finish c", 3)]
    assert waiting.stragglers == []


async def test_a_job_stopped_before_it_starts_still_gets_its_finish(slot, log, autojump_clock):
    slot.enqueue(*log.job("a", brief)).stop()
    await slot.wait_idle()

    assert log == [("finish a", 0)]


async def test_of_several_replacements_only_the_last_runs(slot, log, autojump_clock):
    slot.replace(*log.job("a", deaf))
    for name in "bc":
        await trio.sleep(0.25)
        slot.replace(*log.job(name, brief))
    await slot.wait_idle()

    assert log[1:] == [("finish a", 1.25), ("finish b", 1.25), ("run c", 1.25), ("finish c", 3.25)]


async def test_wait_idle_includes_a_job_that_a_finish_enqueues(slot, log, autojump_clock):
    async def follow_up(job):
        await trio.lowlevel.checkpoint()
        slot.enqueue(*log.job("b", brief))

    slot.enqueue(brief, follow_up)
    await slot.wait_idle()

    assert log == [("run b", 2), ("finish b", 4)]


async def test_waiting_for_what_is_over_is_a_checkpoint(slot, autojump_clock):
    job = slot.enqueue(brief, brief)
    await job.wait()

    for wait in (job.wait, slot.wait_idle):
        with trio.testing.assert_checkpoints():
            await wait()


async def test_a_straggler_is_fenced_while_the_slot_goes_on_and_the_nursery_waits(
    log, autojump_clock
):
    written = []

    async def write_late(job):
        write = job.fence.guard(written.append)
        write("early")
        await shielded(job)
        write("late")

    async with trio.open_nursery() as nursery:
        slot = TaskSlot(nursery, grace=GRACE)
        await stop_soon(slot.enqueue(*log.job("a", write_late)))
        slot.enqueue(*log.job("b", brief))
        await slot.wait_idle()
        assert trio.current_time() == pytest.approx(GRACE + UNWIND + 2)

    assert log[1] == ("finish a", pytest.approx(GRACE + UNWIND))
    assert (written, trio.current_time()) == (["early"], 60)


async def test_stragglers_are_named_with_the_line_at_which_they_wait(slot, autojump_clock):
    async def parent(job):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(shielded, job, name="two")
            nursery.start_soon(shielded, job, name="one")
            nursery.start_soon(deaf, job, name="innocent")

    place = f"{__file__}:{inspect.getsourcelines(shielded)[1] + 2}"
    alone = slot.enqueue(shielded, obedient, name="alone")
    await stop_soon(alone)
    family = slot.enqueue(parent, obedient, name="parent")
    await stop_soon(family)

    assert alone.stragglers == [f"alone at {place}"]
    assert family.stragglers == [f"one at {place}", f"two at {place}"]


async def test_a_short_cleanup_after_the_deadline_is_not_fenced(slot, autojump_clock):
    written = []

    async def tidy(job):
        try:
            await trio.sleep_forever()
        finally:
            with trio.move_on_after(UNWIND / 2, shield=True):
                await trio.sleep_forever()
            job.fence.guard(written.append)("tidied")

    job = slot.enqueue(tidy, obedient)
    await stop_soon(job)

    assert (written, job.stragglers) == (["tidied"], [])


async def test_a_stall_of_the_event_loop_makes_no_straggler(slot, autojump_clock):
    job = slot.enqueue(nested, obedient)
    await trio.testing.wait_all_tasks_blocked()
    job.stop()
    autojump_clock.jump(GRACE * 2)
    await job.wait()

    assert job.stragglers == []


async def test_an_error_in_run_goes_to_finish_and_the_slot_goes_on(slot, log, autojump_clock):
    error, seen = KeyError(), []

    async def fail_in_a_task(job):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(failing(error), job)
            await trio.sleep_forever()

    async def finish(job):
        seen.append(job.error)
        await trio.lowlevel.checkpoint()

    slot.enqueue(fail_in_a_task, finish)
    await slot.enqueue(*log.job("b", brief)).wait()

    assert (seen, log) == ([error], [("run b", 2), ("finish b", 4)])


async def test_an_error_while_being_cancelled_goes_to_finish(slot, autojump_clock):
    error = KeyError()
    job = slot.enqueue(failing(error, deaf), obedient)
    await stop_soon(job)

    assert job.error is error


async def test_the_error_of_a_straggler_is_logged(log, caplog, autojump_clock):
    error = KeyError()
    await run_in_slot(log.job("a", failing(error, shielded)), stop_at=1)

    assert [record.exc_info[1] for record in caplog.records] == [error]


async def test_an_error_in_finish_fails_the_nursery_as_itself(autojump_clock):
    with pytest.raises(KeyError):
        await run_in_slot((brief, failing(KeyError())))


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("work", [obedient, shielded])
async def test_an_exit_from_run_reaches_the_program_after_finish(log, kind, work, autojump_clock):
    with pytest.raises(kind):
        await run_in_slot(log.job("a", failing(kind(), work), finishing=100), stop_at=1)

    assert [entry for entry, _ in log] == ["run a", "finish a"]


@pytest.mark.parametrize("work", [deaf, nested])
async def test_cancelling_the_nursery_ends_every_job_without_finish(log, work, autojump_clock):
    async with trio.open_nursery() as nursery:
        slot = TaskSlot(nursery)
        jobs = [slot.enqueue(*log.job(name, work)) for name in "ab"]
        await trio.sleep(1)
        nursery.cancel_scope.cancel()

    assert (log, slot.latest) == ([("run a", 0)], None)
    assert [(job.ended, job.error) for job in jobs] == [(True, None)] * 2


async def test_an_error_that_no_finish_will_see_fails_the_nursery(log, autojump_clock):
    with pytest.raises(KeyError), trio.move_on_after(1):
        await run_in_slot(log.job("a", failing(KeyError(), deaf)))


async def test_cancelling_the_nursery_of_a_straggler_logs_no_failure(log, caplog, autojump_clock):
    async def overstay(job):
        await shielded(job)
        await nested(job)

    with trio.move_on_after(30):
        await run_in_slot(log.job("a", overstay), stop_at=1)

    assert (trio.current_time(), caplog.records) == (60, [])


async def test_in_a_sheltered_nursery_every_job_gets_its_finish(log, autojump_clock):
    with trio.move_on_after(5):
        async with open_sheltered_nursery() as nursery:
            slot = TaskSlot(nursery, grace=GRACE)
            try:
                slot.enqueue(*log.job("a", deaf))
                await slot.enqueue(*log.job("b", deaf)).wait()
            finally:
                slot.stop()

    assert log == [("run a", 0), ("finish a", 6), ("finish b", 6)]


async def test_a_closed_nursery_takes_no_job():
    async with trio.open_nursery() as nursery:
        slot = TaskSlot(nursery)

    with pytest.raises(RuntimeError, match="closed"):
        slot.enqueue(brief, brief)
    assert slot.latest is None


def test_a_lifted_fence_lets_the_owner_through_and_closes_again_even_on_an_error():
    fence, written = Fence(), {"old": 0}
    write, remove = fence.guard(written.update), fence.guard(written.pop)
    fence.closed = True

    with fence.lifted():
        write(owner=1)
    with pytest.raises(KeyError), fence.lifted():
        remove("missing")
    remove("old")

    assert written == {"old": 0, "owner": 1}
