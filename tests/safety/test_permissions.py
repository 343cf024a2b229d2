import attrs
import pytest

from trio_agent.safety.permissions import PROTECTED_NAMES, Permissions

pytestmark = pytest.mark.usefixtures("user")


@pytest.fixture
def usual(tmp_path):
    (tmp_path / "project").mkdir()
    return Permissions("workspace-write", tmp_path / "project", temp_folders=[tmp_path / "temp"])


def test_the_roots_and_the_temp_folder_are_writable_and_nothing_else(usual, tmp_path):
    permissions = attrs.evolve(usual, writable_roots=[tmp_path / "extra"])

    for path in ("new/file", ".gitignore", "../extra/file", tmp_path / "temp/file"):
        assert permissions.why_not_write(path) is None
    for path in ("../project-2/file", "new/../../file", "..", "../extra/.git/config"):
        assert permissions.why_not_write(path)
        assert permissions.why_not_read(path) is None
    assert str(usual.root) in permissions.why_not_write("/file")


def test_the_temp_folder_follows_the_environment(monkeypatch):
    monkeypatch.setenv("TMPDIR", "/scratch")
    permissions = Permissions("workspace-write", "/project")

    assert permissions.why_not_write("/scratch/file") is None
    assert permissions.why_not_write("/tmp/file") is None


@pytest.mark.parametrize("name", PROTECTED_NAMES)
def test_settings_are_read_only_unless_granted_by_name(usual, name):
    assert "read-only" in usual.why_not_write(name)
    assert "read-only" in usual.why_not_write(f"{name}/hooks/new")
    assert usual.why_not_read(f"{name}/config") is None
    assert attrs.evolve(usual, writable_roots=[usual.root]).why_not_write(name)
    assert attrs.evolve(usual, writable_roots=[usual.root / name]).why_not_write(name) is None


def test_the_folders_that_a_git_file_leads_to_are_read_only(usual):
    (usual.root / "main/trees/one").mkdir(parents=True)
    (usual.root / "main/trees/one/commondir").write_text("../..\n")
    assert usual.why_not_write("main/config") is None

    (usual.root / ".git").write_text("gitdir: main/trees/one\n")

    assert usual.why_not_write("main/trees/one/HEAD")
    assert usual.why_not_write("main/config")


def test_a_link_is_judged_by_its_target_and_its_own_place(usual, tmp_path):
    (usual.root / "out").symlink_to(tmp_path / "missing")
    (usual.root / "loop").symlink_to("loop")
    (tmp_path / "in").symlink_to(usual.root)

    assert f"leads to {tmp_path / 'missing'}" in usual.why_not_write("out")
    assert usual.why_not_write(tmp_path / "in")
    assert usual.why_not_write(tmp_path / "in/file") is None
    assert usual.why_not_read("loop") is None


@pytest.mark.parametrize("mode", ["read-only", "workspace-write"])
def test_credentials_are_hidden_even_in_the_workspace_or_behind_a_link(mode, user, home):
    (user / ".aws").symlink_to("dotfiles/aws")
    permissions = Permissions(mode, user)

    for path in (".ssh/id", ".codex/auth.json", ".aws/keys", "dotfiles/aws/keys", home / "threads"):
        assert "credentials" in permissions.why_not_read(path)
        assert "credentials" in permissions.why_not_write(path)
    assert permissions.why_not_read(".config/other") is None
    assert permissions.why_not_read("/proc/self/environ")


def test_a_protected_link_does_not_open_a_hidden_path(usual, user):
    (usual.root / ".agents").symlink_to(user / ".ssh/id")

    assert usual.why_not_read(".agents")


def test_a_grant_opens_only_the_hidden_path_that_it_names(usual, user):
    permissions = attrs.evolve(usual, readable_roots=[user, user / ".ssh/config", usual.root])

    assert permissions.why_not_read(user / ".ssh/config") is None
    assert permissions.why_not_write(user / ".ssh/config")
    assert permissions.why_not_read(user / ".ssh/id")
    assert permissions.why_not_write("file") is None


def test_read_only_writes_nothing_and_full_access_anything(usual, user):
    assert "read-only" in attrs.evolve(usual, mode="read-only").why_not_write("file")
    assert attrs.evolve(usual, mode="danger-full-access").why_not_write(user / ".ssh/id") is None


def test_bad_input_is_refused(usual):
    assert "NUL" in usual.why_not_read("a\0b")
    for field in ("network", "writable_roots"):
        with pytest.raises(TypeError, match=r"example\.com"):
            attrs.evolve(usual, **{field: "example.com"})
