"""`trio-agent demo` and `trio-agent quickstart`."""

import re
from pathlib import Path

import pytest
from commands import trio_agent

from trio_agent.testing import calls, says, stalls


async def test_the_demo_interrupts_four_kinds_of_work_and_leaves_nothing(home):
    done = await trio_agent("demo")

    assert done.status == 0
    assert len(re.findall(r"Stopped in: +[\d.]+ ms", done.out)) == 4
    assert re.search(r"Still alive: \d of 3 processes", done.out)
    assert done.out.endswith("Still here.\n")
    assert list(home.iterdir()) == []


def check_quickstart(done):
    assert done.status == 0, done.err
    assert "-> 7006652\n" in done.out
    assert "[interrupted]\nStopped and stored in" in done.out
    assert "24642" in done.out.splitlines()[-1].replace(",", "")


async def test_quickstart_uses_the_server_that_is_set(server, home):
    story = says(*["word "] * 30, stalls())
    server.model.replies += [calls("multiply", a=1234, b=5678), "7006652.", story, "24642."]

    check_quickstart(await trio_agent("quickstart"))
    assert not (home / "local").exists()


@pytest.mark.real_model
async def test_quickstart_runs_a_turn_and_an_interrupt_on_the_real_local_model(home):
    cache = Path.home() / ".trio-agent" / "local"
    cache.mkdir(parents=True, exist_ok=True)
    (home / "local").symlink_to(cache)

    check_quickstart(await trio_agent("quickstart"))
