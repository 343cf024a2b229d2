"""What every store must do, as checks that can be run on any."""

import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager

import trio

from .. import (
    AgentMessage,
    InvalidInput,
    Record,
    Store,
    StoreError,
    ThreadBusy,
    ThreadNotFound,
    TurnStarted,
    UserMessage,
    load_history,
    open_session,
)
from ..protocol.abilities import offers
from ..store import ThreadCatalog, ThreadEditor, ThreadFinder, ThreadInfo, read_all
from .replies import calls, fails, thinks
from .scripted import ScriptedModel

CHECK_SECONDS = 60
CLOCK_TICK = 0.02
"""Longer than a step of a file system's clock."""


async def records_come_back_whole_and_in_order(store: Store) -> None:
    texts = ["", "nul \0", "lines \n\r\u2028", "'\"\\%s 😀", "x" * 2**20, "twice", "twice"]
    records = [*map(_message, texts), *(_message(str(number)) for number in range(1200))]
    async with aclosing(await store.create(thread_id := _new_id())) as log:
        _expect(await read_all(store, thread_id), [], "a new thread")
        await log.append(records[:6])
        _expect(await read_all(store, thread_id), records[:6], "an open thread, before a sync")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(log.sync)
            await log.append(records[6:])
    _expect(await read_all(store, thread_id), records, "a closed thread")


async def a_resumed_thread_is_replayed_and_goes_on(store: Store) -> None:
    thread_id, other = await _add(store, _message("One")), await _add(store, _message("Other"))
    replayed: list[Record] = []
    async with aclosing(await store.resume(thread_id, replayed.append)) as log:
        await log.append([_message("Two")])
    _expect(replayed, [_message("One")], "the replay")
    _expect(await read_all(store, thread_id), [_message("One"), _message("Two")], "the thread")
    _expect(await read_all(store, other), [_message("Other")], "another thread")


async def a_thread_has_one_writer(store: Store) -> None:
    async with aclosing(await store.create(thread_id := _new_id())) as log:
        for _ in range(2):  # a refusal must not free the thread
            with _refused(ThreadBusy, "resuming an open thread"):
                await _reopen(store, thread_id)
        await log.append([_message("Mine")])
    async with aclosing(await store.resume(thread_id, _ignore)):
        with _refused(ThreadBusy, "resuming a resumed thread"):
            await _reopen(store, thread_id)


async def creating_never_overwrites(store: Store) -> None:
    thread_id = await _add(store, _message("Kept"))
    with _refused(StoreError, "creating a thread twice"):
        await (await store.create(thread_id)).aclose()
    _expect(await read_all(store, thread_id), [_message("Kept")], "the thread")


async def an_unknown_thread_is_not_found(store: Store) -> None:
    for thread_id in (_new_id(), "", "../up", "nul \0"):
        with _refused(ThreadNotFound, f"resuming {thread_id!r}"):
            await _reopen(store, thread_id)
        with _refused(ThreadNotFound, f"replaying {thread_id!r}"):
            await read_all(store, thread_id)


async def a_cancelled_close_frees_the_thread(store: Store) -> None:
    log = await store.create(thread_id := _new_id())
    await trio.aclose_forcefully(log)  # type: ignore[arg-type]
    await _reopen(store, thread_id)


async def a_resume_that_fails_frees_the_thread(store: Store) -> None:
    def fail(record: Record) -> None:
        raise ZeroDivisionError

    thread_id = await _add(store, *[_message("x" * 200)] * 2000)
    with _refused(ZeroDivisionError, "a replay whose reader fails"):
        await store.resume(thread_id, fail)
    with trio.CancelScope() as scope:
        await (await store.resume(thread_id, lambda _: scope.cancel())).aclose()
    await _reopen(store, thread_id)


async def a_session_resumes_as_it_was(store: Store) -> None:
    model = ScriptedModel(thinks("Hm.") + calls("missing", a=1), "Done.", fails(401), "More.")
    async with open_session(model, store=store) as first:
        await first.run("Go")
        failed = await first.run("Again")
        _expect((await read_all(store, first.id))[-1], failed.ending, "the last record")
    async with open_session(model, store=store, resume=first.id) as second:
        _expect((second.history, second.usage), (first.history, first.usage), "the resumed state")
        await second.run("And?")
    _expect(await load_history(store, first.id), second.history, "the stored history")


async def the_newest_activity_is_listed_first(store: Store) -> None:
    if not offers(store, ThreadCatalog):
        return
    started = TurnStarted(turn_id="turn", model="model", cwd="/project")
    older = await _add(store, started, _message(" First\nwords"), _message("Later"))
    await trio.sleep(CLOCK_TICK)
    newer = await _add(store)
    found = [(each.id, each.preview, each.cwd) for each in await store.list(limit=2)]
    _expect(found, [(newer, "", None), (older, "First words", "/project")], "the list")
    await trio.sleep(CLOCK_TICK)
    async with aclosing(await store.resume(older, _ignore)) as log:
        await log.append([AgentMessage(id="answer", text="Again")])
    _expect([each.id for each in await store.list(limit=1, offset=1)], [newer], "the second page")


