"""`trio-agent exec` and `trio-agent review`: one turn, for a person or a script."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import trio

from .. import (
    FileStore,
    InvalidInput,
    MemoryStore,
    Session,
    Store,
    ThreadNotFound,
    TurnResult,
    Usage,
    fork_thread,
    open_session,
    watched,
)
from ..protocol.exact_json import load_json
from ..protocol.review import CustomReview, ReviewTarget
from .config import Config
from .console import STDERR, STDOUT, Console
from .json_view import JsonView
from .models import open_model
from .prompt import read_prompt
from .sessions import session_options
from .setup import limits_for
from .source import ConfigSource
from .telemetry import open_telemetry
from .text_view import TextView
from .threads import find_thread

EMPTYING_SECONDS = 1.0


@attrs.frozen(kw_only=True)
class Earlier:
    """The stored thread to go on with, or to copy."""

    wanted: str | None
    """An id or a name, or None for the latest."""
    anywhere: bool
    fork: bool


@attrs.frozen(kw_only=True)
class Run:
    config: Config
    source: ConfigSource
    as_json: bool
    ephemeral: bool
    coloured: bool
    answer_file: Path | None
    earlier: Earlier | None = None


Start = Callable[[Session], Awaitable[TurnResult]]


async def execute(
    console: Console, *, run: Run, argument: str | None, images: list[str], schema_file: Path | None
) -> int:
    if run.earlier and run.earlier.fork and argument is None:
        return await _only_fork(console, run)
    schema = _read_schema(schema_file) if schema_file else None
    prompt = await read_prompt(argument, console, limits_for(run.config).input_chars)
    return await _one_turn(
        console, run, lambda session: session.run(prompt, images=images, output_schema=schema)
    )


async def review(console: Console, *, run: Run, target: ReviewTarget) -> int:
    if target == CustomReview("-"):
        target = CustomReview(await read_prompt("-", console, limits_for(run.config).input_chars))

    async def start(session: Session) -> TurnResult:
        turn = await session.start_review(target, model=run.config.review_model or None)
        return await turn.result()

    return await _one_turn(console, run, start)


async def _only_fork(console: Console, run: Run) -> int:
    _, thread_id = await _thread_for(run, await _find_earlier(console, run))
    assert thread_id is not None
    if run.as_json:
        JsonView(console).begin(thread_id, Usage)
    else:
        console.line(f"thread {thread_id}")
    return 0


async def _one_turn(console: Console, run: Run, start: Start) -> int:
    """However it ends, an earlier answer in the file cannot pass for this turn's."""
    try:
        answer = await _answer(console, run, start)
    except BaseException:
        with trio.move_on_after(EMPTYING_SECONDS, shield=True), suppress(InvalidInput):
            await _save("", run.answer_file)
        raise
    await _save(answer or "", run.answer_file)
    return int(answer is None)


async def _answer(console: Console, run: Run, start: Start) -> str | None:
    """None unless the turn completes."""
    console.coloured = run.coloured
    if (earlier_id := await _find_earlier(console, run)) is not None:
        source = run.source.going_on_from(await FileStore().latest_turn(earlier_id), console.warn)
        run = attrs.evolve(run, config=source.load()[0])
    options = _session_options(console, run)
    options["store"], options["resume"] = await _thread_for(run, earlier_id)
    # A script that reads stdout gets the last message alone, and only if the turn completed.
    for_a_script = not os.isatty(STDOUT)
    view = (
        JsonView(console)
        if run.as_json
        else TextView(console, answers=STDERR if for_a_script else STDOUT)
    )
    async with (
        open_telemetry(run.config.otel, joins_the_caller=True) as extensions,
        open_model(run.config) as (model, facts),
        watched(
            open_session(model, model_facts=facts, extensions=extensions, **options), view.show
        ) as session,
    ):
        if isinstance(view, JsonView):
            view.begin(session.id, lambda: session.usage)
        elif not run.ephemeral:
            console.line(f"thread {session.id}", dim=True)
        result = await start(session)
    if result.status != "completed":
        return None
    _ = result.output  # which raises if the answer does not fit the schema
    if for_a_script and not run.as_json:
        console.data(result.text.removesuffix("\n") + "\n")
    return result.text


async def _find_earlier(console: Console, run: Run) -> str | None:
    if (earlier := run.earlier) is None:
        return None
    try:
        folder = None if earlier.anywhere else run.source.folder
        return await find_thread(FileStore(), earlier.wanted, folder)
    except ThreadNotFound:
        if earlier.fork:
            raise
        console.warn("There is no thread to resume, so a new one starts.")
        return None


async def _thread_for(run: Run, earlier_id: str | None) -> tuple[Store, str | None]:
    """The store, and the thread in it to resume."""
    store = MemoryStore() if run.ephemeral else FileStore()
    if run.earlier and earlier_id is not None and (run.earlier.fork or run.ephemeral):
        return store, await fork_thread(FileStore(), earlier_id, into=store)
    return store, earlier_id


def _session_options(console: Console, run: Run) -> dict[str, Any]:
    warnings: list[str] = []
    options = session_options(run.config, run.source.folder, warnings.append, attended=False)
    run.source.check(warnings)
    for warning in warnings:
        console.warn(warning)
    without_diff = attrs.evolve(options["workspace"], turn_diff=False)  # no view has it
    return options | {"workspace": without_diff}


async def _save(answer: str, path: Path | None) -> None:
    if path is None:
        return
    try:
        await trio.to_thread.run_sync(path.write_text, answer, "utf-8", abandon_on_cancel=True)
    except OSError as error:
        raise InvalidInput(f"Cannot write the last message to {path}: {error}") from error


def _read_schema(path: Path) -> Any:
    try:
        return load_json(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidInput(f"Cannot read the output schema {path}: {error}") from error
