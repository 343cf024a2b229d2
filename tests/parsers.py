"""Each parser of outside input, with samples and what must hold for any bytes.

`tests/faults/test_parser_properties.py` and `tests/fuzz.py` share these. Nothing here runs a
command or changes a file outside a temporary folder.
"""

import json
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import attrs
import orjson

from trio_agent import ModelError, ThreadUnreadable
from trio_agent.context.errors import UnusableFile
from trio_agent.context.skill_files import parse_policy, parse_skill
from trio_agent.history.replay import Replay
from trio_agent.hooks import HooksError, hooks_from
from trio_agent.mcp.errors import UnusableTool
from trio_agent.mcp.schemas import repair
from trio_agent.models import Completed, TextChunk
from trio_agent.models.chat_events import ChatDecoder
from trio_agent.models.realtime_wire import Dialogue
from trio_agent.models.responses_events import ResponseDecoder
from trio_agent.models.sse import SseDecoder
from trio_agent.patches import DESCRIPTION, PatchError, patch_in_command
from trio_agent.patches.hunks import apply_hunks
from trio_agent.patches.syntax import Update, parse_patch
from trio_agent.protocol.codec import to_json
from trio_agent.safety.policy import Rules, RulesError, load_rules, propose_rule
from trio_agent.safety.policy.patterns import PrefixRule
from trio_agent.server import rpc
from trio_agent.server.wire import inputs, pages, settings
from trio_agent.store import jsonl
from trio_agent.testing import calls, calls_raw, compacts, says, thinks
from trio_agent.testing.chat_wire import as_chunks
from trio_agent.testing.wire import Wire


@attrs.frozen
class Parser:
    check: Callable[[bytes], None]
    """Raises only if the parser is at fault."""
    samples: tuple[bytes, ...]
    fuzzed_bytes: int
    """The longest input that the fuzzer makes."""


PARSERS = {}


def parser(*samples, fuzzed_bytes=16384):
    def add(check):
        encoded = (each.encode() if isinstance(each, str) else each for each in samples)
        PARSERS[check.__name__] = Parser(check, tuple(encoded), fuzzed_bytes)

    return add


ODD_VALUES = (
    *(None, True, 0, -1, 0.5, 2**63, 10**30, 1e308, float("inf"), float("nan")),
    *("", " ", "x", "\0", "\ud83d", "é\u2028", "{", "9" * 30),
    *([], [None], [[]], ["x"], [{}], {}, {"type": None}, {"": {}}),
)
ODD_BYTES = (
    *(bytes([byte]) for byte in b"\n\r\t\0\xff '\"\\`$#:-+*&|;(){}[]<>"),
    *(b"\r\n", b"\xef\xbb\xbf", b"\xe2\x80\xa8", b"[" * 1100, b"9" * 5000),
)


def mutated(data, random):
    """One change: to a value in a line of JSON, to the order of lines, or to a few bytes."""
    lines = data.split(b"\n")
    place, kind = random.randrange(len(lines)), random.random()
    if kind < 0.7:
        with suppress(ValueError, RecursionError):
            lines[place] = json.dumps(_changed(json.loads(lines[place]), random)).encode()
            return b"\n".join(lines)
    if random.random() < 0.3:
        lines[place : place + random.randrange(2)] = random.choices(lines, k=random.randrange(3))
        return b"\n".join(lines)
    start = random.randrange(len(data) + 1)
    return data[:start] + random.choice([b"", *ODD_BYTES]) + data[start + random.randrange(4) :]


def _changed(value, random):
    if not (isinstance(value, dict | list) and value) or random.random() < 0.1:
        return random.choice(ODD_VALUES)
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.15:
        del value[key]
    else:
        value[key] = _changed(value[key], random)
    return value


def _lines(*values):
    return "\n".join(map(json.dumps, values))


def _events(pieces):
    return b"\n".join(SseDecoder().feed(b"".join(pieces)))


def _text(data):
    return data.decode(errors="replace")


_REPLIES = (
    thinks("Hm", ".") + says("Hel", "lo", phase="commentary") + calls("add", a=1, b=2),
    calls_raw("add", "text", freeform=True) + calls("add", a=3, b=4) + compacts(),
)
_ERROR = {"message": "Try again in 1m2.5s.", "code": 429, "type": "rate_limit_exceeded"}


