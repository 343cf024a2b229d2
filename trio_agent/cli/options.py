"""The options that several commands share, under Codex's names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..protocol.review import BaseBranch, Commit, CustomReview, ReviewTarget, UncommittedChanges
from ..protocol.settings import SANDBOX_MODES
from .config_files import Table
from .source import ConfigSource

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)


def _together[F: Callable[..., None]](*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def _not_empty(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    """A script's unset variable must not choose the default in silence."""
    if value == "":
        raise click.BadParameter("It is empty.")
    return value


def _flag(*names: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, is_flag=True, help=help)


config_options = _together(
    click.option(
        "-c",
        "--config",
        "overrides",
        multiple=True,
        metavar="KEY=VALUE",
        help="Set a key of config.toml, such as model_reasoning_effort=high.",
    ),
    click.option("--enable", multiple=True, metavar="FEATURE", help="Switch a feature on."),
    click.option("--disable", multiple=True, metavar="FEATURE", help="Switch a feature off."),
)
model_options = _together(
    click.option("-m", "--model", help="The model's name, or with --local a GGUF file."),
    click.option(
        "--base-url",
        metavar="URL",
        callback=_not_empty,
        help="A server with the Responses API. The key comes from OPENAI_API_KEY.",
    ),
    _flag("--local", help="Run a small model on this machine."),
    _flag("--oss", help="Use Ollama on this machine, or what --local-provider names."),
    click.option("--local-provider", type=click.Choice(["ollama", "lmstudio"]), help="For --oss."),
    click.option("-p", "--profile", help="Read PROFILE.config.toml on top of config.toml."),
    _flag("--ignore-user-config", help="Do not read your config.toml."),
    _flag("--strict-config", help="Stop at anything in the config that would be ignored."),
    config_options,
)
work_options = _together(
    model_options,
    click.option("-C", "--cd", "folder", type=_FOLDER, help="The folder to work in."),
    click.option("--add-dir", multiple=True, type=_FOLDER, help="Another folder to write in."),
    click.option(
        "-s",
        "--sandbox",
        type=click.Choice(SANDBOX_MODES),
        help="What commands and patches may touch. Default: workspace-write.",
    ),
    _flag("--approve-for-me", help="Let the Guardian decide approvals, under workspace-write."),
    _flag(
        "--dangerously-bypass-approvals-and-sandbox",
        "--yolo",
        "bypass",
        help="No sandbox and no questions. For a machine that is itself a sandbox.",
    ),
    _flag("--ignore-rules", help="Read no .rules files."),
    click.option("--skip-git-repo-check", is_flag=True, hidden=True),  # there is no such check
)
image_option = click.option(
    "-i", "--image", "images", multiple=True, help="An image's path or URL. Repeatable."
)
approval_option = click.option(
    "-a",
    "--ask-for-approval",
    type=click.Choice(["untrusted", "on-failure", "on-request", "never"]),
    help="When you are asked. Default: on-request.",
)
resume_options = _together(
    _flag("--last", help="Take the latest thread of this folder."),
    _flag("--all", "anywhere", help="Count the threads of other folders too."),
)
script_options = _together(
    _flag("--json", "--experimental-json", "as_json", help="Print events as JSON Lines."),
    click.option(
        "-o", "--output-last-message", type=_FILE, help="Also write the last message to this file."
    ),
    click.option(
        "--color",
        type=click.Choice(["auto", "always", "never"]),
        default="auto",
        help="Whether the progress on stderr has colour.",
    ),
    _flag("--ephemeral", help="Do not store the thread."),
    _flag("--trust", help="Trust this folder's own config, from now on."),
    click.option("--thread-source", hidden=True),  # it only feeds Codex's analytics
)
review_options = _together(
    _flag("--uncommitted", help="Review staged, unstaged and new files: the default."),
    click.option(
        "--base",
        metavar="BRANCH",
        callback=_not_empty,
        help="Review what would be merged into this branch.",
    ),
    click.option("--commit", metavar="SHA", callback=_not_empty, help="Review one commit."),
    click.option("--title", hidden=True),  # the reviewer reads the commit's own
)


def given(own: dict[str, Any]) -> dict[str, Any]:
    """A command's options, together with those that stood before its name."""
    options = dict(click.get_current_context().find_root().params)
    for name, value in own.items():
        before = options.get(name)
        options[name] = (*before, *value) if isinstance(before, tuple) else value or before
    return options


def overrides_in(options: dict[str, Any]) -> tuple[str, ...]:
    return (
        *options["overrides"],
        *(f"features.{name}=true" for name in options["enable"]),
        *(f"features.{name}=false" for name in options["disable"]),
    )


def source_in(options: dict[str, Any]) -> ConfigSource:
    return ConfigSource(
        folder=options["folder"] or Path(),
        overrides=overrides_in(options),
        flags=_keys_in(options),
        local=bool(options["local"]),
        profile=options["profile"],
        more_roots=options["add_dir"],
        ignore_user_config=bool(options["ignore_user_config"]),
        ignore_rules=bool(options["ignore_rules"]),
        strict=bool(options["strict_config"]),
    )


def _keys_in(options: dict[str, Any]) -> Table:
    oss = options["local_provider"] or (options["oss"] and "ollama")
    if sum(map(bool, (options["local"], options["base_url"], oss))) > 1:
        raise click.UsageError("Choose one of --local, --base-url and --oss.")
    if options["bypass"] and (options["approve_for_me"] or options["ask_for_approval"]):
        raise click.UsageError("With approvals bypassed, nobody can be chosen to give them.")
    if options["bypass"] and options["sandbox"] not in (None, "danger-full-access"):
        raise click.UsageError(f"With the sandbox bypassed, it cannot be {options['sandbox']}.")
    keys = {
        "model": options["model"],
        "openai_base_url": options["base_url"],
        "model_provider": "openai" if options["base_url"] else oss,
        "sandbox_mode": options["sandbox"],
        "approval_policy": options["ask_for_approval"],
    }
    if options["approve_for_me"]:
        keys["approvals_reviewer"] = "auto_review"
        keys["approval_policy"] = keys["approval_policy"] or "on-request"
        keys["sandbox_mode"] = keys["sandbox_mode"] or "workspace-write"
    if options["bypass"]:
        keys |= {"sandbox_mode": "danger-full-access", "approval_policy": "never"}
    return {key: value for key, value in keys.items() if value}


def review_target_in(options: dict[str, Any], instructions: str | None) -> ReviewTarget:
    base, commit = options["base"], options["commit"]
    try:
        targets: list[ReviewTarget] = [
            *([UncommittedChanges()] if options["uncommitted"] else []),
            *([BaseBranch(base)] if base else []),
            *([Commit(commit)] if commit else []),
            *([CustomReview(instructions)] if instructions else []),
        ]
    except ValueError as error:
        raise click.UsageError(f"{base or commit!r} is not a branch or a commit.") from error
    if len(targets) > 1:
        raise click.UsageError("Choose one of --uncommitted, --base, --commit and INSTRUCTIONS.")
    return next(iter(targets), UncommittedChanges())
