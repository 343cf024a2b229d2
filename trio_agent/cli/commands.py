"""The commands and their options."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import click

from . import options as shared
from .config import Config
from .console import STDERR, STDIN, STDOUT, visible
from .execute import Earlier, Run, execute, review
from .options import given, overrides_in, review_target_in, source_in
from .process import run_command
from .source import ConfigSource

_FOR_THE_SERVER = ("overrides", "enable", "disable")


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """A word that is no command is the terminal's prompt."""
        if args[0] in self.commands:
            return super().resolve_command(ctx, args)
        return "", _prompted, args


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    subcommand_metavar="[PROMPT | COMMAND [ARGS]...]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="trio-agent")
@shared.work_options
@shared.approval_option
@shared.image_option
def main(**options: Any) -> None:
    """A coding agent whose turns can be stopped at any instant.

    With no command, this opens the interactive terminal.
    """
    if click.get_current_context().invoked_subcommand is None:
        _open_terminal(options, ())


@click.command()
@click.argument("words", nargs=-1, metavar="PROMPT")
@shared.work_options
@shared.approval_option
@shared.image_option
def _prompted(words: tuple[str, ...], **options: Any) -> None:
    """Open the interactive terminal, and start with a prompt."""
    _open_terminal(given(options), words)


@main.command()
@click.argument("words", nargs=-1, metavar="[THREAD] [PROMPT]")
@shared.resume_options
@shared.work_options
@shared.approval_option
@shared.image_option
def resume(words: tuple[str, ...], **options: Any) -> None:
    """Go on with a stored thread in the terminal: by id or name, the latest, or from a list."""
    wanted, words = (None, words) if options["last"] or not words else (words[0], words[1:])
    earlier = Earlier(wanted=wanted, anywhere=options["anywhere"], fork=False)
    _open_terminal(given(options), words, earlier, pick=not (wanted or options["last"]))


def _open_terminal(
    options: dict[str, Any],
    words: tuple[str, ...],
    earlier: Earlier | None = None,
    *,
    pick: bool = False,
) -> None:
    prompt = _prompt_in(words)
    if options["images"] and not prompt:
        raise click.UsageError("An image needs a prompt to go with.")
    if not (os.isatty(STDIN) and os.isatty(STDOUT)) or os.environ.get("TERM") == "dumb":
        start = f"{prompt!r} is no command, and a" if prompt and not earlier else "A"
        raise click.UsageError(f"{start} conversation needs a terminal. Use `trio-agent exec`.")
    try:
        from .terminal import Launch, interact
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("trio_agent"):
            raise
        raise click.ClickException(
            "For a conversation, install trio-agent with its `terminal` extra."
        ) from error
    launch = Launch(source_in(options), prompt, options["images"], earlier, pick)
    run_command(partial(interact, launch=launch))


def _prompt_in(words: tuple[str, ...]) -> str | None:
    if len(words) > 1:
        raise click.UsageError("The prompt must be one argument. Put it in quotes.")
    return words[0] if words else None


def _config(source: ConfigSource) -> Config:
    config, warnings = source.load()
    for warning in warnings:
        click.echo(f"warning: {visible(warning)}", err=True)
    return config


def _run(options: dict[str, Any], earlier: Earlier | None = None) -> Run:
    source = source_in(options)
    if options["trust"] and source.trust_is_open():
        source.save_trust()
        source = source.trusting()
    takes_colour = os.isatty(STDERR) and not os.environ.get("NO_COLOR")
    return Run(
        config=_config(source),
        source=source,
        as_json=options["as_json"],
        ephemeral=options["ephemeral"],
        coloured=takes_colour if options["color"] == "auto" else options["color"] == "always",
        answer_file=options["output_last_message"],
        earlier=earlier,
    )


@main.command("exec")
@click.argument("words", nargs=-1, metavar="[resume THREAD | fork THREAD | review] [PROMPT]")
@shared.work_options
@shared.script_options
@shared.image_option
@click.option(
    "--output-schema",
    type=click.Path(path_type=Path),
    help="A file with a JSON Schema that the answer must fit.",
)
@shared.resume_options
@shared.review_options
def exec_(words: tuple[str, ...], output_schema: Path | None, **options: Any) -> None:
    """Run one turn. Ctrl-C interrupts it, and the thread can be resumed.

    THREAD is an id, a name or --last. Piped input is the prompt, or is added to it. Exits with 0
    if the turn completed, 1 if it failed, 2 for wrong usage or config, and 130 after Ctrl-C.
    """
    options, verb, earlier = given(options), words[0] if words else None, None
    if verb not in ("resume", "fork") and (options["last"] or options["anywhere"]):
        raise click.UsageError("--last and --all go with resume or fork.")
    if verb == "review":
        if output_schema or options["images"]:
            raise click.UsageError("A review takes no --output-schema and no --image.")
        _review(options, _prompt_in(words[1:]))
    elif options["uncommitted"] or options["base"] or options["commit"]:
        raise click.UsageError("--uncommitted, --base and --commit go with review.")
    if verb in ("resume", "fork"):
        if not (options["last"] or words[1:]):
            raise click.UsageError(f"{verb} needs the id of a stored thread, or --last.")
        wanted, words = (None, words[1:]) if options["last"] else (words[1], words[2:])
        earlier = Earlier(wanted=wanted, anywhere=bool(options["anywhere"]), fork=verb == "fork")
    argument, images = _prompt_in(words), [*options["images"]]
    run = _run(options, earlier)
    run_command(
        partial(execute, run=run, argument=argument, images=images, schema_file=output_schema)
    )


@main.command("review")
@click.argument("instructions", required=False)
@shared.review_options
@shared.work_options
@shared.script_options
def review_(instructions: str | None, **options: Any) -> None:
    """Have a change reviewed, by a model that can only read. Findings do not change the status."""
    _review(given(options), instructions)


def _review(options: dict[str, Any], instructions: str | None) -> None:
    target = review_target_in(options, instructions)
    run_command(partial(review, run=_run(options), target=target))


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
@shared.config_options
def app_server(listen: str, ws_token_file: Path | None, **options: Any) -> None:
    """Serve Codex's app-server protocol, for its SDK and its other clients."""
    from .app_server import address_of, serve

    options = given(options)
    if others := [name for name in options if options[name] and name not in _FOR_THE_SERVER]:
        raise click.UsageError(f"app-server takes no {others[0]} option. Set config keys with -c.")
    address = address_of(listen, ws_token_file)
    run_command(partial(serve, overrides=overrides_in(options), address=address))


@main.command()
@click.argument("prompt", required=False)
@shared.model_options
def quickstart(prompt: str | None, **options: Any) -> None:
    """Watch a real model call a tool, be interrupted, and go on.

    With no key, base URL or provider set, this downloads a small model and runs it here. The
    model gets one tool, which multiplies numbers. With a PROMPT, it runs just that turn.
    """
    from .quickstart import show_first_turns

    options = given(options)
    config = _config(source_in(options))
    if not config.names_a_server:
        config = config.for_local_model(options["model"])
    run_command(partial(show_first_turns, config=config, prompt=prompt))


@main.command()
def demo() -> None:
    """Interrupt a stream, tools and a process tree, and time each. Needs no model."""
    from .demo import show_interrupts

    run_command(show_interrupts)
