"""`trio-agent exec` and `trio-agent review`: one turn, for a person or a script."""

import json
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import attrs

from .. import (
    FileStore,
    InvalidInput,
    MemoryStore,
    Session,
    TurnResult,
    open_session,
    watched,
)
from ..protocol.review import ReviewTarget
from .config import Config
from .console import STDERR, STDOUT, Console
from .json_view import JsonView
from .models import open_model
from .prompt import read_prompt
from .sessions import session_options
from .setup import limits_for
from .text_view import TextView


@attrs.frozen(kw_only=True)
class Run:
    config: Config
    folder: Path
    as_json: bool
    ephemeral: bool
    resume: str | None = None


async def execute(
    console: Console, *, run: Run, argument: str | None, images: list[str], schema_file: Path | None
) -> int:
    schema = _read_schema(schema_file) if schema_file else None
    prompt = await read_prompt(argument, console, limits_for(run.config).input_chars)
    return await _one_turn(
        console, run, lambda session: session.run(prompt, images=images, output_schema=schema)
    )


async def review(console: Console, *, run: Run, target: ReviewTarget) -> int:
    async def start(session: Session) -> TurnResult:
        turn = await session.start_review(target, model=run.config.review_model or None)
        return await turn.result()

    return await _one_turn(console, run, start)


async def _one_turn(
    console: Console, run: Run, start: Callable[[Session], Awaitable[TurnResult]]
) -> int:
    options = _session_options(console, run)
    # A script that reads stdout gets the last message alone, and only if the turn completed.
    for_a_script = not os.isatty(STDOUT)
    view = (
        JsonView(console)
        if run.as_json
        else TextView(console, answers=STDERR if for_a_script else STDOUT)
    )
    async with (
        open_model(run.config) as (model, facts),
        watched(open_session(model, model_facts=facts, **options), view.show) as session,
    ):
        if isinstance(view, JsonView):
            view.begin(session.id, lambda: session.usage)
        elif not run.ephemeral:
            console.line(f"thread {session.id}")
        result = await start(session)
    if result.status != "completed":
        return 1
    _ = result.output  # which raises if the answer does not fit the schema
    if for_a_script and not run.as_json:
        console.data(result.text.removesuffix("\n") + "\n")
    return 0


def _session_options(console: Console, run: Run) -> dict[str, Any]:
    options = session_options(
        run.config, run.folder, lambda message: console.line(f"warning: {message}"), attended=False
    )
    return options | {
        "store": MemoryStore() if run.ephemeral else FileStore(),
        "resume": run.resume,
        "workspace": attrs.evolve(options["workspace"], turn_diff=False),  # no view has it
    }


def _read_schema(path: Path) -> Any:
    try:
        return json.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidInput(f"Cannot read the output schema {path}: {error}") from error
