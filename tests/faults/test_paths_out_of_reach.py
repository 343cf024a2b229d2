"""What cannot be looked at is reported, and never taken to be absent."""

import pytest

from nurseries.processes import open_spawner
from trio_agent import FileStore, StoreError
from trio_agent.cli.config import ConfigError
from trio_agent.cli.config_files import load_config
from trio_agent.context import PluginError, find_plugin
from trio_agent.hooks import HooksError, load_hooks
from trio_agent.patches import DiffTracker, DiffUnavailable
from trio_agent.protocol.images import load_image
from trio_agent.safety.permissions import Permissions
from trio_agent.safety.policy import RulesError, load_rules

CAUSE = "name too long"


def out_of_reach(path):
    """As if permission were denied, which it never is to root."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to("x" * 300)
    return path


def test_rules(tmp_path):
    with pytest.raises(RulesError, match=CAUSE):
        load_rules([out_of_reach(tmp_path / "home") / "rules"])


def test_hooks(tmp_path):
    with pytest.raises(HooksError, match=CAUSE):
        load_hooks(out_of_reach(tmp_path / "home") / "hooks.json")


def test_a_projects_folder_matters_only_once_it_is_trusted(tmp_path):
    out_of_reach(tmp_path / ".trio-agent")
    load_config([], {}, tmp_path)
    with pytest.raises(ConfigError, match=CAUSE):
        load_config([], {"projects": {str(tmp_path): {"trust_level": "trusted"}}}, tmp_path)


def test_a_plugins_newest_version(tmp_path):
    out_of_reach(tmp_path / "plugins/cache/shop/kit/2.0").with_name("1.0").mkdir()
    with pytest.raises(PluginError, match=CAUSE):
        find_plugin(tmp_path, "kit@shop")


def test_an_image(tmp_path):
    assert load_image(out_of_reach(tmp_path / "a.png")).problem.endswith(f"{CAUSE}.")


async def test_an_archive_that_may_hold_the_new_threads_id(tmp_path):
    out_of_reach(tmp_path / "archived")
    with pytest.raises(StoreError, match=CAUSE):
        await FileStore(tmp_path).create("thread")


async def test_a_repository(tmp_path):
    out_of_reach(tmp_path / ".git")
    async with open_spawner() as spawner:
        tracker = DiffTracker(tmp_path, spawner, Permissions("workspace-write", tmp_path))
        await tracker.start()
        with pytest.raises(DiffUnavailable, match=CAUSE):
            await tracker.diff()
