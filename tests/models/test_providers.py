"""Changing provider between turns, and falling back to another model."""

import pytest
from helpers import of_type, open_in_memory, outline, until, user_texts

from trio_agent import (
    ConstraintViolation,
    MemoryStore,
    ModelFacts,
    Responses,
    RetryPolicy,
    Settings,
    ThreadSettings,
)
from trio_agent.models import Chat, Fallback, Providers
from trio_agent.testing import (
    ScriptedModel,
    calls,
    calls_raw,
    compacts,
    fails,
    says,
    serve,
    thinks,
    uses,
)

TO_A, TO_B = Settings(provider="a"), Settings(provider="b")


def scripted(name, *replies, retries=0, then=None):
    retry = RetryPolicy(retries=retries, first_delay=0)
    return ScriptedModel(*replies, name=name, retry=retry, then=then)


def sealed(request):
    return [item["encrypted_content"] for item in request["input"] if "encrypted_content" in item]


async def events_of(session, text="Go", **options):
    return [event async for event in await session.start_turn(text, **options)]


def warnings(events):
    return [event.message for event in of_type(events, "warning")]


async def test_each_provider_gets_the_thread_with_only_its_own_reasoning_even_after_a_resume():
    a = scripted("big", thinks("Hm", encrypted="A") + says("One."), then="Again.")
    b = scripted("small", thinks("Hm", encrypted="B") + says("Two."), then="Again.")
    store = MemoryStore()
    async with open_in_memory(Providers({"a": a, "b": b}), store=store) as session:
        await session.run("1")
        await session.run("2", settings=TO_B)
        await session.run("3", settings=TO_A)
    async with open_in_memory(Providers({"b": b, "a": a}), store=store, resume=session.id) as again:
        await again.run("4", settings=TO_B)

    assert [(each["model"], sealed(each)) for each in a.requests] == [("big", []), ("big", ["A"])]
    assert [(each["model"], sealed(each)) for each in b.requests] == [
        ("small", []),
        ("small", ["B"]),
    ]
    assert user_texts(b.requests[-1]) == ["1", "2", "3", "4"]


async def test_a_model_alone_resumes_a_thread_that_providers_wrote():
    model, store = scripted("m", thinks("Hm", encrypted="A") + says("1."), "2."), MemoryStore()
    async with open_in_memory(Fallback(Providers({"a;": model})), store=store) as session:
        await session.run("1")
    async with open_in_memory(model, store=store, resume=session.id) as session:
        await session.run("2")

    assert sealed(model.requests[1]) == ["A"]


async def test_plain_reasoning_and_freeform_calls_stay_with_those_who_take_them():
    gpt = scripted("gpt-5", calls_raw("nap", "zzz", freeform=True), "One.", "Three.")
    other = scripted("other", "Four.")
    async with serve(ScriptedModel(thinks("Hm") + says("Two."))) as server:
        model = Providers({"a": gpt, "chat": Chat("c", base_url=server.base_url), "b": other})
        async with open_in_memory(model) as session:
            for name in ("a", "chat", "a", "b"):
                assert (await session.run("Go", settings=Settings(provider=name))).text

    kinds = [{item["type"] for item in each.requests[-1]["input"]} for each in (gpt, other)]
    assert kinds[0] == {"message", "custom_tool_call", "custom_tool_call_output"}
    assert kinds[1] == {"message", "function_call", "function_call_output"}


@pytest.mark.parametrize("by_hand", [False, True])
async def test_a_sealed_summary_is_put_in_plain_text_by_its_author(by_hand):
    a, b = scripted("big", "One.", compacts("A"), "Plain."), scripted("small", "Two.")
    a.compaction = "remote_v2"
    async with open_in_memory(Providers({"b": b, "a": a})) as session:
        await session.run("First", settings=TO_A)
        await session.compact()
        if by_hand:
            with session.subscribe() as changes:
                await session.submit(ThreadSettings(settings=TO_B))
                await until(changes, "settings_changed")
            await session.compact()
        events = await events_of(session, "Second", settings=TO_B)
        assert outline(session.history) == ["user: First", "summary", "user: Second", "agent: Two."]

    assert (a.requests[-1]["model"], sealed(a.requests[-1]), warnings(events)) == ("big", ["A"], [])
    assert "Plain." in user_texts(b.requests[0])[1]


async def test_if_its_author_is_down_the_summary_is_missed_aloud_and_kept():
    a, b = scripted("big", "One.", compacts("A"), fails(500), "Back."), scripted("small", "Two.")
    a.compaction = "remote_v2"
    async with open_in_memory(Providers({"a": a, "b": b})) as session:
        await session.run("First")
        await session.compact()
        events = await events_of(session, "Second", settings=TO_B)
        await session.run("Third", settings=TO_A)

    cannot_compact, cannot_read = warnings(events)
    assert "a cannot compact" in cannot_compact
    assert "small cannot read the summary" in cannot_read
    assert (sealed(b.requests[0]), sealed(a.requests[-1])) == ([], ["A"])


