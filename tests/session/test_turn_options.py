"""Structured answers, images, citations, and a turn's own limits."""

import dataclasses

import attrs
import pytest
import trio
from helpers import of_type, open_in_memory, outline, until

from trio_agent import BadRequest, Image, InvalidInput, InvalidOutput, LimitReached, ModelFacts
from trio_agent.testing import ScriptedModel, calls, open_checked_session, pauses, says

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
ADD = calls("add", a=1, b=1)


@dataclasses.dataclass
class City:
    name: str
    people: int


@attrs.frozen
class Trip:
    stops: list[City]
    note: str = ""


@pytest.mark.parametrize(
    ("kind", "answer", "value", "strict"),
    [
        (City, '{"name": "Oslo", "people": 7}', City("Oslo", 7), True),
        (Trip, '{"stops": [{"name": "Oslo", "people": 7}]}', Trip([City("Oslo", 7)]), False),
    ],
)
async def test_an_output_type_comes_back_as_an_instance(kind, answer, value, strict):
    model = ScriptedModel(answer)
    async with open_in_memory(model) as session:
        assert (await session.run("Go", output_type=kind)).output == value

    assert model.requests[0]["text"]["format"]["strict"] == strict


@pytest.mark.parametrize(
    "form",
    [{"output_type": City}, {"output_schema": {"properties": {"people": {"type": "integer"}}}}],
)
async def test_an_answer_that_ignores_the_form_is_an_error(form):
    async with open_in_memory(ScriptedModel('{"name": "Oslo", "people": "7"}')) as session:
        result = await session.run("Go", **form)

    with pytest.raises(InvalidOutput, match="people"):
        _ = result.output


@pytest.mark.parametrize("form", [{"output_type": int}, {"output_type": City, "output_schema": {}}])
async def test_a_form_that_cannot_be_used_is_refused(form):
    async with open_in_memory(ScriptedModel()) as session:
        with pytest.raises(InvalidInput):
            await session.run("Go", **form)


async def test_images_come_by_path_url_or_bytes(tmp_path):
    (tmp_path / "é.png").write_bytes(PNG)
    model, url = ScriptedModel("Cats."), Image.from_bytes(PNG).url
    async with open_in_memory(model) as session:
        await session.run(
            "Look", images=[tmp_path / "é.png", "https://example.com/a.png", PNG, url]
        )

    parts = model.requests[0]["input"][0]["content"][1:]
    assert [part["image_url"] for part in parts] == [url, "https://example.com/a.png", url, url]
    assert {part["detail"] for part in parts} == {"auto"}


@pytest.mark.parametrize(("image", "cause"), [(b"<html>", "not a PNG"), ("gone.png", "gone.png")])
async def test_an_invalid_image_fails_its_turn_alone(image, cause):
    async with open_checked_session(ScriptedModel()) as session:
        error = (await session.run("Look", images=[image])).error

        assert (isinstance(error, BadRequest), cause in error.message) == (True, True)
        assert outline(session.history) == ["user: Look"]


async def test_a_request_is_reduced_to_what_the_model_takes():
    model, facts = ScriptedModel("Hm."), ModelFacts(images=False, parallel_tool_calls=False)
    async with open_in_memory(model, model_facts={"script": facts}) as session:
        await session.run("Look", images=[PNG])

    [request] = model.requests
    assert ("input_image" in str(request), request["parallel_tool_calls"]) == (False, False)
    assert session.history[0].images


async def test_citations_are_reported_hidden_from_the_user_and_kept_for_the_model():
    block = (
        "citation><citation_entries>\na.md:1-2|note=[why]\n</citation_entries></oai-mem-citation>"
    )
    async with open_checked_session(ScriptedModel(says("Yes.<oai-mem-", block, " 1 <"))) as session:
        events = [event async for event in await session.start_turn("Go")]

        assert "a.md" in session.history[-1].text

    shown = "".join(event.text for event in of_type(events, "text_delta"))
    assert shown == of_type(events, "item_completed")[-1].item.text == events[-1].last_message
    assert (shown, events[-1].citations[0].entries[0].path) == ("Yes. 1 <", "a.md")


@pytest.mark.parametrize("limit", [{"max_steps": 2}, {"max_tokens": 30}])
async def test_a_turn_can_have_limits_of_its_own(limit):
    model = ScriptedModel(ADD, ADD, ADD, ADD, ADD, "Done.")
    async with open_in_memory(model) as session:
        assert isinstance((await session.run("Go", **limit)).error, LimitReached)
        assert len(model.requests) == 2
        assert (await session.run("Go on")).text == "Done."


@pytest.mark.parametrize(
    ("reply", "status", "end"),
    [
        (calls("nap", seconds=5), "interrupted", "output: slept 5"),
        (says("A", "B", every=1), "completed", "agent: AB"),
    ],
)
async def test_a_gentle_stop_lets_the_step_finish(reply, status, end, autojump_clock):
    async with open_in_memory(ScriptedModel(reply)) as session:
        turn = await session.start_turn("Go")
        await until(turn, "item_started", 2)
        await trio.sleep(0.5)
        turn.stop_after_step()

        assert ((await turn.result()).status, end in outline(session.history)) == (status, True)


async def test_an_ending_tells_how_long_the_model_took_to_begin(autojump_clock):
    async with open_in_memory(ScriptedModel(pauses(2) + says("a", pauses(3), "b"))) as session:
        ending = (await session.run("Go")).ending

    assert (ending.first_output, ending.duration) == (2, 5)
