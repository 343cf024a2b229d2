"""The commands and their options."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from ..protocol.review import BaseBranch, Commit, CustomReview, ReviewTarget, UncommittedChanges
from ..protocol.settings import SANDBOX_MODES
from .config import Config
from .config_files import load_config
from .console import visible
from .execute import Run, execute, review
from .process import run_command

F = TypeVar("F", bound=Callable[..., None])

_CONFIG_OPTION = click.option(
    "-c",
    "--config",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set a key of config.toml, such as model_reasoning_effort=high.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="trio-agent")
@click.option("-c", "--config", "overrides", multiple=True, metavar="KEY=VALUE", hidden=True)
def main(overrides: tuple[str, ...]) -> None:
    """A coding agent whose turns can be stopped at any instant."""


def _with(command: F, *options: Callable[[F], F]) -> F:
    for option in reversed(options):
        command = option(command)
    return command


def _model_options(command: F) -> F:
    return _with(
        command,
        click.option("-m", "--model", help="The model's name, or with --local a GGUF file."),
        click.option(
            "--base-url",
            "openai_base_url",
            metavar="URL",
            help="A server with the Responses API. The key comes from OPENAI_API_KEY.",
        ),
        click.option("--local", is_flag=True, help="Run a small model on this machine."),
        _CONFIG_OPTION,
    )


def _all_overrides(after_the_command: tuple[str, ...]) -> tuple[str, ...]:
    return (*click.get_current_context().find_root().params["overrides"], *after_the_command)


def _config(folder: Path, overrides: tuple[str, ...], local: bool, **flags: Any) -> Config:
    if flags["openai_base_url"]:
        if local:
            raise click.UsageError("Choose either --local or --base-url.")
        flags["model_provider"] = "openai"
    given = {key: value for key, value in flags.items() if value is not None}
    config, warnings = load_config(_all_overrides(overrides), given, folder)
    for warning in warnings:
        click.echo(f"warning: {visible(warning)}", err=True)
    return config.for_local_model(flags["model"]) if local else config


def _run_options(command: F) -> F:
    return _with(
        command,
        click.option(
            "-C",
            "--cd",
            "folder",
            default=".",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            help="The folder to work in.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print events as JSON Lines."),
        click.option("--ephemeral", is_flag=True, help="Do not store the thread."),
    )


def _run(
    folder: Path, as_json: bool, ephemeral: bool, resume: str | None = None, **options: Any
) -> Run:
    config = _config(folder, **options)
    return Run(config=config, folder=folder, as_json=as_json, ephemeral=ephemeral, resume=resume)


@main.command("exec")
@click.argument("words", nargs=-1, metavar="[resume THREAD_ID] [PROMPT]")
@_model_options
@_run_options
@click.option(
    "-s",
    "--sandbox",
    "sandbox_mode",
    type=click.Choice(SANDBOX_MODES),
    help="What commands and patches may touch. Default: workspace-write.",
)
@click.option("-i", "--image", "images", multiple=True, help="An image's path or URL. Repeatable.")
@click.option(
    "--output-schema",
    type=click.Path(path_type=Path),
    help="A file with a JSON Schema that the answer must fit.",
)
def exec_(
    words: tuple[str, ...], images: tuple[str, ...], output_schema: Path | None, **options: Any
) -> None:
    """Run one turn. Ctrl-C interrupts it, and the thread can be resumed.

    Piped input is the prompt, or is added to it. Exits with 0 if the turn completed, 1 if it
    failed, 2 for wrong usage or config, and 130 after Ctrl-C.
    """
    resume = None
    if words[:1] == ("resume",):
        if len(words) < 2 or options["ephemeral"]:
            raise click.UsageError("resume needs the id of a stored thread, and no --ephemeral.")
        resume, words = words[1], words[2:]
    if len(words) > 1:
        raise click.UsageError("The prompt must be one argument. Put it in quotes.")
    run, argument = _run(resume=resume, **options), words[0] if words else None
    run_command(
        partial(execute, run=run, argument=argument, images=[*images], schema_file=output_schema)
    )


@main.command("review")
@click.argument("instructions", required=False)
@click.option("--uncommitted", is_flag=True, help="Staged, unstaged and new files: the default.")
@click.option("--base", metavar="BRANCH", help="What would be merged into this branch.")
@click.option("--commit", metavar="SHA", help="One commit.")
@_model_options
@_run_options
def review_(
    instructions: str | None,
    uncommitted: bool,
    base: str | None,
    commit: str | None,
    **options: Any,
) -> None:
    """Have a change reviewed, by a model that can only read. Findings do not change the status."""
    try:
        targets: list[ReviewTarget] = [
            *([UncommittedChanges()] if uncommitted else []),
            *([BaseBranch(base)] if base else []),
            *([Commit(commit)] if commit else []),
            *([CustomReview(instructions)] if instructions else []),
        ]
    except ValueError as error:
        raise click.UsageError(f"{base or commit!r} is not a branch or a commit.") from error
    if len(targets) > 1:
        raise click.UsageError("Choose one of --uncommitted, --base, --commit and INSTRUCTIONS.")
    run_command(
        partial(review, run=_run(**options), target=next(iter(targets), UncommittedChanges()))
    )


@main.command("app-server")
@click.option(
    "--listen", default="stdio://", help="stdio:// (the default), or ws://127.0.0.1:PORT."
)
@click.option(
    "--ws-token-file",
    type=click.Path(path_type=Path),
    help="Holds the token that a WebSocket client must send.",
)
@click.option("--ws-auth", type=click.Choice(["capability-token"]), expose_value=False, hidden=True)
@_CONFIG_OPTION
def app_server(listen: str, ws_token_file: Path | None, overrides: tuple[str, ...]) -> None:
    """Serve Codex's app-server protocol, for its SDK and its other clients."""
    from .app_server import address_of, serve

    address = address_of(listen, ws_token_file)
    run_command(partial(serve, overrides=_all_overrides(overrides), address=address))


@main.command()
@click.argument("prompt", required=False)
@_model_options
def quickstart(prompt: str | None, **options: Any) -> None:
    """Watch a real model call a tool, be interrupted, and go on.

    With no key, base URL or provider set, this downloads a small model and runs it here. The
    model gets one tool, which multiplies numbers. With a PROMPT, it runs just that turn.
    """
    from .quickstart import show_first_turns

    config = _config(Path(), **options)
    if not config.names_a_server:
        config = config.for_local_model(options["model"])
    run_command(partial(show_first_turns, config=config, prompt=prompt))


@main.command()
def demo() -> None:
    """Interrupt a stream, tools and a process tree, and time each. Needs no model."""
    from .demo import show_interrupts

    run_command(show_interrupts)