async def test_the_last_provider_compacts_for_one_with_a_smaller_window():
    a = scripted("big", says("One.") + uses(input_tokens=900), "Summary.")
    b, facts = scripted("small", "Two."), {"tiny": ModelFacts(context_window=500)}
    async with open_in_memory(Providers({"a": a, "b": b}), model_facts=facts) as session:
        await session.run("First", settings=Settings(model="huge"))
        await session.run("Second", settings=Settings(provider="b", model="tiny"))

    assert [each["model"] for each in a.requests + b.requests] == ["huge", "huge", "tiny"]


async def test_a_resumed_thread_is_not_sent_ahead_to_the_default_provider():
    store, private = MemoryStore(), scripted("small", then="Fine.")
    async with serve(ScriptedModel()) as public:
        warming = Responses("big", websocket=True, base_url=public.base_url)
        async with open_in_memory(Providers({"b": private}), store=store) as first:
            await first.run("Secret", settings=Settings(provider="b", model="tiny"))
        model = Providers({"a": warming, "b": private})
        async with open_in_memory(model, store=store, resume=first.id) as again:
            await again.run("More")

    assert (public.frames, public.request_heads) == ([], [])
    assert [each["model"] for each in private.requests] == ["tiny", "tiny"]


async def test_a_provider_that_only_shares_the_models_name_is_not_asked_to_compact():
    a = scripted("m", then="Never.")
    b = scripted("m", "One.", says("Two.") + uses(input_tokens=1900), "Summary.", "Three.")
    model, facts = Providers({"a": a, "b": b}), {"m": ModelFacts(context_window=2000)}
    options = {"store": MemoryStore(), "settings": TO_B, "model_facts": facts}
    async with open_in_memory(model, **options) as first:
        await first.run("First " * 50)
        await first.run("Secret")
    async with open_in_memory(model, resume=first.id, **options) as again:
        assert (await again.run("More")).text == "Three."

    assert not a.requests


async def test_an_unknown_provider_is_named_and_a_missing_key_matters_only_when_used():
    model = Providers({"a": scripted("m", "Fine."), "b": Responses("gpt-5")})
    async with open_in_memory(model) as session:
        with pytest.raises(ConstraintViolation, match=r"no provider 'c'. Choose from \['a', 'b'\]"):
            await session.run("Hi", settings=Settings(provider="c"))
        assert "OPENAI_API_KEY" in (await session.run("Hi", settings=TO_B)).error.message
        assert (await session.run("Hi", settings=TO_A)).text == "Fine."


async def test_each_provider_keeps_its_retry_policy():
    a, b = scripted("a", retries=1, then=fails(500)), scripted("b", retries=3, then=fails(500))
    async with open_in_memory(Providers({"a": a, "b": b})) as session:
        await session.run("1")
        await session.run("2", settings=TO_B)

    assert (len(a.requests), len(b.requests)) == (2, 4)


async def test_a_fallback_finishes_the_turn_and_the_next_turn_tries_the_first_model():
    step = thinks("Hm", encrypted="A") + calls("add", a=1, b=1)
    first = scripted("big", step, fails(500), fails(500), "Back.", retries=1)
    second = scripted("small", *[fails(500)] * 2, calls("add", a=2, b=2), "Four.", retries=2)
    async with open_in_memory(Fallback(first, second)) as session:
        events = await events_of(session)
        assert (await session.run("More")).text == "Back."

    assert events[-1].last_message == "Four."
    assert [event.attempt for event in of_type(events, "stream_error")] == [1, 1, 2]
    [warning] = warnings(events)
    assert "Gave up after 2 attempts. small takes over" in warning
    assert (second.requests[-1]["model"], sealed(second.requests[-1])) == ("small", [])


async def test_the_last_fallback_fails_the_turn_and_a_refusal_needs_none():
    first, second = scripted("a", fails(400), fails(500)), scripted("b", fails(503))
    async with open_in_memory(Fallback(first, second)) as session:
        assert "HTTP 400" in (await session.run("1")).error.message
        assert "HTTP 503" in (await session.run("2")).error.message


async def test_http_is_tried_before_another_model_and_increments_pass_through():
    script = ScriptedModel(thinks("Hm") + calls("add", a=1, b=1), fails(500), fails(500))
    async with serve(script) as server:
        retry = RetryPolicy(retries=0)
        first = Responses("m", base_url=server.base_url, websocket=True, retry=retry)
        async with open_in_memory(
            Providers({"a": Fallback(first, scripted("b", "2."))})
        ) as session:
            events = await events_of(session)

    to_http, to_b = warnings(events)
    assert ("over HTTP" in to_http, "b takes over" in to_b) == (True, True)
    assert [item["type"] for item in server.frames[-1]["input"]] == ["function_call_output"]
