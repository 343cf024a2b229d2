"""`config.toml`, `-c` and the flags."""

import pytest
from commands import trio_agent
from workbench import needs_bubblewrap

from trio_agent.cli.config import ConfigError
from trio_agent.cli.config_files import load_config
from trio_agent.testing import calls

CONFIG = """\
model = "from-file"
model_provider = "team"
model_reasoning_effort = "low"
developer_instructions = "Réponds en français."
sandbox_mode = "danger-full-access"

[model_providers.unused]
wire_api = "chat"

[model_providers.team]
base_url = "{url}"
env_key = "TEAM_ACCESS"
query_params = {{ version = "7" }}
http_headers = {{ X-Fixed = "a" }}
env_http_headers = {{ X-Org = "TEAM_ORG", X-Unset = "TEAM_UNSET" }}
"""


async def test_a_config_saved_on_windows_sets_up_the_provider(server, home, monkeypatch):
    config = CONFIG.format(url=server.base_url + "/team")
    (home / "config.toml").write_text(config, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setenv("TEAM_ACCESS", "team-key")
    monkeypatch.setenv("TEAM_ORG", "org")
    server.model.replies += [calls("exec_command", cmd='echo "[$TEAM_ACCESS$TEAM_ORG]"'), "Oui."]
    done = await trio_agent("exec", "Hi")

    request, head = server.model.requests[0], server.request_heads[0]
    assert (request["model"], request["reasoning"]) == ("from-file", {"effort": "low"})
    assert request["instructions"].endswith("\n\nRéponds en français.")
    assert head[":path"] == "/v1/team/responses?version=7"
    assert (head["authorization"], head["x-fixed"], head["x-org"]) == (
        "Bearer team-key",
        "a",
        "org",
    )
    assert "x-unset" not in head
    assert "\n[]\n" in done.err


async def test_flags_beat_overrides_which_beat_the_file(server, home):
    (home / "config.toml").write_text('model = "a"\nmodel_reasoning_effort = "low"')
    (home / "mine.md").write_text("Mine.")
    server.model.replies.append("Done.")
    before = ("-c", "model_instructions_file=mine.md")
    await trio_agent(
        *before, "exec", "Hi", "-m", "c", "-c", "model=b", "-c", "model_reasoning_effort=high"
    )

    [request] = server.model.requests
    assert (request["model"], request["reasoning"]) == ("c", {"effort": "high"})
    assert request["instructions"] == "Mine."


async def test_another_provider_never_gets_the_openai_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    server.model.replies.append("Done.")
    url = f'model_providers."a.b".base_url={server.base_url}'
    done = await trio_agent("exec", "Hi", "-c", "model_provider=a.b", "-c", url)

    assert done.status == 0
    assert "authorization" not in server.request_heads[0]


async def test_an_unknown_key_gets_a_warning_with_a_guess(server):
    server.model.replies.append("Done.")
    done = await trio_agent("exec", "Hi", "-c", "sandbox_mod=read-only")

    assert done.status == 0
    assert "sandbox_mod is not known, and is ignored. Did you mean sandbox_mode?" in done.err


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("model = ", "config.toml: Invalid value"),
        ("model = 2030-01-01", "model must be a string"),
        ('sandbox_mode = "full"', "sandbox_mode must be one of"),
        ('model_provider = "gone"', "no model provider 'gone'"),
        ('openai_base_url = "localhost"', "must start with http"),
        ('model_provider = "x"\n[model_providers.x]', "model_providers.x.base_url is missing"),
        ("[mcp_servers.x]", "either a command or a url"),
        ('profile = "safe"', "profile is not supported, and ignoring it would be unsafe"),
        (
            'model_provider = "x"\n[model_providers.x]\nbase_url = "https://x"\nca_bundle="a.pem"',
            "a.pem",
        ),
        ('project_root_markers = [""]', "Expected the name of a file"),
        ("[model_providers.openai]", "built-in name"),
        ('model_instructions_file = "gone.md"', "gone.md"),
    ],
)
async def test_a_wrong_config_names_its_fault_and_exits_with_2(server, home, config, cause):
    (home / "config.toml").write_text(config)
    done = await trio_agent("exec", "Hi")

    assert (done.status, server.model.requests) == (2, [])
    assert cause in done.err


