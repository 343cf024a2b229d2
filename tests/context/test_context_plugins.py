import pytest
from context_files import read, skill, told, write

from trio_agent.context import PluginError, connector_of, find_plugin, load_plugin, offered

MANIFEST = ".codex-plugin/plugin.json"


@pytest.fixture
def kit(home):
    root = home / "plugins/cache/shop/kit/1.0.0"
    write(root / MANIFEST, {"name": "kit"})
    skill(root / "skills/plan", "Check $calendar.")
    server = {"command": "./serve", "args": ["${PLUGIN_ROOT}/data"]}
    write(root / ".mcp.json", {"mcpServers": {"db": server, "off": {"enabled": False}}})
    write(root / ".app.json", {"apps": {"calendar": {"id": "connector_1"}}})
    write(root / "hooks/hooks.json", {"hooks": {"Stop": []}})
    return root


def test_a_plugin_has_its_parts_in_the_default_places(kit):
    plugin = load_plugin(kit)
    [server] = plugin.mcp_servers

    assert (server.name, server.command, server.args) == ("db", f"{kit}/serve", (f"{kit}/data",))
    assert plugin.connectors == {"calendar": "connector_1"}
    assert plugin.hook_tables == ((kit / "hooks/hooks.json", {"hooks": {"Stop": []}}),)


def test_servers_and_hooks_can_be_inline(tmp_path, monkeypatch):
    monkeypatch.setenv("KIT_TOKEN", "abc")
    server = {"url": "https://mcp.example.com", "bearer_token_env_var": "KIT_TOKEN"}
    fields = {"name": "kit", "mcpServers": {"web": server}, "hooks": [{"Stop": []}]}
    file = write(tmp_path / ".claude-plugin/plugin.json", fields)
    plugin = load_plugin(tmp_path)

    assert plugin.mcp_servers[0].headers == {"Authorization": "Bearer abc"}
    assert plugin.hook_tables == ((file, {"hooks": {"Stop": []}}),)


def test_mentions_of_a_plugin_and_of_its_skill(project, home, kit):
    snapshot = read(project, home=home, plugins=[load_plugin(kit)])
    chosen = snapshot.mentions("[@Kit](plugin://kit@shop)")

    assert "kit:plan" in told(chosen, "plugin")
    assert chosen.servers == {"db", "codex_apps"}
    assert snapshot.mentions("$kit:plan").connectors == {"calendar", "connector_1"}
    assert snapshot.mentions("@kit $plan").notices == ()
    assert snapshot.mentions("[@x](plugin://x@shop)").warnings == ("No plugin x is enabled.",)
    assert snapshot.readable_roots == (kit / "skills",)


def test_a_plugins_skill_cannot_lead_out_of_it(project, user, kit):
    (kit / "skills/out").symlink_to(skill(user / ".ssh/keys").parent)
    snapshot = read(project, plugins=[load_plugin(kit)])

    assert "leads out of the plugin" in snapshot.warnings[0]
    assert snapshot.readable_roots == (kit / "skills",)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (MANIFEST, "{"),
        (MANIFEST, {"name": "a b"}),
        (MANIFEST, {"skills": "./../other"}),
        (MANIFEST, {"skills": "./\0"}),
        (MANIFEST, {"hooks": "hooks/hooks.json"}),
        (".mcp.json", {"db": {}}),
        (".mcp.json", {"db": {"command": ["x"]}}),
        (".mcp.json", {"db": {"command": "x", "cwd": ".."}}),
        (".app.json", {"apps": {"mail": {}}}),
        ("hooks/hooks.json", "[]"),
    ],
)
def test_an_error_names_the_file(kit, name, content):
    file = write(kit / name, content)

    with pytest.raises(PluginError) as caught:
        load_plugin(kit)
    assert str(file) in caught.value.message


def test_the_newest_version_is_found(home, kit):
    for version in ("abc123", "1.9.0", "1.10.0-rc.2", "1.10.0"):
        (kit.parent / version).mkdir()

    assert find_plugin(home, "kit@shop").name == "1.10.0"


@pytest.mark.parametrize("plugin_id", ["kit", "other@shop", "..@shop"])
def test_a_plugin_that_is_not_installed_is_an_error(home, kit, plugin_id):
    with pytest.raises(PluginError, match=plugin_id):
        find_plugin(home, plugin_id)


def test_only_the_tools_of_selected_connectors_are_offered(project):
    selected = read(project).mentions("[$team-calendar](app://connector_7)").connectors

    assert offered("mcp__codex_apps__team_calendar_add", selected)
    assert not offered("mcp__codex_apps__team_calendars_add", selected)
    assert not offered("mcp__codex_apps__mail_send", ())
    assert offered("mcp__other__mail_send", ())
    assert connector_of("mcp__codex_apps__mail_send") == "mail"
    assert connector_of("exec_command") is None
