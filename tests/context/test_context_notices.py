import os
import re
from datetime import date

import pytest
from context_files import read, reader, skill, told, write

from trio_agent.context import CONTEXT_KINDS, ContextOptions, ProjectContext, withdrawn
from trio_agent.protocol.settings import GranularApproval, Settings
from trio_agent.safety.permissions import Permissions


def test_each_kind_comes_once_and_is_the_same_in_another_session(project):
    write(project / "AGENTS.md", "Use tabs.")
    skill(project / ".agents/skills/lint")
    before = date.today()
    snapshot = read(project)

    assert tuple(notice.kind for notice in snapshot.notices) == CONTEXT_KINDS
    assert snapshot.notices[:3] == read(project).notices[:3]
    assert all("replaces any earlier" in notice.text for notice in snapshot.notices)
    assert re.search(f"{project}\n.*({before}|{date.today()})", told(snapshot, "environment"), re.S)
    assert tuple(withdrawn(kind).kind for kind in CONTEXT_KINDS) == CONTEXT_KINDS


@pytest.mark.parametrize(
    ("mode", "network", "policy", "said", "escalates"),
    [
        ("workspace-write", False, None, "Writable roots: {project}", True),
        ("workspace-write", ["*.example.com"], "untrusted", "only *.example.com", True),
        ("workspace-write", True, "never", "Network: on", False),
        ("read-only", False, "on-failure", "Writable roots: none", True),
        ("read-only", False, GranularApproval(sandbox_approval=False), ": leaving the", False),
        ("danger-full-access", False, None, "no sandbox", False),
    ],
)
def test_the_model_is_told_its_permissions(project, mode, network, policy, said, escalates):
    snapshot = ProjectContext(project, ContextOptions()).read(
        Permissions(mode, project, network=network), Settings(approval_policy=policy)
    )

    assert said.format(project=project) in told(snapshot, "permissions")
    assert ("require_escalated" in told(snapshot, "permissions")) == escalates


def test_instructions_run_from_home_and_the_root_down(project, home):
    write(project.parent / "AGENTS.md", "=above")
    write(home / "AGENTS.md", "=home")
    write(project / "AGENTS.md", "=root")
    write(project / "a/AGENTS.md", "=overridden")
    write(project / "a/AGENTS.override.md", "=override")
    write(project / "a/b/TEAM.md", "=fallback")
    write(project / "a/b/c/AGENTS.md", "=below")

    def found(**options):
        return re.findall(r"^=(\w+)", told(read(project / "a/b", **options), "agents_md"), re.M)

    assert found() == ["root", "override"]
    assert found(home=home, project_doc_max_bytes=0) == ["home"]
    assert found(home=home) == ["home", "root", "override"]
    assert found(project_root_markers=[], project_doc_fallback_filenames=["TEAM.md"]) == [
        "fallback"
    ]


def test_the_deepest_file_is_cut_between_characters_with_one_warning(project):
    write(project / "AGENTS.md", "12345")
    deepest = write(project / "a/AGENTS.md", "ééé")
    again = reader(project / "a", project_doc_max_bytes=8)
    snapshot = again()

    assert "(only its start):\né\n" in told(snapshot, "agents_md")
    assert [str(deepest) in warning for warning in snapshot.warnings] == [True]
    assert again().warnings == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_other_encodings_and_line_ends_are_read(project, encoding):
    write(project / "AGENTS.md", "café\r\n“thé”\reau".encode(encoding))

    assert ":\ncafé\n“thé”\neau\n" in told(read(project), "agents_md")


def test_a_file_is_opened_again_only_when_it_changes(project, monkeypatch):
    monkeypatch.setattr("trio_agent.context.files._SETTLING_NS", -1)
    file = write(project / "AGENTS.md", "Tabs.")
    again = reader(project)
    again()

    with monkeypatch.context() as patch:
        patch.delattr(os, "open")
        assert "Tabs." in told(again(), "agents_md")
    write(file, "Spaces.")
    assert "Spaces." in told(again(), "agents_md")
    file.unlink()
    assert told(again(), "agents_md") == ""


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
def test_a_link_to_credentials_is_not_read(project, user, mode):
    (project / "AGENTS.md").symlink_to(skill(user / ".ssh"))
    (project / ".agents").mkdir()
    (project / ".agents/skills").symlink_to(user / ".ssh")
    snapshot = read(project, mode=mode)

    assert told(snapshot, "agents_md") == told(snapshot, "skills") == ""
    assert ["sandbox hides" in warning for warning in snapshot.warnings] == [True, True]
    assert snapshot.readable_roots == ()


@pytest.mark.parametrize(
    "make",
    [os.mkfifo, os.mkdir, lambda path: path.symlink_to(os.devnull), lambda p: p.symlink_to(p)],
    ids=["fifo", "folder", "device", "loop"],
)
def test_what_is_not_a_file_is_a_warning(project, make):
    make(project / "AGENTS.md")
    snapshot = read(project)

    assert told(snapshot, "agents_md") == ""
    assert [str(project / "AGENTS.md") in warning for warning in snapshot.warnings] == [True]


@pytest.mark.parametrize(
    "options",
    [
        {"project_root_markers": ".git"},
        {"project_doc_max_bytes": -1},
        {"project_doc_fallback_filenames": ["../notes"]},
        {"plugins": ["a/folder"]},
    ],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises((TypeError, ValueError)):
        ContextOptions(**options)
