"""What a long thread costs a step, and how its size is judged."""

import pytest
from helpers import of_type, open_in_memory, open_over_http

from trio_agent import ModelFacts
from trio_agent.models.snapshot import Snapshot
from trio_agent.testing import ScriptedModel, calls, has_headers, says, thinks, uses

ADD = calls("add", a=1, b=2)
INCLUDED = has_headers({"x-reasoning-included": "true"})
PONDERED = thinks("Hm", encrypted="x" * 2000) + says("One.")


async def compactions_in_each_turn(model, turns):
    counts = []
    async with open_in_memory(model, model_facts={"": ModelFacts(compact_at=900)}) as session:
        for _ in range(turns):
            events = [event async for event in await session.start_turn("Go")]
            counts.append(len(of_type(events, "compacted")))
    return counts


async def test_a_step_over_a_websocket_reads_no_old_item(monkeypatch):
    def spy(self, place):
        read.extend(items := get(self, place))
        return items

    read, get = [], Snapshot.__getitem__
    monkeypatch.setattr(Snapshot, "__getitem__", spy)
    async with open_over_http(*[ADD] * 30, "Done.", websocket=True) as (session, _):
        await session.run("Go")

    assert read == list(session.history[:-1])


@pytest.mark.parametrize(("header", "counts"), [(has_headers({}), [0, 1]), (INCLUDED, [0, 0])])
async def test_earlier_reasoning_is_added_to_a_count_that_lacks_it(header, counts):
    model = ScriptedModel(PONDERED, ADD + uses(input_tokens=500) + header, then="Text.")
    assert await compactions_in_each_turn(model, 2) == counts


async def test_the_header_holds_for_one_turn():
    model = ScriptedModel(PONDERED, says("Two.") + uses(input_tokens=500) + INCLUDED, then="Text.")
    assert await compactions_in_each_turn(model, 3) == [0, 0, 1]
