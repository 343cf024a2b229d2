"""Starting, resuming, forking and putting away threads."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import attrs

from ... import Settings, StoreError, ThreadInfo, ThreadSettings, fork_thread
from ...store.catalog import clean_name
from ..rpc import Json, RpcError, optional, required
from ..setup import Choices
from ..thread import LoadedThread, Outfit
from ..wire.inputs import client_tools
from ..wire.reports import token_usage
from ..wire.settings import sandbox_policy, settings_in, thread_settings
from ..wire.stored import StoredThread, StoredTurn
from .base import LABELS, Call, Table
from .choosing import (
    RIGHTS,
    THREAD_CHOICES,
    apply_choices,
    choices_in,
    settings_named_in_config,
    with_model,
)
from .providers import names_no_other_provider, staying_with, warn_if_moved
from .reading import describe

TABLE = Table()


@TABLE.method("thread/start", *THREAD_CHOICES, *LABELS, "dynamicTools", "ephemeral", "historyMode")
async def start(call: Call) -> Json:
    threads, tools = call.threads, client_tools(call.params)
    store = threads.new_store(bool(optional(call.params, "ephemeral", bool)))
    thread = await threads.load(await _outfit(call, Choices(cwd=threads.cwd)), store, tools=tools)
    call.after_the_reply(call.announce, "thread/started", {"thread": thread.as_json()})
    return _joined(call, thread, None)


@TABLE.method("thread/resume", *THREAD_CHOICES, "threadId", "excludeTurns")
async def resume(call: Call) -> Json:
    with call.threads.watching(call.thread_id) as live:
        return _joined(call, *await _resumed(call), live)


def _wants_turns(call: Call) -> bool:
    return not optional(call.params, "excludeTurns", bool)


def _view(call: Call) -> str:
    return "full" if _wants_turns(call) else "notLoaded"


async def _resumed(call: Call) -> tuple[LoadedThread, StoredThread]:
    threads, thread_id = call.threads, call.thread_id
    if (thread := threads.loaded.get(thread_id)) is not None:
        stored = await threads.read(thread_id, _view(call), whole=True)
        if not thread.is_open:
            await thread.close()  # it was just being unloaded
        if thread_id in threads.loaded:
            changes = await apply_choices(call, thread)
            thread.session.submit_now(ThreadSettings(changes))
            return thread, stored
    stored = StoredThread(thread_id, _view(call), whole=True)
    info = await threads.info_of(thread_id)
    thread = await threads.load(await _outfit_after(call), threads.store, info, stored=stored)
    status = {"threadId": thread.id, "status": thread.feed.own.status}
    call.client.notify("thread/status/changed", status)
    return thread, stored


@TABLE.method(
    "thread/fork",
    *THREAD_CHOICES,
    *LABELS,
    *("threadId", "beforeTurnId", "lastTurnId", "ephemeral", "excludeTurns"),
)
async def fork(call: Call) -> Json:
    threads, source_id = call.threads, call.thread_id
    before_turn = await _first_turn_left_out(call)
    outfit = await _outfit_after(call)
    store = threads.new_store(bool(optional(call.params, "ephemeral", bool)))
    view = _view(call)
    copy_id = await fork_thread(
        threads.store_of(source_id), source_id, before_turn=before_turn, into=store
    )
    stored = StoredThread(copy_id, view, whole=True)
    try:
        info = ThreadInfo(copy_id, time.time(), time.time(), "", None)
        thread = await threads.load(outfit, store, info, stored=stored)
    except Exception:
        with suppress(StoreError):
            await store.delete(copy_id)  # noqa: ASYNC120 - then the server is closing
        raise
    thread.forked_from, thread.info = source_id, attrs.evolve(thread.info, preview=stored.preview)
    reply = _joined(call, thread, stored)
    call.after_the_reply(call.announce, "thread/started", {"thread": thread.as_json()})
    return reply


async def _first_turn_left_out(call: Call) -> str | None:
    before: str | None = optional(call.params, "beforeTurnId")
    if (last := optional(call.params, "lastTurnId")) is None:
        return before
    turns = [*(await call.threads.read(call.thread_id)).turns, None]
    if before is not None or last not in turns:
        raise RpcError("lastTurnId must be a turn of the thread, and come without beforeTurnId.")
    return turns[turns.index(last) + 1]


async def _outfit_after(call: Call) -> Outfit:
    """Of a thread's settings, only its folder, its provider and its model are stored."""
    before = Choices(cwd=call.threads.cwd)
    if (loaded := call.threads.loaded.get(call.thread_id)) is not None:
        before, last = loaded.outfit.choices, loaded.session.settings
    elif (turn := await call.threads.latest_turn(call.thread_id)) is not None:
        config = {"model_provider": turn.provider} if turn.provider else {}
        before = Choices(cwd=Path(turn.cwd or before.cwd), config=config)
        last = Settings(provider=turn.provider, model=turn.model)
    else:
        return await _outfit(call, before)
    if names_no_other_provider(call, last.provider):
        before = attrs.evolve(before, config={**before.config, "model": last.model})
    with staying_with(call, last.provider):
        outfit = await _outfit(call, before, like=loaded)
    warn_if_moved(call, last.provider, outfit)
    return outfit