async def an_archived_thread_is_read_but_not_resumed(store: Store) -> None:
    if not offers(store, ThreadCatalog):
        return
    async with aclosing(await store.create(thread_id := _new_id())) as log:
        await log.append([_message("Kept")])
        with _refused(ThreadBusy, "archiving an open thread"):
            await store.archive(thread_id)
    info = await _listed(store, thread_id)
    for move, archived in ((store.archive, True), (store.unarchive, False)):
        await move(thread_id)
        await move(thread_id)
        _expect(await _listed(store, thread_id, archived), info, "the list that it moved to")
        _expect(await _listed(store, thread_id, not archived), None, "the list that it left")
        _expect(await read_all(store, thread_id), [_message("Kept")], "the moved thread")
        if archived:
            with _refused(StoreError, "resuming an archived thread"):
                await _reopen(store, thread_id)
        with _refused(ThreadNotFound, "moving an unknown thread"):
            await move(_new_id())
    await _reopen(store, thread_id)


async def a_name_shows_in_the_list(store: Store) -> None:
    if not (offers(store, ThreadEditor) and offers(store, ThreadCatalog)):
        return
    async with aclosing(await store.create(thread_id := _new_id())):
        for given, kept in ((" Two\nlines ", "Two lines"), (" ", None), ("é", "é"), (None, None)):
            await store.rename(thread_id, given)
            info = await _listed(store, thread_id)
            _expect(info and info.name, kept, f"the name after {given!r}")
    with _refused(InvalidInput, "a name of 201 characters"):
        await store.rename(thread_id, "x" * 201)
    with _refused(ThreadNotFound, "naming an unknown thread"):
        await store.rename(_new_id(), "Name")


async def a_deleted_thread_is_gone(store: Store) -> None:
    if not offers(store, ThreadEditor):
        return
    async with aclosing(await store.create(thread_id := _new_id())) as log:
        await log.append([_message("Secret")])
        with _refused(ThreadBusy, "deleting an open thread"):
            await store.delete(thread_id)
    await store.delete(thread_id)
    with _refused(ThreadNotFound, "reading a deleted thread"):
        await read_all(store, thread_id)
    with _refused(ThreadNotFound, "deleting a thread twice"):
        await store.delete(thread_id)
    await (await store.create(thread_id)).aclose()
    _expect(await read_all(store, thread_id), [], "a new thread with the same id")


async def a_thread_is_found_by_its_id(store: Store) -> None:
    if not offers(store, ThreadFinder):
        return
    found = await store.thread_info(thread_id := await _add(store, _message("Found")))
    _expect((found.id, found.preview), (thread_id, "Found"), "the thread's info")
    if offers(store, ThreadCatalog):
        await store.archive(thread_id)
        listed = await _listed(store, thread_id, archived=True)
        _expect(await store.thread_info(thread_id), listed, "an archived thread's info")
    for unknown in (_new_id(), "../up", "nul \0"):
        with _refused(ThreadNotFound, f"looking up {unknown!r}"):
            await store.thread_info(unknown)


STORE_CHECKS: tuple[Callable[[Store], Awaitable[None]], ...] = (
    records_come_back_whole_and_in_order,
    a_resumed_thread_is_replayed_and_goes_on,
    a_thread_has_one_writer,
    creating_never_overwrites,
    an_unknown_thread_is_not_found,
    a_cancelled_close_frees_the_thread,
    a_resume_that_fails_frees_the_thread,
    a_session_resumes_as_it_was,
    the_newest_activity_is_listed_first,
    an_archived_thread_is_read_but_not_resumed,
    a_name_shows_in_the_list,
    a_deleted_thread_is_gone,
    a_thread_is_found_by_its_id,
)


async def check_store(store: Store) -> None:
    """Run all of `STORE_CHECKS`, and raise at the first that fails.

    They leave threads behind, so use a scratch store. Those of `ThreadCatalog`,
    `ThreadEditor` and `ThreadFinder` apply only to a store that has these methods.
    """
    for check in STORE_CHECKS:
        try:
            with trio.fail_after(CHECK_SECONDS):
                await check(store)
        except Exception as error:
            error.add_note(f"The store fails the check {check.__name__}.")
            raise


def _new_id() -> str:
    return str(uuid.uuid4())


def _message(text: str) -> UserMessage:
    return UserMessage(id="message", text=text)


def _ignore(record: Record) -> None:
    pass


async def _add(store: Store, *records: Record) -> str:
    async with aclosing(await store.create(thread_id := _new_id())) as log:
        await log.append(records)
    return thread_id


async def _reopen(store: Store, thread_id: str) -> None:
    await (await store.resume(thread_id, _ignore)).aclose()


async def _listed(
    store: ThreadCatalog, thread_id: str, archived: bool = False
) -> ThreadInfo | None:
    listed = await store.list(archived=archived)
    return next((each for each in listed if each.id == thread_id), None)


def _expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise AssertionError(f"Expected {wanted!r:.500} of {what}, but found {found!r:.500}.")


@contextmanager
def _refused(kind: type[Exception], what: str) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"Expected {kind.__name__} of {what}, but nothing was raised.")
