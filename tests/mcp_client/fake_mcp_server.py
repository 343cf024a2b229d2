"""A stdio MCP server that misbehaves on request. It starts fast, because it imports no SDK.

Its one argument is a JSON object of options. It appends whatever it receives to `options["log"]`.
"""

import json
import os
import sys
import time

options = json.loads(sys.argv[1])
log = os.open(options["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
asked = {}
MODERN = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}


def note(message):
    os.write(log, json.dumps(message).encode() + b"\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def say(call, text):
    send(id=call["id"], result={"content": [{"type": "text", "text": text}]})


def wait_for(path):
    while not os.access(path, os.F_OK):
        time.sleep(0.005)


def echo(call, **arguments):
    say(call, json.dumps(arguments))


def gives(call, **reply):
    send(id=call["id"], **reply)


def garbles(call):
    text = b'{"content": [{"type": "text", "text": "a\xffb\\ud800"}]}'
    os.write(1, b'{"jsonrpc": "2.0", "id": %d, "result": %b}\n' % (call["id"], text))


def whoami(call):
    say(call, json.dumps({"pid": os.getpid(), "cwd": os.path.realpath("."), "env": {**os.environ}}))


def hold(call, padding=""):
    """Never replies, unless it is cancelled."""


def waits(call, gate):
    wait_for(gate)
    say(call, "through")


def crash(call, words=""):
    print(words, file=sys.stderr)
    sys.exit(3)


def last_words(call):
    say(call, "goodbye")
    os._exit(0)


def flood(call, size, of="x"):
    say(call, of * size)


def swarm(call, count):
    send(id=call["id"], result={"content": [], "structuredContent": {"all": [[]] * count}})


def daemon(call):
    if pid := os.fork():
        return say(call, str(pid))
    os.setsid()
    time.sleep(60)
    return os._exit(0)


def progress(call):
    token = call["params"]["_meta"]["progressToken"]
    update = {"progressToken": token, "progress": 1, "total": 2, "message": "half"}
    send(method="notifications/progress", params=update)


def grow(call, name):
    tools.append({"name": name})
    send(method="notifications/tools/list_changed")
    say(call, "grown")


def ask(call, **params):
    asked[key := f"question-{call['id']}"] = call
    form = {"requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}
    send(id=key, method="elicitation/create", params={"message": "Who?", **(params or form)})


ACTIONS = [
    echo,
    gives,
    garbles,
    whoami,
    hold,
    waits,
    crash,
    last_words,
    flood,
    swarm,
    daemon,
    progress,
    grow,
    ask,
]
tools = options.get("tools", [{"name": action.__name__} for action in ACTIONS])


def answer(method, params):
    start = int(params.get("cursor") or 0)
    match method:
        case "server/discover" if options.get("modern"):
            return MODERN | {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case "tools/list" if options.get("empty cursor"):
            page = tools[1:2] if "cursor" in params else tools[:1]
            return MODERN | {"tools": page} | ({} if "cursor" in params else {"nextCursor": ""})
        case "initialize":
            offers = {name: {} for name in options.get("offers", ["tools"])}
            info = {"name": "fake", "version": "1"}
            return {"protocolVersion": "2025-11-25", "capabilities": offers, "serverInfo": info}
        case "tools/list":
            end = start + options.get("page", len(tools))
            more = end < len(tools) or options.get("endless")
            return {"tools": tools[start:end], **({"nextCursor": str(end)} if more else {})}
        case "resources/list":
            page = {"resources": [{"uri": f"note://{start}", "name": "note"}]}
            return page if start else page | {"nextCursor": "1"}
        case "resources/templates/list":
            return {"resourceTemplates": [{"uriTemplate": "note://{number}", "name": "notes"}]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": "Buy milk."}]}
    return None


note({"method": "start", "pid": os.getpid()})
print(options.get("banner", ""), end="", flush=True)
if "dies" in options:
    sys.exit(options["dies"])
wait_for(options.get("gate", "/"))
for line in sys.stdin:
    note(message := json.loads(line))
    method, params = message.get("method"), message.get("params", {})
    if method is None:
        say(asked.pop(message["id"]), json.dumps(message.get("result")))
    elif method == "notifications/cancelled":
        say({"id": params["requestId"]}, "too late")
    elif method == "tools/call":
        action = next((each for each in ACTIONS if each.__name__ == params["name"]), None)
        action(message, **params["arguments"]) if action else say(message, params["name"])
    elif result := answer(method, params):
        send(id=message["id"], result=result)
    elif "id" in message:
        if options.get("intolerant"):
            sys.exit("Expected initialize.")
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
note({"method": "end of input"})
