"""Loading rules files, and adding to them."""

import fcntl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from trio_agent.safety.policy import Rules, RulesError, interpreter, load_rules, save_rule, saving

FORBID_PUSH = 'prefix_rule(["git", "push"], "forbidden")\n'


@pytest.fixture
def file(tmp_path):
    return tmp_path / "default.rules"


@pytest.fixture
def load(file):
    def load(text):
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_rules([file])

    return load


def test_a_folder_is_read_in_name_order_and_a_missing_path_is_skipped(tmp_path):
    for name in ["b.rules", "a.rules", "c.txt", ".#a.rules"]:
        (tmp_path / name).write_text(f'prefix_rule(["{name}"])')

    rules = load_rules([tmp_path / "missing", tmp_path])

    assert list(map(str, rules.prefixes)) == ["a.rules", "b.rules"]


def test_a_file_is_a_program_and_may_come_from_windows(load):
    rules = load(
        "\ufeffdef forbid(name):\r\n"
        '    prefix_rule(pattern=[name], decision="forbidden", justification=f"No {name}.")\r\n'
        'for name in ["scp", "ftp"]:\r\n'
        "    forbid(name)\r\n"
    )

    assert rules.judge("ftp x").reason == "No ftp."


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('prefix_rule(["a"]) )', "Parse error"),
        ('prefix_rul(["a"])', "prefix_rul"),
        ('prefix_rule("git push")', "must be a list"),
        ("prefix_rule([])", "must be a list"),
        ('prefix_rule(["a", []])', "alternatives"),
        ('prefix_rule(["a", 1])', "alternatives"),
        ('prefix_rule(["a"], decision="deny")', "one of allow, prompt, forbidden"),
        ('prefix_rule(["a"], decison="prompt")', "decison"),
        ('prefix_rule(["a"], justification=" ")', "justification"),
        ('prefix_rule(["a", "b"], match=["a c"])', "does not match its example `a c`"),
        ('prefix_rule(["a"], not_match=[["a", "b"]])', "matches its example `a b`"),
        ('prefix_rule(["a"], match="a")', "lists of commands"),
        ('prefix_rule(["a"], match=["a \'"])', "quotation"),
        ('host_executable("git", ["bin/git"])', "absolute"),
        ('host_executable("/bin/git", [])', "no folder"),
        ('network_rule("https://example.com", "https", "allow")', "no scheme"),
        ('network_rule("example.com", "ftp", "allow")', "protocol"),
        ('load("other.rules", "x")', "load"),
        ('[prefix_rule(["a"]) for _ in range(20000)]', "more than 10,000"),
        ("(lambda f: f(f))(lambda f: f(f))", "overflow"),
        ("# caf\xe9", "UTF-8"),
    ],
)
def test_a_fault_is_an_error_with_file_and_line(load, file, line, fault):
    with pytest.raises(RulesError, match=fault) as caught:
        load((FORBID_PUSH + line).encode("latin-1"))

    assert str(caught.value).startswith(f"{file}:2: ")


def test_a_file_that_runs_on_is_stopped(load, monkeypatch):
    monkeypatch.setattr(interpreter, "TIME_LIMIT", 0.05)

    with pytest.raises(RulesError, match=r"rules:\d: It ran for more than"):
        load("for a in range(2000000000):\n    for b in range(2000000000):\n        pass")


def test_a_file_that_cannot_be_read_is_an_error(load, file):
    with pytest.raises(RulesError, match="at most"):
        load("#" * 1_100_000)
    file.unlink()
    file.symlink_to("gone")
    with pytest.raises(RulesError, match="cannot be read"):
        load_rules([file])


def test_without_starlark_a_rule_can_be_saved_but_loading_is_an_error(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "starlark", None)
    assert load_rules([file.parent]) == Rules()

    save_rule(file, ["make"])

    with pytest.raises(RulesError, match="`rules` extra"):
        load_rules([file.parent])


def test_importing_loads_no_parser():
    code = "import sys, trio_agent.safety.policy; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"starlark", "tree_sitter", "tree_sitter_bash"} & set(modules)


def test_host_executable_narrows_allowing_and_never_forbidding(load):
    rules = load(
        FORBID_PUSH + 'prefix_rule(["git", "log"], not_match=["/tmp/git log"])\n'
        'host_executable(name="git", paths=["/usr/bin/git"])'
    )

    assert rules.judge("/usr/bin/git log").decision == "allow"
    assert rules.judge("/tmp/git log").decision is None
    assert rules.judge("/tmp/git push").decision == "forbidden"


def test_the_strictest_network_rule_wins(load):
    rules = load(
        'for host in ["PyPI.org.", "[::1]", "a.test", "b.test"]:\n'
        '    network_rule(host=host, protocol="https", decision="allow")\n'
        'network_rule("a.test", "http", "forbidden")\n'
        'network_rule("b.test", "http", "prompt")\n'
    )

    assert (rules.allowed_hosts, rules.denied_hosts) == (("pypi.org", "::1"), ("a.test",))


def test_a_saved_rule_is_private_and_loads_as_it_was_given(tmp_path):
    path = tmp_path / "home/rules/default.rules"
    prefix = ["a b", '"]) #', "\\n\\", "\n\r\t\0\x7f", "é\x85\u2028😀", "{x}", ""]

    save_rule(path, prefix)

    assert load_rules([path]) == Rules().allowing(prefix)
    assert [p.stat().st_mode & 0o777 for p in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]


def test_concurrent_writers_add_each_rule_once_after_an_unfinished_line(file):
    file.write_text("# mine")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: save_rule(file, [str(n // 4)]), range(40)))

    assert sorted(map(str, load_rules([file]).prefixes)) == list("0123456789")


def test_a_rule_that_cannot_be_saved_leaves_the_file_alone(file, monkeypatch):
    monkeypatch.setattr(saving, "LOCK_LIMIT", 0.02)
    file.write_text(FORBID_PUSH)

    with pytest.raises(RulesError, match="cannot be saved"):
        save_rule(file, ["\ud800"])
    with pytest.raises(ValueError, match="one or more words"):
        save_rule(file, [])
    with file.open() as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(RulesError, match="locked"):
            save_rule(file, ["make"])

    assert file.read_text() == FORBID_PUSH


@pytest.mark.parametrize(
    "text",
    [
        "x = " + "[" * 50_000 + "]" * 50_000,
        "x = 1" + "+1" * 200_000,
        "x = 1" + "+1" * 10_000,
        "x = 'a'" + ".lower()" * 3000,
        "x = 1" + " and 1" * 10_000,
        "x = [1" + " for a in [1]" * 10_000 + "]",
    ],
    ids=["list", "huge sum", "sum", "methods", "and", "clauses"],
)
def test_an_expression_too_deep_for_starlark_is_refused(tmp_path, text):
    (tmp_path / "deep.rules").write_text(text)
    with pytest.raises(RulesError, match="nested too deeply"):
        load_rules([tmp_path])


def test_a_mistake_after_a_very_deep_expression_is_reported(tmp_path):
    (tmp_path / "deep.rules").write_text("x = 1" + "+1" * 300_000 + "\ny ==")
    with pytest.raises(RulesError, match=r"deep\.rules:2: Parse error"):
        load_rules([tmp_path])


def test_a_long_expression_within_the_limit_is_run(load):
    rules = load("prefix_rule([str(0" + "+1" * 900 + ")])")
    assert list(map(str, rules.prefixes)) == ["900"]
