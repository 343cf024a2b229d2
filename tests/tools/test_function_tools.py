"""Python functions as tools."""

import dataclasses
import datetime
import enum
import functools
import itertools
import json
import sys
import threading
from typing import Annotated, Literal, NotRequired, ReadOnly, TypedDict

import attrs
import jsonschema
import pytest
import trio
from helpers import add, of_type, open_in_memory, outputs

from trio_agent import Limits, ToolContext, ToolError, ToolResult, ToolSpec, tool
from trio_agent.testing import ScriptedModel, calls, calls_raw


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


@attrs.frozen
class Person:
    age: int = attrs.field(validator=attrs.validators.ge(0))


class Query(TypedDict):
    text: str
    page: NotRequired[int]


class Frozen(TypedDict):
    text: ReadOnly[str]
    page: "ReadOnly[NotRequired[int]]"  # noqa: UP037 - hidden from `__required_keys__`


type Swapped[A, B = int] = tuple[B, A]
type Same[T] = T
type Endless[T] = list[Endless[list[T]]]


async def output_of(a_tool, arguments="{}", **options):
    model = ScriptedModel(calls_raw(a_tool.spec.name, arguments), "Done.")
    async with open_in_memory(model, tools=[a_tool], **options) as session:
        assert (await session.run("Go")).text == "Done."
    [output] = outputs(session)
    return output


def taking(kind):
    received = []

    def take(value: kind) -> None:
        received.append(value)

    return tool(take), received


def test_the_spec_comes_from_the_signature_and_the_docstring():
    @tool
    def weather(context: ToolContext, city: Annotated[str, "Its name."], days: int = 1) -> str:
        """Get the forecast."""
        return f"{city} {days}"

    assert (weather.spec.name, weather.spec.description) == ("weather", "Get the forecast.")
    assert weather.spec.parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Its name."},
            "days": {"type": "integer"},
        },
        "required": ["city"],
        "additionalProperties": False,
    }
    assert weather(None, "Oslo") == "Oslo 1"


@pytest.mark.parametrize(
    ("kind", "sent", "expected"),
    [
        (int, 2**70, 2**70),
        (float, 2, 2.0),
        (float | int, 2, 2),
        (str | None, None, None),
        (Literal["a", 1], 1, 1),
        (Colour, "red", Colour.RED),
        (list[Point], [{"x": 1}], [Point(1)]),
        (tuple[int, str], [1, "a"], (1, "a")),
        (set[str], ["a"], {"a"}),
        (dict[str, bool], {"a": True}, {"a": True}),
        (Person, {"age": 3}, Person(3)),
        (Query, {"text": "a"}, {"text": "a"}),
        (Frozen, {"text": "a"}, {"text": "a"}),
        (Swapped[Colour, str], ["a", "red"], ("a", Colour.RED)),
        (Swapped[Swapped[str]], [1, [2, "a"]], (1, (2, "a"))),
        (Same[Point], {"x": 1}, Point(1)),
        (datetime.date, "2030-02-01", datetime.date(2030, 2, 1)),
    ],
)
async def test_an_argument_that_fits_the_schema_arrives_as_its_type(kind, sent, expected):
    take, received = taking(kind)
    jsonschema.validate({"value": sent}, take.spec.parameters)
    await output_of(take, json.dumps({"value": sent}))

    assert (received, type(received[0])) == ([expected], type(expected))


@pytest.mark.parametrize(
    ("kind", "sent", "cause"),
    [
        (int, '"1"', 'value must be an integer, not "1"'),
        (int, "1.9", "must be an integer"),
        (int, "true", "must be an integer"),
        (float, "NaN", "not JSON"),
        (float, "1e999", "a float can hold"),
        (bool, '"false"', "true or false"),
        (str, "null", "must be a string"),
        (Literal[1], "true", "one of [1]"),
        (list[str], '"ab"', "must be an array"),
        (list[Point], '[{"y": 1}]', "value[0].x is missing"),
        (Point, '{"x": 1, "z": 1}', "value.z is not known"),
        (Person, '{"age": -1}', "must be >= 0"),
        (datetime.date, '"tomorrow"', "must be a date"),
        (list, "[" * 100_000, "not JSON"),
        (list, "[" * 5000 + "]" * 5000, "nested over 1,024 levels"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_wrong_argument_is_never_coerced_and_the_model_is_told(kind, sent, cause):
    take, received = taking(kind)
    output = await output_of(take, f'{{"value": {sent}}}')

    assert (received, output.status) == ([], "failed")
    assert cause in output.text


@pytest.mark.parametrize("arguments", ['{"a": 1', "[1, 2]", "", '{"a": 1}'])
async def test_unusable_arguments_fail_the_call_and_not_the_turn(arguments):
    assert (await output_of(add, arguments)).status == "failed"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("plain", "plain"),
        (None, ""),
        ({"é": [1, Colour.RED]}, '{"é": [1, "red"]}'),
        ([Point(1), Person(2)], '[{"x": 1, "y": 0}, {"age": 2}]'),
        (map(str, [1]), '["1"]'),
        ({"a": range(2), "b": {"k": 1}.values()}, '{"a": [0, 1], "b": [1]}'),
        ({(1, 2): 3}, "{(1, 2): 3}"),
        (ToolResult("as it is"), "as it is"),
    ],
)
async def test_a_result_reaches_the_model_as_text(value, text):
    output = await output_of(tool(lambda: value, name="give"))

    assert (output.text, output.status) == (text, "completed")


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ToolError("No such city."), "No such city."),
        (KeyError("k"), "The tool failed with KeyError: 'k'"),
        (
            ExceptionGroup("", [OSError("a"), TypeError()]),
            "The tool failed with OSError: a; TypeError",
        ),
        (BaseExceptionGroup("", [SystemExit(2)]), "The tool failed with SystemExit: 2"),
        (BaseException("odd"), "The tool failed with BaseException: odd"),
        (SystemExit(2), "The tool failed with SystemExit: 2"),
    ],
)
async def test_what_a_tool_raises_goes_back_to_the_model(error, text):
    @tool
    def breaks() -> None:
        raise error

    output = await output_of(breaks)

    assert (output.text, output.status) == (text, "failed")


