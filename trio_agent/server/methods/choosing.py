"""Applies what a request says about a thread's folder, config and settings."""

import attrs

from ... import Settings
from ...models.staying import provider_to_ask_for
from ..rpc import Json, RpcError, optional
from ..setup import Choices, ThreadSetup
from ..thread import LoadedThread
from ..wire.settings import sandbox_keys, settings_in
from .base import PREFERENCES, Call
from .providers import staying_with, warn_if_moved

_COMMON = ("approvalPolicy", "approvalsReviewer", "cwd", "model", *PREFERENCES)
THREAD_CHOICES = (
    *_COMMON,
    *("baseInstructions", "config", "developerInstructions", "modelProvider", "sandbox"),
)
TURN_CHOICES = (*_COMMON, "effort", "sandboxPolicy", "summary")
RIGHTS = ("sandbox_mode", "approval_policy", "approvals_reviewer")

_SETTING_OF_KEY = {
    **{name: name for name in (*RIGHTS, "model")},
    "model_reasoning_effort": "reasoning_effort",
    "model_reasoning_summary": "reasoning_summary",
}
_AS_KEYS = {"modelProvider": "model_provider", "developerInstructions": "developer_instructions"}


def choices_in(call: Call, before: Choices) -> Choices:
    params = call.params
    keys = _config_in(call)
    for name, key in _AS_KEYS.items():
        if (value := optional(params, name)) is not None:
            keys[key] = value
    if last := before.config.get("model_provider"):
        wanted = provider_to_ask_for(last, address_named="openai_base_url" in keys)
        if wanted != last:
            keys.setdefault("model_provider", wanted)
    keys |= sandbox_keys(params)
    cwd, instructions = optional(params, "cwd"), optional(params, "baseInstructions")
    return Choices(
        cwd=before.cwd if cwd is None else call.threads.cwd / cwd,
        config={key: value for key, value in before.config.items() if key not in keys} | keys,
        instructions=before.instructions if instructions is None else instructions,
    )


def _config_in(call: Call) -> Json:
    config = optional(call.params, "config", Json) or {}
    return {key: value for key, value in config.items() if value is not None}


def settings_named_in_config(call: Call) -> set[str]:
    keys = {key.partition(".")[0].strip(" \t\"'") for key in _config_in(call)}
    return {name for key, name in _SETTING_OF_KEY.items() if key in keys}


def _changes_in(call: Call, setup: ThreadSetup) -> Settings:
    """A key of the request's config counts even if the last config had the same value."""
    configured = Settings(sandbox_mode=setup.workspace.sandbox_mode, reasoning_summary="").updated(
        setup.settings
    )
    named = {name: getattr(configured, name) for name in settings_named_in_config(call)}
    return Settings(**named).updated(settings_in(call.params))


def with_model(call: Call, choices: Choices) -> Choices:
    """In the config, so that the keys about the model's window apply to it."""
    model = optional(call.params, "model")
    return attrs.evolve(choices, config={**choices.config, "model": model}) if model else choices


async def apply_choices(call: Call, thread: LoadedThread) -> Settings:
    """Open the session anew if it must be. Return the changes that any session can take."""
    old = thread.outfit
    choices = choices_in(call, old.choices)
    if choices == old.choices and not (thread.outdated and not thread.is_busy):
        return _changes_in(call, old.setup)
    with staying_with(call, old.settings.provider):
        new = await call.threads.outfit_for(choices, Settings())
    choices = new.choices
    changes = _changes_in(call, new.setup)
    if new.setup.options == old.setup.options and _other_keys(choices) == _other_keys(old.choices):
        thread.outfit, thread.outdated = attrs.evolve(old, choices=choices), False
        return changes
    if thread.is_busy:
        raise RpcError(
            "The folder, the sandbox's bounds and the config cannot change while a turn, a "
            "background terminal, a sub-agent or a realtime conversation of this thread is running."
        )
    # What earlier requests chose stays, unless the config now says something else.
    from_config = {
        name: value
        for name, value in attrs.asdict(new.settings, recurse=False).items()
        if value != getattr(old.setup.settings, name)
    }
    if choices.config.get("sandbox_mode") == old.choices.config.get("sandbox_mode"):
        from_config.pop("sandbox_mode", None)  # a move to a trusted folder must not widen it
    settings = attrs.evolve(thread.session.settings, **from_config).updated(changes)
    await call.threads.reopen(thread, attrs.evolve(new, settings=settings))
    warn_if_moved(call, old.settings.provider, new)
    return changes


def _other_keys(choices: Choices) -> Json:
    """Those that may bear on the model's server, which the session's options do not show."""
    return {key: x for key, x in choices.config.items() if not key.startswith("sandbox_")}
