"""Faults at each step of a call, and of a hub's life."""

import importlib
import os
import signal
import tempfile
from contextlib import ExitStack, suppress

import pytest
import trio
from helpers import is_running, open_in_memory, outputs
from mcp_rig import Fake, calling, open_hub

from nurseries.processes._helper.kernel import open_pidfd, signal_pidfd
from trio_agent.mcp import limits
from trio_agent.protocol.requests import Elicited
from trio_agent.testing import ScriptedModel, disturb_turn


@pytest.fixture(autouse=True)
def quick_runs(monkeypatch):
    importlib.import_module("trio_agent.mcp.sdk.peer")  # else its thread would count as a leak
    monkeypatch.setattr(limits, "CLOSE_SECONDS", 0.004)


async def echoes(hub, count):
    """How that many further calls end."""
    model = ScriptedModel(*(calling("echo") for _ in range(count)), "Done.")
    async with open_in_memory(model, tools=hub.tools) as session:
        await session.run("Go")
    return [output.status for output in outputs(session)]


@pytest.mark.chaos_sweep(clock="real")
async def test_an_interrupt_at_any_step_of_a_call(chaos, tmp_path):
    with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
        fake = Fake(folder)
        async with open_hub(fake.server(required=True)) as (hub, warnings):
            await hub.wait_for("")
            await disturb_turn(chaos, calling("echo"), faults=["interrupt"], tools=hub.tools)

            assert await echoes(hub, 1) == ["completed"]
        assert (len(fake.pids), warnings) == (1, [])


@pytest.mark.chaos_sweep(clock="real")
async def test_a_cancellation_at_any_step_of_opening_and_closing(chaos, tmp_path):
    with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
        fake, warnings = Fake(folder), []
        with trio.CancelScope() as scope, chaos.fault("cancel", scope.cancel):
            async with open_hub(fake.server(required=True)) as (hub, warnings):
                await hub.wait_for("")

        assert not any(map(is_running, fake.pids))
        assert warnings == []


@pytest.mark.chaos_fuzz(clock="real", runs=8, faults=3)
async def test_crashes_refreshes_and_interrupts_around_a_question(chaos, tmp_path):
    async def answerer(request):
        await trio.lowlevel.checkpoint()
        return Elicited("accept", {"name": "Ada"})

    def crash():
        with suppress(ProcessLookupError):
            signal_pidfd(first_process, signal.SIGKILL)

    with tempfile.TemporaryDirectory(dir=tmp_path) as folder, ExitStack() as cleanup:
        fake = Fake(folder)
        async with open_hub(fake.server(required=True)) as (hub, _):
            await hub.wait_for("")
            cleanup.callback(os.close, first_process := open_pidfd(fake.pids[0]))
            killed = chaos.fault("crash", crash)
            chaos.fault("refresh", hub.refresh)
            faults = ["interrupt", "shutdown", "outer cancellation"]
            await disturb_turn(
                chaos, calling("ask"), faults=faults, tools=hub.tools, answerer=answerer
            )

            first, second = await echoes(hub, 2)
            assert second == "completed"
            assert first == "completed" or killed.fired  # the crash may not have been seen yet
