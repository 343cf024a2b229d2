"""Server settings, names, mentions and schemas."""

import json
import re

import attrs
import pytest
from jsonschema import Draft202012Validator
from mcp_rig import open_rig

from trio_agent.mcp import McpServer, limits
from trio_agent.mcp.errors import UnusableTool
from trio_agent.mcp.listing import ListingReader
from trio_agent.mcp.names import mentioned_servers
from trio_agent.mcp.schemas import repair

SECRET = "hunter2-hunter2"
URL = "https://127.0.0.1/mcp"
TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def taking(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "either a command or a url"),
        ({"command": "x", "url": URL}, "either a command or a url"),
        ({"command": "x", "name": "a__b"}, "another name"),
        ({"command": "x", "name": "a_"}, "another name"),
        ({"command": "x", "headers": {"a": SECRET}}, "go with a url"),
        ({"command": "x", "args": SECRET}, "lists, not strings"),
        ({"command": "x", "env": {"PORT": 1}}, "strings to strings"),
        ({"command": "x", "approval": "never"}, "use one of auto, prompt, approve"),
        ({"command": "x", "tool_timeout": 0}, "tool_timeout"),
        ({"url": URL, "env": {"A": SECRET}}, "go with a command"),
        ({"url": f"ftp://{SECRET}"}, "starts with http"),
        ({"url": f"http://[{SECRET}"}, "starts with http"),
        ({"url": URL, "headers": {"Authorization": f"{SECRET}\n"}}, "stray space or line end"),
    ],
)
def test_a_bad_setting_is_refused_without_its_secret(options, problem):
    with pytest.raises((TypeError, ValueError), match=problem) as raised:
        McpServer(**{"name": "a", **options})

    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "options",
    [
        {"command": "x", "env": {"A": SECRET}},
        {"command": "x", "env_vars": ["PASSED"]},
        {"command": "x", "args": [f"--api-key={SECRET}"]},
        {"command": "x", "args": ["--token", SECRET]},
        {"command": "x", "args": [f"postgres://me:{SECRET}@127.0.0.1/db"]},
        {"url": URL, "headers": {"Authorization": f"Bearer {SECRET}"}},
        {"url": f"{URL}?key={SECRET}"},
        {"url": f"https://me:{SECRET}@127.0.0.1"},
    ],
)
def test_a_secret_is_in_neither_the_repr_nor_a_message(options, monkeypatch):
    monkeypatch.setenv("PASSED", SECRET)
    server = McpServer("a", **options)

    assert SECRET not in repr(server)
    assert server.redact(f"Bad key {SECRET}!") == "Bad key [secret]!"
    assert {server} == {attrs.evolve(server)}


@pytest.mark.parametrize(
    ("text", "servers"),
    [
        ("Ask $docs, then (@My-DB).", {"docs", "my-db"}),
        ("Use mcp__my_db__run_query or mcp__docs.", {"my_db", "docs"}),
        ("Mail me@docs about the docs, for US$5.", set()),
    ],
)
def test_mentions(text, servers):
    assert mentioned_servers(text) == servers


async def test_odd_tools_are_advertised_validly_and_called_by_their_own_names(fake):
    union = {"anyOf": [TEXT, {"type": "array"}], "default": None, "description": "\ud800"}
    usable = [
        {"name": "files.read", "inputSchema": taking(path=union, size={"maximum": 10**30})},
        {"name": "files/read", "inputSchema": {}},
        {"name": "files_read"},
        *({"name": "x" * 99 + last} for last in "ab"),
    ]
    unusable = [
        {"name": "broken", "inputSchema": taking(a={"$ref": "#/$defs/gone"})},
        {"name": "files_read"},
        "nonsense",
    ]
    async with open_rig(fake.server({"tools": usable + unusable})) as rig:
        names = rig.names
        called = [(await rig.call(name)).text for name in names]  # the scripted model is strict
        rig.hub.refresh()
        await rig.hub.wait_for("$fake")
    async with open_rig(fake.server({"tools": usable[:1]})) as alone:
        [name] = alone.names

    assert sorted(called) == sorted(tool["name"] for tool in usable)
    assert called[names.index(name)] == "files.read"
    [sent] = (tool for tool in rig.model.requests[0]["tools"] if tool["name"] == name)
    assert sent["parameters"]["properties"]["path"] == {
        "anyOf": [TEXT, {"type": "array", "items": {}}],
        "default": None,
        "description": "\ufffd",
    }
    [warning] = rig.warnings
    assert re.search(r"left out \(3\): 'broken', because .*gone.*'files_read'.*None", warning)


