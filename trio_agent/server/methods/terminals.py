"""Background terminals."""

from ... import CleanBackgroundTerminals
from ..rpc import Json, required
from ..wire.pages import PAGE, page
from .base import Call, Table

TABLE = Table()


@TABLE.method("thread/backgroundTerminals/list", "threadId", *PAGE, experimental=True)
def list_terminals(call: Call) -> Json:
    thread, terminals = call.thread, []
    for number, command in thread.session.terminals.items():
        item = thread.feed.own.terminals.get(str(number), {})
        origin = {"itemId": item.get("id", ""), "cwd": item.get("cwd", thread.cwd)}
        terminals.append({"processId": str(number), "command": command, **origin})
    return page(terminals, call.params)


@TABLE.method("thread/backgroundTerminals/clean", "threadId", experimental=True)
def clean(call: Call) -> Json:
    call.thread.session.submit_now(CleanBackgroundTerminals())
    return {}


@TABLE.method("thread/backgroundTerminals/terminate", "threadId", "processId", experimental=True)
def terminate(call: Call) -> Json:
    session, wanted = call.thread.session, required(call.params, "processId")
    number = next((each for each in session.terminals if str(each) == wanted), None)
    if number is not None:
        session.submit_now(CleanBackgroundTerminals(number))
    return {"terminated": number is not None}
