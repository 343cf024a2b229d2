"""`trio-agent exec`: one turn, for a person or a script."""

import os
from pathlib import Path

import attrs

from .. import FileStore, MemoryStore, open_session
from .config import LOCAL, Config
from .console import STDERR, STDOUT, Console
from .json_view import JsonView
from .prompt import read_prompt
from .setup import limits_for, open_model, settings_for
from .text_view import TextView
from .watching import watched
from .workplace import mcp_servers_for, workspace_for

INSTRUCTIONS = """\
You are a coding agent, working in the folder {folder}. Look at files and check your work with \
exec_command, and edit with apply_patch. The sandbox's mode is {mode}. Nobody can answer a \
question during this run, so decide for yourself. End with a short account of the result."""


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
    workspace, mcp_servers = workspace_for(config, folder), mcp_servers_for(config)
    instructions = INSTRUCTIONS.format(folder=workspace.path, mode=workspace.sandbox_mode)
    if config.model_provider == LOCAL and not config.model.endswith(".gguf"):
        # The smallest models are lost among more tools.
        workspace, instructions = attrs.evolve(workspace, tools=["exec_command"]), ""
    workspace = attrs.evolve(workspace, turn_diff=False)  # no view shows it
    settings = settings_for(config, instructions)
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
            mcp_servers=mcp_servers,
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
