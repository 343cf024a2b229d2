import inspect
import subprocess
import sys
import threading
import time

import pytest
import trio

from nurseries.watchdog import Watchdog, watch_event_loop


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}"


async def test_a_stall_is_reported_with_its_line_while_it_lasts():
    reported = threading.Event()
    with watch_event_loop(0.05, lambda stall: reported.set()) as watchdog:
        await trio.lowlevel.checkpoint()
        place = next_line()
        assert reported.wait(10)

    stall = watchdog.stalls[-1]
    assert stall.place == place
    assert stall.seconds >= 0.05
    assert "reported.wait(10)" in stall.stack
    assert "unrolled_run" not in stall.stack


async def test_a_stall_in_the_standard_library_is_blamed_on_its_caller_and_logged_once(caplog):
    with watch_event_loop(0.1):
        await trio.lowlevel.checkpoint()
        place = next_line()
        subprocess.run(["sleep", "0.35"], check=True)  # noqa: ASYNC221

    [message] = caplog.messages
    assert f"or more at {place}\n" in message


async def test_waiting_and_short_steps_are_not_stalls():
    with watch_event_loop(0.2) as watchdog:
        await trio.sleep(0.25)
        for _ in range(25):
            time.sleep(0.01)  # noqa: ASYNC251
            await trio.lowlevel.checkpoint()

    assert not watchdog.stalls


async def test_a_stall_that_keeps_the_gil_is_still_reported():
    async def hog():
        until = time.monotonic() + 0.1
        while time.monotonic() < until:
            pass
        await trio.lowlevel.checkpoint()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(5)
    try:
        with watch_event_loop(0.05) as watchdog:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(hog, name="hog")
                await trio.lowlevel.checkpoint()
    finally:
        sys.setswitchinterval(interval)

    assert "hog" in [stall.task for stall in watchdog.stalls]


def test_one_watchdog_serves_many_runs_and_survives_a_failing_callback(caplog):
    reported = threading.Semaphore(0)

    def on_stall(stall):
        reported.release()
        raise ValueError("no pager")

    async def block():
        await trio.lowlevel.checkpoint()
        assert reported.acquire(timeout=10)

    with Watchdog(0.05, on_stall) as watchdog:
        for _ in range(2):
            trio.run(block, instruments=[watchdog])
            assert watchdog.blocked_for == 0

    assert "no pager" in caplog.text
    assert "watchdog" not in [thread.name for thread in threading.enumerate()]


def test_the_limit_must_be_positive():
    with pytest.raises(ValueError, match="positive"):
        Watchdog(0)