def test_the_number_of_tools_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "TOOLS_PER_SERVER", 1)
    reader = ListingReader(McpServer("a", command="x"), lambda schema: None)

    assert reader.add({"name": "one"})
    assert not reader.add({"name": "two"})


@pytest.mark.parametrize(
    ("schema", "accepted", "refused"),
    [
        (taking(a={"type": ["string", "array"]}), [{"a": "x"}, {"a": [1]}], [{"a": 1}]),
        (taking(a={"type": "int", "required": True}, b=True), [{"a": 1}], [{"a": "1"}]),
        (taking(a={"minimum": 1, "exclusiveMinimum": False, "title": 7}), [{"a": 1}], [{"a": 0}]),
        (taking(a={"type": "array", "items": [TEXT]}), [{"a": ["x", 1]}], [{"a": [1]}]),
        ({"properties": [], "required": None, "additionalProperties": False}, [{}], [{"a": 1}]),
        (taking(type=TEXT, items={"const": None}), [{"type": "x"}], [{"items": 1}]),
        (
            {"$ref": "#/$defs/node", "$defs": {"node": taking(a=TEXT, b={"$ref": "#/$defs/node"})}},
            [{"b": {"a": "x"}}],
            [{"a": 1}, {"b": {"a": 1}}],
        ),
        (
            {"allOf": [taking(a=TEXT) | {"required": ["a"]}, taking(b=NUMBER), {"$ref": "#"}]},
            [{"a": "x", "b": 1}],
            [{"b": 1}, {"a": "x", "b": "x"}],
        ),
        (
            {
                "oneOf": [
                    taking(id=TEXT, a=TEXT) | {"required": ["id", "a"]},
                    taking(id=NUMBER) | {"required": ["id"]},
                ]
            },
            [{"id": "x", "a": "x"}, {"id": 1}],
            [{"a": "x"}, {"id": None}],
        ),
    ],
)
def test_a_repaired_schema_is_valid_and_keeps_its_meaning(schema, accepted, refused):
    before = json.dumps(schema)
    repaired = repair(schema)
    Draft202012Validator.check_schema(repaired)
    is_valid = Draft202012Validator(repaired).is_valid

    assert repaired["type"] == "object"
    assert not {"$ref", "allOf", "anyOf", "oneOf"} & repaired.keys()
    assert all(map(is_valid, accepted))
    assert not any(map(is_valid, refused))
    assert json.dumps(schema) == before


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (TEXT, "not an object"),
        ({"anyOf": [TEXT, NUMBER]}, "not an object"),
        (taking(a="string"), "a str where a schema belongs"),
        (taking(a={"type": "quaternion"}), "unknown type"),
        (taking(a={"anyOf": []}), "malformed anyOf"),
        (taking(a={"$ref": "other.json"}), "not in it"),
        (taking(a={"enum": ["x" * 100_000]}), "characters"),
        (json.loads('{"items": ' * 70 + "{}" + "}" * 70), "levels deep"),
        (json.loads('{"anyOf": [' * 30 + "{}" + "]}" * 30), "characters"),
        ({"allOf": [{}] * 200}, "over 200 parts"),
        ({"enum": [0] * 100_000}, "over 100,000 values"),
    ],
)
def test_a_schema_beyond_repair_says_why(schema, reason):
    with pytest.raises(UnusableTool, match=reason):
        repair(schema)