async def test_sync_tools_run_side_by_side_in_threads_and_report_progress():
    both = threading.Barrier(2)

    @tool
    def meet(context: ToolContext) -> str:
        context.progress("waiting")
        both.wait(20)
        return "met"

    model = ScriptedModel(calls("meet") + calls("meet"), "Done.")
    async with open_in_memory(model, tools=[meet]) as session:
        events = [event async for event in await session.start_turn("Go")]

    assert [output.text for output in outputs(session)] == ["met", "met"]
    progress = {(event.item_id, event.message) for event in of_type(events, "tool_progress")}
    assert progress == {(output.call_id, "waiting") for output in outputs(session)}


async def test_the_model_sees_the_head_and_the_tail_of_a_long_result():
    long = tool(lambda: "start" + "x" * 1000 + "end", name="long")
    model = ScriptedModel(calls("long"), "Done.")
    async with open_in_memory(model, tools=[long], limits=Limits(tool_output_chars=10)) as session:
        await session.run("Go")

    assert model.requests[1]["input"][-1]["output"] == "start\n[… 998 characters left out …]\nxxend"
    assert len(outputs(session)[0].text) == 1008


async def test_an_endless_or_huge_result_is_bounded():
    endless = await output_of(tool(lambda: itertools.count(), name="endless"))
    huge = await output_of(tool(lambda: [{"row": "x" * 100}] * 10**6, name="huge"))

    assert (endless.status, endless.text) == ("failed", "The tool gave more than 100,000 items.")
    assert huge.text.endswith("the rest of the result is left out …]")


async def test_the_model_cannot_override_what_the_program_has_bound():
    def balance(user: str) -> str:
        return user

    mine = tool(functools.partial(balance, user="me"))

    assert (await output_of(mine)).text == "me"
    assert (await output_of(mine, '{"user": "you"}')).status == "failed"


async def test_any_object_with_the_protocol_is_a_tool():
    class Shout:
        spec = ToolSpec(name="shout", description="", parameters={"type": "object"})
        graceful, parallel = False, True

        async def call(self, arguments, context):
            await trio.lowlevel.checkpoint()
            return arguments.upper()

    assert (await output_of(Shout(), '{"a": "b"}')).text == '{"A": "B"}'


def untyped(x): ...
def starred(*values: int): ...
def unfit(out: type(sys.stdout)): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (untyped, "no type annotation"),
        (starred, "by name"),
        (unfit, "no JSON form"),
        (generator, "generator"),
        (lambda: None, "cannot name a tool"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_the_reason(function, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        tool(function)


@pytest.mark.parametrize(
    ("tools", "cause"), [([untyped], "@tool"), ([add, tool(lambda: 0, name="add")], "Two tools")]
)
async def test_a_session_refuses_a_wrong_list_of_tools(tools, cause, home):
    with pytest.raises((TypeError, ValueError), match=cause):
        async with open_in_memory(ScriptedModel(), tools=tools, store=None):
            pass

    assert list(home.iterdir()) == []


async def test_a_tool_can_say_for_each_call_whether_it_runs_alone(autojump_clock):
    @tool(parallel=lambda arguments: arguments["query"] != "write")
    async def database(query: str = "") -> None:
        await trio.sleep(1)

    reads = calls("database", query="*** Begin Patch") + calls("database", query="read")
    alone = calls("database", query="write") + calls("database")  # for which the function raises
    model = ScriptedModel(reads + alone + reads, "Done.")
    async with open_in_memory(model, tools=[database]) as session:
        assert (await session.run("Go")).ending.duration == 1 + 2 + 1


def test_an_alias_that_contains_itself_with_new_arguments_is_refused():
    with pytest.raises(TypeError, match="contains itself"):
        taking(Endless[int])