async def _outfit(call: Call, before: Choices, like: LoadedThread | None = None) -> Outfit:
    """A fork has the permissions of a loaded source, unless the request names others."""
    changes = settings_in(call.params)
    if like is not None:
        now, names = like.session.settings, set(RIGHTS) - settings_named_in_config(call)
        kept = {name: getattr(now, name) for name in names if getattr(changes, name) is None}
        changes = attrs.evolve(changes, **kept)
    return await call.threads.outfit_for(with_model(call, choices_in(call, before)), changes)


def _joined(
    call: Call, thread: LoadedThread, stored: StoredThread | None, live: Sequence[StoredTurn] = ()
) -> Json:
    """The reply, after which the client follows the thread."""
    session, setup = thread.session, thread.outfit.setup
    call.after_the_reply(thread.audience.join, call.client)
    call.after_the_reply(thread.greet)
    for warning in setup.warnings:
        call.after_the_reply(call.client.warn_of_config, warning)
    if stored is not None and stored.last_usage is not None:
        turn_id, last = stored.last_usage
        usage = token_usage(last, session.usage, thread.window_of(session.settings.model or ""))
        usage |= {"threadId": thread.id, "turnId": turn_id}
        call.after_the_reply(call.client.notify, "thread/tokenUsage/updated", usage)
    shown = thread.as_json()
    if stored is not None and _wants_turns(call):
        shown["turns"] = stored.as_json(live)
    return thread_settings(session.settings, setup.workspace, setup.provider) | {
        "thread": shown,
        "sandbox": sandbox_policy(session.settings, setup.workspace),
        "reasoningEffort": session.settings.reasoning_effort,
    }


@TABLE.method("thread/unsubscribe", "threadId")
async def unsubscribe(call: Call) -> Json:
    if (thread := call.threads.loaded.get(call.thread_id)) is None:
        return {"status": "notLoaded"}
    if call.client not in thread.audience.clients:
        return {"status": "notSubscribed"}
    thread.audience.leave(call.client)
    if not (thread.audience.clients or thread.is_busy or thread.ephemeral):
        await thread.close()
    return {"status": "unsubscribed"}


@TABLE.method("thread/archive", "threadId")
async def archive(call: Call) -> Json:
    if (thread := call.threads.loaded.get(call.thread_id)) is not None:
        if thread.ephemeral:
            raise RpcError("An ephemeral thread is not stored, so it cannot be archived.")
        await thread.close()
    await call.threads.store.archive(call.thread_id)
    call.after_the_reply(call.announce, "thread/archived", {"threadId": call.thread_id})
    return {}


@TABLE.method("thread/unarchive", "threadId")
async def unarchive(call: Call) -> Json:
    await call.threads.store.unarchive(call.thread_id)
    call.after_the_reply(call.announce, "thread/unarchived", {"threadId": call.thread_id})
    return {"thread": await describe(call)}


@TABLE.method("thread/delete", "threadId")
async def delete(call: Call) -> Json:
    if (thread := call.threads.loaded.get(call.thread_id)) is not None:
        await thread.close()
    if thread is None or not thread.ephemeral:
        await call.threads.store.delete(call.thread_id)
    call.threads.forget_pages(call.thread_id)
    call.after_the_reply(call.announce, "thread/deleted", {"threadId": call.thread_id})
    return {}


@TABLE.method("thread/name/set", "threadId", "name")
async def set_name(call: Call) -> Json:
    thread = call.threads.loaded.get(call.thread_id)
    if (name := clean_name(required(call.params, "name"))) is None:
        raise RpcError("A thread's name cannot be empty.")
    if thread is None or not thread.ephemeral:
        await call.threads.store.rename(call.thread_id, name)
    if thread is not None:
        thread.info = attrs.evolve(thread.info, name=name)
    update = {"threadId": call.thread_id, "threadName": name}
    call.after_the_reply(call.announce, "thread/name/updated", update)
    return {}
