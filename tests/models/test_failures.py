"""What a turn does when a request fails."""

import pytest
import trio
from helpers import of_type, open_in_memory, outline, user_texts

from trio_agent import (
    AuthenticationFailed,
    BadRequest,
    ContextWindowExceeded,
    RateLimited,
    ResponseIncomplete,
    RetryPolicy,
    StreamFailed,
    UsageLimitReached,
    tool,
)
from trio_agent.testing import (
    ScriptedModel,
    calls_raw,
    drops,
    fails,
    has_headers,
    says,
    sends,
    thinks,
)


def stream_fails(code):
    error = {"code": code, "message": "No"}
    return sends({"type": "response.failed", "response": {"error": error}})


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (fails(401), AuthenticationFailed),
        (fails(429, code="insufficient_quota"), UsageLimitReached),
        (fails(429, code="usage_limit_reached"), UsageLimitReached),
        (fails(400, code="context_length_exceeded"), ContextWindowExceeded),
        (fails(400, "This model's maximum context length is 8192"), ContextWindowExceeded),
        (stream_fails("context_length_exceeded"), ContextWindowExceeded),
        (sends({"type": "response.incomplete", "response": {}}), ResponseIncomplete),
        (
            sends({"type": "response.completed", "response": {"status": "incomplete"}}),
            ResponseIncomplete,
        ),
        (fails(400), BadRequest),
        (stream_fails("image_too_large"), BadRequest),
        (stream_fails("data_residency_mismatch"), BadRequest),
        (fails(404), BadRequest),
    ],
)
async def test_a_final_failure_has_its_own_error_and_is_not_retried(reply, kind):
    model = ScriptedModel(reply, "Fine.")
    async with open_in_memory(model) as session:
        turn = await session.start_turn("Go")
        *_, error, ending = [event async for event in turn]
        result = await turn.result()

        assert (error.type, ending.type, result.status) == ("error", "turn_complete", "failed")
        assert error.error == ending.error == result.error
        assert type(result.error) is kind
        with pytest.raises(kind):
            _ = result.text
        with pytest.raises(kind):
            _ = result.output
        assert (await session.run("Again")).text == "Fine."


@pytest.mark.parametrize(
    "reply",
    [
        fails(500),
        fails(503),
        fails(429),
        drops(),
        stream_fails("server_error"),
        sends({"type": "response.completed", "response": {"status": "cancelled"}}),
        sends(b"data: {\n\n"),
    ],
)
async def test_a_passing_failure_is_reported_and_retried(reply, autojump_clock):
    async with open_in_memory(ScriptedModel(reply, "Fine.")) as session:
        events = [event async for event in await session.start_turn("Go")]

    assert [event.attempt for event in of_type(events, "stream_error")] == [1]
    assert (events[-1].last_message, events[-1].error) == ("Fine.", None)


async def test_the_backoff_doubles_until_the_retries_are_used_up(autojump_clock):
    model = ScriptedModel(then=fails(502), retry=RetryPolicy(retries=3, jitter=0))
    async with open_in_memory(model) as session:
        events = [event async for event in await session.start_turn("Go")]

    assert [event.delay for event in of_type(events, "stream_error")] == [0.2, 0.4, 0.8]
    assert events[-1].duration == pytest.approx(1.4)
    assert isinstance(events[-1].error, StreamFailed)
    assert "HTTP 502" in events[-1].error.message
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    ("reply", "wait"),
    [
        (fails(429) + has_headers({"Retry-After": "7"}), 7),
        (fails(503) + has_headers({"Retry-After-Ms": "1500"}), 1.5),
        (fails(429) + has_headers({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}), 0),
        (fails(429) + has_headers({"Retry-After": "soon"}), 0.2),
        (fails(429, "Please try again in 1m2.5s."), 62.5),
        (sends({"type": "error", "status": 429, "error": {"headers": {"Retry-After": "3"}}}), 3),
    ],
)
async def test_the_wait_that_a_server_asks_for_is_kept(reply, wait, autojump_clock):
    async with open_in_memory(ScriptedModel(reply, "Fine.")) as session:
        assert (await session.run("Go")).ending.duration == pytest.approx(wait)


async def test_a_wait_of_hours_ends_the_turn_at_once(autojump_clock):
    model = ScriptedModel(fails(429) + has_headers({"Retry-After": "7200"}))
    async with open_in_memory(model) as session:
        result = await session.run("Go")

    assert isinstance(result.error, RateLimited)
    assert (result.error.retry_after, result.ending.duration) == (7200, 0)


async def test_a_retry_keeps_the_cut_text_and_asks_for_the_whole_message(autojump_clock):
    model = ScriptedModel(says("Half", drops()), "Whole.")
    async with open_in_memory(model) as session:
        assert (await session.run("Go")).text == "Whole."

    assert outline(session.history) == ["user: Go", "partial: Half", "stream_cut", "agent: Whole."]
    assert "from its start" in user_texts(model.requests[1])[-1]


@pytest.mark.parametrize("replays_regardless", [False, True])
async def test_a_retry_never_repeats_a_tool_call(replays_regardless, autojump_clock):
    lines = []

    @tool
    async def append() -> str:
        await trio.sleep(5)
        lines.append("line")
        return "appended"

    call = calls_raw("append", "{}", call_id="the_call")

    def retried(request):
        has_output = request["input"][-1].get("output") == "appended"
        return "Done." if has_output and not replays_regardless else call

    async with open_in_memory(ScriptedModel(call + drops(), retried, "Done."), tools=[append]) as s:
        assert (await s.run("Go")).text == "Done."

    assert lines == ["line"]
    assert outline(s.history) == ["user: Go", "call: append", "output: appended", "agent: Done."]


async def test_reasoning_that_the_server_can_no_longer_read_is_dropped_with_a_warning():
    def refuse_reasoning(request):
        if any(item["type"] == "reasoning" for item in request["input"]):
            return fails(400, code="invalid_encrypted_content")
        return "Fine."

    model = ScriptedModel(thinks("Hm.") + says("Hi."), then=refuse_reasoning)
    async with open_in_memory(model) as session:
        await session.run("One")
        second, third = await session.run("Two"), await session.run("Three")

    assert (second.text, len(second.warnings)) == ("Fine.", 1)
    assert (third.text, third.warnings) == ("Fine.", ())
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    ("replies", "answer"),
    [
        ([says("Send 10", drops()), thinks("Hm.")], ""),
        ([says("Yes.", phase="final_answer") + says("Bye.", phase="commentary")], "Yes."),
    ],
)
async def test_neither_cut_text_nor_a_late_remark_passes_for_the_answer(
    replies, answer, autojump_clock
):
    async with open_in_memory(ScriptedModel(*replies)) as session:
        assert (await session.run("Go")).text == answer
