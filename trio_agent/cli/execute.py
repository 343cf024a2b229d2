"""`trio-agent exec`: one turn, for a person or a script."""

import os
from pathlib import Path

from .. import FileStore, MemoryStore, Workspace, open_session
from .config import Config
from .console import STDERR, STDOUT, Console
from .json_view import JsonView
from .prompt import read_prompt
from .setup import limits_for, open_model, settings_for
from .text_view import TextView
from .watching import watched

INSTRUCTIONS = """\
You are a coding agent, working in the folder {folder}. Use exec_command to look at files, \
change them and check your work. Nobody can answer a question during this run, so decide for \
yourself. End with a short account of the result."""


async def execute(
    console: Console,
    *,
    config: Config,
    argument: str | None,
    folder: Path,
    resume: str | None,
    as_json: bool,
    ephemeral: bool,
) -> int:
    workspace = Workspace(
        folder, sandbox_mode=config.sandbox_mode, hide_env=config.secret_variables
    )
    settings = settings_for(config, INSTRUCTIONS.format(folder=workspace.path))
    limits = limits_for(config)
    prompt = await read_prompt(argument, console, limits.input_chars)

    # A script that reads stdout gets the last message alone, and only if the turn completed.
    for_a_script = not os.isatty(STDOUT)
    view = (
        JsonView(console)
        if as_json
        else TextView(console, answers=STDERR if for_a_script else STDOUT)
    )
    async with open_model(config) as model:
        opening = open_session(
            model,
            store=MemoryStore() if ephemeral else FileStore(),
            resume=resume,
            workspace=workspace,
            settings=settings,
            limits=limits,
        )
        async with watched(opening, view.show) as session:
            if isinstance(view, JsonView):
                view.begin(session.id, lambda: session.usage)
            elif not ephemeral:
                console.line(f"thread {session.id}")
            result = await session.run(prompt)
    if result.error is not None:
        return 1
    if for_a_script and not as_json:
        console.data(result.text.removesuffix("\n") + "\n")
    return 0
