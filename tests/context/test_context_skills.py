import shutil

import pytest
from context_files import read, skill, told, write

from trio_agent.safety.permissions import Permissions


def test_the_users_skills_need_a_home_and_only_they_are_opened(project, home, user):
    for number, root in enumerate((".trio-agent", ".codex", ".agents")):
        skill(project / root / f"skills/group/own{number}")
    mine = skill(home / "skills/mine")
    skill(user / ".agents/skills/shared")
    linked = skill(user / ".claude/skills/linked")
    (home / "skills/linked").symlink_to(linked.parent)
    snapshot = read(project, home=home)
    opened = Permissions("read-only", project, readable_roots=snapshot.readable_roots)

    assert told(read(project), "skills").count("\n- ") == 3
    assert told(snapshot, "skills").count("\n- ") == 6
    assert opened.why_not_read(mine) is opened.why_not_read(linked) is None
    assert opened.why_not_read(home / "config.toml")
    assert opened.why_not_read(user / ".claude/settings.json")


def test_the_nearest_skill_has_the_name_and_a_link_reaches_another(project):
    far = skill(project / ".agents/skills/lint", "Far.")
    skill(project / "a/.agents/skills/lint", "Near.")
    snapshot = read(project / "a")

    assert "Near." in told(snapshot.mentions("$lint"), "skill")
    assert "Far." in told(snapshot.mentions(f"[$lint]({far})"), "skill")
    assert snapshot.mentions("[$gone](/gone/SKILL.md)").warnings


@pytest.mark.parametrize(
    "text",
    [
        "No front matter",
        "---\nname: x\n---",
        "---\n- a list\n---",
        "---\ndescription: [a, b]\n---",
        "---\ndescription: a: b\n---",
        "---\ndescription: 2020-13-45\n---",
        "---\ndescription: !!python/name:os.getcwd\n---",
        "---\ndescription: d\na: &a {k: v}\nb: {<<: [*a, *a]}\n---",
        f"---\ndescription: d\na: {'[' * 30}{']' * 30}\n---",
        f"---\ndescription: d\nname: {'n' * 65}\n---",
        "---\ndescription: d\n---\n" + "x" * 140_000,
    ],
    ids=lambda text: text[:36],
)
def test_a_broken_skill_is_one_warning_that_names_it(project, text):
    broken = write(project / ".agents/skills/broken/SKILL.md", text)
    write(project / ".agents/skills/x/SKILL.md", "\ufeff---\r\nname: ok\r\ndescription: D\r\n---")
    snapshot = read(project)

    assert [str(broken) in warning for warning in snapshot.warnings] == [True]
    assert "- ok: D" in told(snapshot, "skills")


def test_the_search_survives_loops_and_is_bounded(project):
    root = project / ".agents/skills"
    skill(root / "1/2/3/4/5/found")
    skill(root / "1/2/3/4/5/6/deep")
    (root / "loop").symlink_to(root)
    assert told(read(project), "skills").count("\n- ") == 1

    for number in range(2001):
        (root / f"file{number}").touch()
    assert "stopped after 2,000" in read(project).warnings[0]


def test_a_long_list_is_shortened_and_then_cut(project):
    for number in range(110):
        skill(project / f".agents/skills/s{number:03}", description="d" * 200)
    snapshot = read(project)

    assert len(told(snapshot, "skills")) < 21_000
    assert "of 110 skills" in snapshot.warnings[0]
    assert snapshot.mentions("$s109").notices
    mentions = snapshot.mentions(" ".join(f"$s{number:03}" for number in range(20)))
    assert (len(mentions.notices), len(mentions.warnings)) == (16, 1)


@pytest.mark.parametrize(
    ("text", "count"),
    [("$lint", 1), ("($lint), $lint", 1), ("$lint: go", 1), ("$linter a$lint $$lint $PATH", 0)],
)
def test_a_mention_needs_no_file(project, text, count):
    skill(project / ".agents/skills/lint")
    skill(project / ".agents/skills/PATH")
    snapshot = read(project)
    shutil.rmtree(project)

    assert len(snapshot.mentions(text).notices) == count


@pytest.mark.parametrize("piece", ["[$a](", "[$", "$a"])
def test_a_mention_is_found_after_a_megabyte_of_near_misses(project, piece):
    skill(project / ".agents/skills/lint")

    assert read(project).mentions(piece * (1_000_000 // len(piece)) + " $lint").notices


def test_a_skill_can_be_unlisted_and_need_servers(project):
    file = skill(project / ".agents/skills/ship", "Look in [$mail](app://mail).")
    write(
        file.parent / "agents/openai.yaml",
        "policy: {allow_implicit_invocation: false}\n"
        "dependencies: {tools: [{type: mcp, value: github}, {type: cli, value: gh}]}",
    )
    snapshot = read(project)

    assert told(snapshot, "skills") == ""
    assert snapshot.mentions("$ship").servers == {"github", "codex_apps"}
    assert snapshot.mentions("$ship").connectors == {"mail"}