@parser(
    b"\xef\xbb\xbf: hi\r\nevent: a\r\ndata: 1\r\ndata:2\r\n\r\ndata: 3\n\ndata: 4\n\nerror: 5\r\r"
)
def sse(data):
    whole = SseDecoder().feed(data)
    for chunks in (re.findall(rb"(?s).", data), re.split(rb"(?<=\n\n)", data)):
        decoder = SseDecoder()
        assert [event for chunk in chunks for event in decoder.feed(chunk)] == whole


def _decode(make_decoder, data):
    events = []
    decoder = make_decoder(events.append)
    with suppress(ModelError):
        for line in data.split(b"\n"):
            decoder.feed(line)
    assert not any(isinstance(event, Completed) for event in events[:-1])
    for event in events:
        if isinstance(event, TextChunk):
            event.text.encode()


@parser(
    *(_events(reply.pieces(Wire(1, "m"))) for reply in _REPLIES),
    _lines({"type": "error", "status": 429, "headers": {"Retry-After": "2"}, "error": _ERROR}),
    _lines({"type": "response.failed", "response": {"error": _ERROR}}),
    _lines({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "x"}}}),
)
def responses(data):
    _decode(ResponseDecoder, data)


@parser(
    *(_events(as_chunks(reply.pieces(Wire(1, "m")))) for reply in _REPLIES),
    _lines({"error": _ERROR}),
)
def chat(data):
    _decode(ChatDecoder, data)


_HAND_OFF = {"call_id": "c", "name": "background_agent", "arguments": '{"prompt": "Go"}'}


@parser(
    _lines(
        {"type": "session.updated", "session": {"id": "s"}},
        {"type": "response.created"},
        {"type": "response.output_audio.delta", "item_id": "i", "delta": "AAAAAA=="},
        {"type": "response.output_audio_transcript.delta", "item_id": "i", "delta": "Hi"},
        {"type": "input_audio_buffer.speech_started"},
        {"type": "response.output_item.done", "item": {"type": "function_call", **_HAND_OFF}},
        {"type": "error", "error": _ERROR},
        {"type": "response.done", "response": {"status_details": {"error": _ERROR}}},
    )
)
def realtime(data):
    frames, events = [], []
    dialogue = Dialogue(frames.append, events.append, lambda *texts: frames.append(texts))
    with suppress(ModelError):
        for line in data.split(b"\n"):
            dialogue.feed(line, now=0)
    orjson.dumps([frames, *map(to_json, events)])
    assert all(isinstance(getattr(event, "text", ""), str) for event in events)


_PATCH = re.search(r"(?s)\*\*\* Begin Patch.*End Patch", DESCRIPTION)[0]
_PATCHED = (
    b"import os\r\ndef total(prices):\r\n    subtotal = sum(prices)\r\n    return subtotal\r\n"
)


@parser(_PATCH, f"cd 'a b' && apply_patch <<'EOF'\n{_PATCH}\nEOF", f'apply_patch "{_PATCH}"')
def patches(data):
    _, text = patch_in_command(_text(data)) or (".", _text(data))
    with suppress(PatchError):
        for operation in parse_patch(text):
            assert operation.path
            assert "\0" not in operation.path
            if isinstance(operation, Update):
                after = apply_hunks(operation, _PATCHED, lambda: None)
                signs = [line[0] for hunk in operation.hunks for line in hunk.lines]
                assert after.count(b"\r\n") == 4 + signs.count("+") - signs.count("-")


@parser(
    'prefix_rule(pattern=["git", ["push", "pull"]], decision="prompt", justification="Why",\n'
    '  match=["git push", ["git", "pull"]], not_match=["git log"])\n'
    'host_executable(name="git", paths=["/usr/bin/git"])\n'
    'network_rule(host="example.com", protocol="https", decision="allow")\n'
    'for name in ["ls", "cat"]:\n    prefix_rule([name])\n'
)
def rules(data):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        with suppress(RulesError):
            load_rules([Path(file.name)]).judge("git push")


_NO_TOUCH = Rules(prefixes=(PrefixRule((("touch",), ("x",)), "forbidden"),)).allowing(["ls"])