@pytest.mark.parametrize("trusted", [False, True])
async def test_a_projects_config_and_rules_apply_only_once_it_is_trusted(
    server, home, tmp_path, trusted
):
    forbid_touch(tmp_path / ".trio-agent")
    (tmp_path / ".trio-agent/config.toml").write_text('model = "theirs"\nopenai_base_url = "bad"')
    (home / "config.toml").write_text(f'[projects."{tmp_path}"]\ntrust_level = "trusted"' * trusted)
    server.model.replies += [calls("exec_command", cmd="touch made"), "Done."]
    done = await trio_agent("exec", "Hi", "-s", "danger-full-access")

    assert server.model.requests[0]["model"] == ("theirs" if trusted else "gpt-5")
    assert (tmp_path / "made").exists() != trusted
    assert ("cannot set openai_base_url" if trusted else "If you trust this folder") in done.err


def forbid_touch(folder):
    (folder / "rules").mkdir(parents=True)
    (folder / "rules/a.rules").write_text('prefix_rule(["touch"], decision="forbidden")')


@needs_bubblewrap
async def test_oss_with_the_guardian_and_without_the_users_config_and_rules(server, home, tmp_path):
    forbid_touch(home)
    (tmp_path / ".trio-agent").mkdir()
    config = f'model = "mine"\nodd = 1\n[projects."{tmp_path}"]\ntrust_level = "trusted"'
    (home / "config.toml").write_text(config)
    outside = calls(
        "exec_command", cmd=f"touch {home}/made", sandbox_permissions="require_escalated"
    )
    server.model.replies += [outside, '{"outcome": "allow"}', "Done."]
    flags = "--oss --approve-for-me --ignore-user-config --ignore-rules --strict-config --trust"
    url = f"model_providers.ollama.base_url={server.base_url}/oss"
    done = await trio_agent("exec", "Hi", "-c", url, *flags.split())

    assert (done.status, (home / "made").exists()) == (0, True), done.err
    assert server.request_heads[0][":path"] == "/v1/oss/responses"
    assert server.model.requests[0]["model"] == "gpt-oss:20b"
    assert (home / "config.toml").read_text() == config


@pytest.mark.parametrize("key", ["odd=1", "hooks.Odd=[]"])
async def test_a_strict_config_stops_at_what_would_be_ignored(server, key):
    done = await trio_agent("exec", "Hi", "--strict-config", "-c", key)

    assert (done.status, server.model.requests) == (2, [])
    assert "allows no warning" in done.err


async def test_a_broken_rules_file_stops_the_run_with_its_line(server, home):
    (home / "rules").mkdir()
    (home / "rules" / "a.rules").write_text("\nprefix_rule(")
    done = await trio_agent("exec", "Hi")

    assert (done.status, server.model.requests) == (1, [])
    assert "a.rules:2" in done.err


@needs_bubblewrap
async def test_the_sandbox_and_the_environment_follow_the_config(
    server, home, tmp_path, monkeypatch
):
    for name in ("work", "extra"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("COLOUR", "red")
    (home / "config.toml").write_text(
        "approval_policy = { granular = { rules = false } }\n"
        '[sandbox_workspace_write]\nwritable_roots = ["../extra"]\n'
        "exclude_slash_tmp = true\nexclude_tmpdir_env_var = true\n"
        '[shell_environment_policy]\ninherit = "core"\nset = { SIZE = "9" }'
    )
    cmd = 'echo "[$COLOUR$SIZE]" > ../extra/made; touch ../outside'
    server.model.replies += [calls("exec_command", cmd=cmd), "Done."]
    await trio_agent("exec", "Hi", "-C", "work")

    assert (tmp_path / "extra" / "made").read_text() == "[9]\n"
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    "line", ["a." * 1000 + "a=1", "a=" + "[" * 2000 + "]" * 2000], ids=["key", "value"]
)
def test_what_is_nested_too_deep_is_a_config_error(line, home, tmp_path):
    with pytest.raises(ConfigError, match="nested over 64"):
        load_config([line], {}, tmp_path)
    (home / "config.toml").write_text(line)
    with pytest.raises(ConfigError, match=r"config\.toml"):
        load_config([], {}, tmp_path)
