"""Reading hooks.json and tables like it."""

import json
import os

import pytest

from trio_agent.hooks import Hook, HooksError, hooks_from, load_hooks

TRUE = {"type": "command", "command": "true"}


def stop(**fields):
    return json.dumps({"hooks": {"Stop": [{"hooks": [TRUE | fields]}]}})


def test_a_file_from_windows_is_read(tmp_path):
    entry = TRUE | {"timeout": 5, "onFailure": "continue", "statusMessage": "Checking"}
    table = {"PreToolUse": [{"matcher": "Bash", "hooks": [entry, TRUE]}]}
    file = tmp_path / "hooks.json"
    file.write_text(json.dumps({"hooks": table}, indent=2), "utf-8-sig", newline="\r\n")

    assert load_hooks(file) == [
        Hook("PreToolUse", "true", matcher="Bash", timeout=5, on_failure="continue"),
        Hook("PreToolUse", "true", matcher="Bash", timeout=600, on_failure="block"),
    ]
    assert hooks_from(table, "config.toml") == load_hooks(file)
    file.write_text(json.dumps(table), "utf-16")  # as PowerShell saves it
    assert hooks_from(table, "config.toml") == load_hooks(file)
    assert hooks_from(table, "plugin", {"ROOT": "/p"})[0].env == {"ROOT": "/p"}


def test_only_a_missing_file_is_empty(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("absent")

    assert load_hooks(tmp_path / "absent") == []
    for path in (tmp_path, tmp_path / "fifo", tmp_path / "link"):
        with pytest.raises(HooksError, match=path.name):
            load_hooks(path)


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("", "line 1 column 1"),
        ('{\n"hooks": {,}}', "line 2 column 11"),
        ("[]", "the top level: Expected an object"),
        ('{"Stop": [], "Stop": []}', "'Stop' appears twice"),
        ('{"hooks": {"Stop": {}}}', "hooks.Stop: Expected a list"),
        (json.dumps({"Stop": [TRUE]}), "Stop[0].hooks: Expected a list"),
        (json.dumps({"Stop": [{"matcher": "(", "hooks": [TRUE]}]}), "not a regular expression"),
        (stop(type=None), "hooks.Stop[0].hooks[0].type"),
        (stop(command=["true"]), "hooks.Stop[0].hooks[0].command"),
        (stop(timeout="5"), "hooks.Stop[0].hooks[0]: The timeout"),
        (stop(**{"async": "yes"}), "hooks.Stop[0].hooks[0].async"),
    ],
)
def test_a_malformed_file_is_named_with_the_place(tmp_path, text, place):
    file = tmp_path / "hooks.json"
    file.write_text(text)

    with pytest.raises(HooksError) as raised:
        load_hooks(file)

    assert str(file) in raised.value.message
    assert place in raised.value.message


def test_what_is_unsupported_gives_a_warning():
    entries = [{"type": "prompt"}, TRUE | {"async": True}, TRUE | {"timeuot": 1}]
    table = {"Notification": [], "state": {}, "PreToolUse": [{"hooks": entries}]}
    warnings = []

    hooks = hooks_from(table, "here", warn=warnings.append)

    assert [hook.on_failure for hook in hooks] == ["continue", "block"]
    assert [warning.partition(":")[0] for warning in warnings] == [
        "here, at Notification",
        "here, at PreToolUse[0].hooks[0]",
        "here, at PreToolUse[0].hooks[1]",
        "here, at PreToolUse[0].hooks[2].timeuot",
    ]