@parser(
    "ls -l | grep 'a b' && echo \"$(date)\" > out; cat <<EOF\n$x `id`\nEOF",
    "env -u A B=1 timeout 5 nice -n 3 bash -lc 'ls $\"a\" $'\\''\\x41'\\'' {a,b}*'",
    "for f in *; do find . -exec ls {} + | xargs -n1 sudo -u me sed -n 1p; done",
    "git -C a push +b; su -c 'x=(1) [ -f ~/a ] 2>&-' <<<\"${a:-'b'}\" # c\n. <(watch rm \\\n a)",
    fuzzed_bytes=96,  # a run costs by its syntax nodes, and the fuzzer favours inputs with many
)
def commands(data):
    if rule := propose_rule(script := _text(data), None):
        assert Rules().allowing(rule).judge(script).decision == "allow"
    verdict = _NO_TOUCH.judge(f"touch x\n{script}")
    assert verdict.decision in ("forbidden", "prompt")
    assert not verdict.known_safe


@parser(*(path.read_bytes() for path in sorted(Path(__file__).parent.glob("store/format-*.jsonl"))))
def threads(data):
    records, replay = [], Replay(output_chars=100)
    decoder = jsonl.Decoder("the file", records.append)
    with suppress(ThreadUnreadable):
        for line in re.findall(rb"[^\n]*\n|[^\n]+", data):
            decoder.feed(line)
    with suppress(ThreadUnreadable):
        for record in records:
            replay.take(record)
    jsonl.encode(records)  # as a fork does


_PARAMS = {
    "input": [{"type": "text", "text": "Go"}, {"type": "localImage", "path": "a.png"}],
    "items": [{"type": "message", "role": "assistant", "content": [{"text": "Hi"}]}],
    "dynamicTools": [{"name": "look", "description": "Look.", "inputSchema": {"type": "object"}}],
    "target": {"type": "commit", "sha": "abc"},
    "sandboxPolicy": {"type": "workspaceWrite", "writableRoots": ["/a"], "networkAccess": True},
    "approvalPolicy": {"granular": {"rules": True}},
    "effort": "low",
    "cursor": "10",
    "limit": 5,
}
_PARAMETER_READERS = (
    *(inputs.injected_items, inputs.client_tools, inputs.review_target, inputs.external_message),
    *(settings.settings_in, settings.sandbox_keys, pages.bounds),
    lambda params: inputs.text_and_images(params, "/"),
)


@parser(
    _lines({"id": 1, "method": "turn/start", "params": _PARAMS}),
    _lines({"id": "a", "method": "x", "params": {"toolOutput": {"name": "n", "output": "o"}}}),
)
def json_rpc(data):
    try:
        message = rpc.decode(data)
        params = rpc.required(message, "params", rpc.Json)
    except rpc.RpcError as error:
        rpc.encode(error.reply_to(rpc.leading_id(data)))
        return
    assert rpc.decode(rpc.encode(message)) == message
    for read in _PARAMETER_READERS:
        with suppress(rpc.RpcError, ValueError):  # the two that become a plain refusal
            read(params)


@parser(
    '---\nname: "tidy"\ndescription: >\n  Tidy up.\nmetadata: {short-description: Tidy}\n---\nBody',
    '---\nname: "\\u00e9"\ndescription: "\\ud83d\\ude00 \\x41"\n---\n',
    "policy: {allow_implicit_invocation: no}\ndependencies:\n  tools: [{type: mcp, value: a}]",
)
def skills(data):
    with suppress(UnusableFile):
        skill = parse_skill(Path("/tidy/SKILL.md"), data)
        assert skill.description
        assert "\n" not in skill.name + skill.description
        orjson.dumps([skill.name, skill.description, skill.short_description, skill.text])
    with suppress(UnusableFile):
        orjson.dumps(parse_policy(Path("/tidy/openai.yaml"), data).servers)


_HOOK = {"type": "command", "command": "true", "timeout": 5, "onFailure": "block", "async": False}


@parser(_lines({"hooks": {"PreToolUse": [{"matcher": "Bash|Edit.*", "hooks": [_HOOK]}]}}))
def hooks(data):
    with suppress(orjson.JSONDecodeError, HooksError):
        hooks_from(orjson.loads(data), "hooks.json")


_PROPERTIES = {
    "a": {"$ref": "#/$defs/a", "description": "A"},
    "b": {"anyOf": [{"type": "array"}, {"const": 1}, {"type": ["string", "null"], "enum": ["x"]}]},
}


@parser(
    _lines({"properties": _PROPERTIES, "required": ["a"], "$defs": {"a": {"items": [True]}}}),
    _lines({"allOf": [{"properties": {"a": {}}}], "oneOf": [{"required": ["a"]}, {"$ref": "#"}]}),
)
def schemas(data):
    with suppress(orjson.JSONDecodeError, UnusableTool):
        assert orjson.loads(orjson.dumps(repair(orjson.loads(data))))["type"] == "object"
