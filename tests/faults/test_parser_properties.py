"""Damaged input gets a parser's own error, and never harms a session."""

import json
from random import Random

import pytest
from helpers import add, open_in_memory
from parsers import PARSERS, mutated

from trio_agent import FileStore, ThreadUnreadable
from trio_agent.hooks import Hook
from trio_agent.models import ItemDone
from trio_agent.models.chat_events import ChatDecoder
from trio_agent.safety.policy import RulesError, load_rules
from trio_agent.testing import ScriptedModel, open_checked_session, sends

SLOW = {"commands": 60, "rules": 100, "skills": 100, "sse": 200, "threads": 300}


def damaged(name, count):
    random = Random(name)
    for _ in range(count):
        data = random.choice(PARSERS[name].samples)
        for _ in range(random.randint(1, 3)):
            data = mutated(data, random)
        yield data


@pytest.mark.filterwarnings("ignore:Possible (nested )?set:FutureWarning")
@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_keeps_its_properties_on_damaged_input(name):
    for data in (*PARSERS[name].samples, *damaged(name, SLOW.get(name, 1000))):
        try:
            PARSERS[name].check(data)
        except Exception as error:
            error.add_note(f"The input: {data!r}")
            raise


def test_chat_calls_with_one_index_and_no_id_are_told_apart_however_they_are_cut():
    random = Random(0)
    for _ in range(200):
        sent = [json.dumps({"a": "".join(random.choices('{}"\\ ', k=8))}) for _ in range(3)]
        events = []
        decoder = ChatDecoder(events.append)
        for rest in sent:
            while rest:
                size = random.randint(1, 4)
                call, rest = {"function": {"name": "f", "arguments": rest[:size]}}, rest[size:]
                decoder.feed(json.dumps({"choices": [{"delta": {"tool_calls": [call]}}]}).encode())
        decoder.feed(b"[DONE]")

        assert [each.item.arguments for each in events if isinstance(each, ItemDone)] == sent


async def test_the_promises_hold_for_damaged_responses(autojump_clock):
    for data in damaged("responses", 60):
        stream = b"".join(b"data: %b\n\n" % line for line in data.split(b"\n"))
        model = ScriptedModel(sends(stream), then="Done.")
        async with open_checked_session(model, tools=[add]) as session:
            await session.run("Go")
        assert model.refusals == []


@pytest.mark.parametrize(
    "record",
    [
        '{"type":"agent_message","id":"a","text":"Hi","phase":"other"}',
        '{"type":"tokens_used","usage":{"input_tokens":1e30}}',
        '{"type":"notice","kind":"a","text":' + "[" * 1030 + "]" * 1030 + "}",
        '{"type":"compacted","turn_id":"t","trigger":"auto","kept":[7],"added":[]}',
    ],
    ids=["phase", "number", "depth", "missing item"],
)
async def test_a_thread_with_a_wrong_value_is_unreadable_and_stays_free(record, tmp_path):
    store = FileStore(tmp_path)
    async with open_in_memory(ScriptedModel("Hi"), store=store) as session:
        await session.run("Go")
    with store.path(session.id).open("a") as file:
        print(record, file=file)

    for _ in range(2):
        with pytest.raises(ThreadUnreadable, match=r"Line \d+ of|keeps an item"):
            async with open_in_memory(ScriptedModel(), store=store, resume=session.id):
                pass


def test_a_number_too_long_for_python_is_an_error_of_its_rules_file(tmp_path):
    (tmp_path / "a.rules").write_text("9" * 5000)

    with pytest.raises(RulesError, match=r"a\.rules: A value is too large"):
        load_rules([tmp_path])


@pytest.mark.parametrize("matcher", ["mcp__[[:alpha:]]+", "(" * 2000 + ")" * 2000], ids=len)
def test_a_matcher_that_python_cannot_read_as_meant_is_refused(matcher):
    with pytest.raises(ValueError, match="The matcher"):
        Hook("PreToolUse", "true", matcher=matcher)
