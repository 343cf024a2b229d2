"""Verdicts on commands. Only the comparison with bash runs anything, and only fake programs."""

import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trio_agent.safety.policy import Rules, load_rules, propose_rule

RULES = """
prefix_rule(["ship", ["now", "all"]], "forbidden", justification="Releases go through CI.")
prefix_rule(["git", "push"], "prompt")
prefix_rule(["ship"])
prefix_rule(["git", "status"])
prefix_rule([["make", "echo", "cat"]])
prefix_rule(["sudo", "apt", "update"])
prefix_rule(["rm", "-rf", "build"])
"""


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    file = tmp_path_factory.mktemp("rules") / "default.rules"
    file.write_text(RULES)
    return load_rules([file])


def lines(text):
    """One command a line, with ⏎ for a line break inside one."""
    return [line.strip().replace("⏎", "\n") for line in text.strip().splitlines()]


FORBIDDEN = lines(r"""
    ship now
    make && git push; ship all --fast | cat
    echo "$(ship now)"
    echo `echo \`ship now\``
    cat <(ship now)
    x=$(ship now)
    echo ${x:-$(ship now)}
    (ship now) &
    f() { ship now; }
    for x in a; do ship now $x; done
    case a in a) ship now;; esac
    A=1 ship now "$B" >log 2>&1
    ship >log now
    ship {fd}>log 0<&- now
    make | ship 2>&1 now
    ship <<E now⏎E
    cat <<E | ship now⏎E
    cat <<E⏎  `ship now`⏎E
    cat <<E⏎  $(ship now)⏎E
    s"h"'i'\p $'\x6eo\167'
    sh\⏎ip now
    ship \⏎  now
    /opt/bin/ship now
    ~/bin/ship now
    sudo -u me env -i A=1 nice -n 5 timeout -s KILL 5 nohup ship now
    time command exec ship now
    time { ship now; }
    echo a | xargs -n 1 ship now
    find . -exec echo {} + -execdir ship now {} \;
    eval ship "now"
    bash -o pipefail -c "sh -lc 'ship now'"
    bash -c "ship now $x"
    bash <<E⏎ship now⏎E
    sh <<< 'ship now'
    env -S 'ship now'
    trap 'ship now' EXIT
    flock lock -c 'ship now'
    watch -n 1 ship now
    su me -c 'ship now'
    ship now; if
    bash <<'E'⏎\⏎>log ship now⏎E
""")
PROMPTED = lines(r"""
    git status && git push
    git -C sub -c a=b push
    ship $x
    ship "n$x"
    ship n?w
    ship {now,}
    {ship,now}
    $x
    "$x" now
    echo now | xargs ship
    find . -exec ship {} \;
    eval "$x"
    echo ship now | sh
    source <(make)
    sudo --unheard-of make
    timeout $x make
    echo "unfinished
    echo ${x:-`ship now`}
    make⏎\ship now
    make \ #;ship now
    [ a⏎ship now⏎]
    cat <<'E'x⏎E⏎'⏎Ex⏎ship now⏎'
    >l[\o]g ship now
    ship >l[\o]g now
    make $(make =~ a;! ship now)
    cat <<E⏎$\⏎(ship $x)⏎E
    echo "${x:-'$(ship now)'}"
""")
ALLOWED = lines(r"""
    ship later
    make -j "$n" 2>&1 | cat >/dev/null && git status # ship now
    echo 'ship now' "$(git status)"
    /usr/bin/make
    bash -lc 'timeout 5 make'
    git --no-pager status
    sudo apt update
    ship "v$x" now
    ship *.tar
    make \⏎  all
    cat <<'E'⏎$(ship now) "\⏎E
    cat <<E⏎"$HOME"⏎E
    for f in *.c; do cat "$f"; done
""")
UNDECIDED = lines(r"""
    make && other
    make $(other)
    make >~/.profile
    PATH=. make
    for PATH in .; do make; done
    env LD_PRELOAD=x make
    export A=1; make
    sudo make
    ./make
    ./timeout 5 make
    git -c core.fsmonitor=other status
    bash --rcfile x -ic make
    bash script.sh
    command -v ship now
    [ -f a ] && [[ $a == b* ]] && echo $((1 + 2))
    python - <<'E'⏎print("ship now")⏎E
    # nothing
""")


@pytest.mark.parametrize(
    ("cmd", "decision"),
    {
        **dict.fromkeys(FORBIDDEN, "forbidden"),
        **dict.fromkeys(PROMPTED, "prompt"),
        **dict.fromkeys(ALLOWED, "allow"),
        **dict.fromkeys(UNDECIDED),
    }.items(),
)
def test_the_strictest_rule_on_any_part_decides(rules, cmd, decision):
    assert rules.judge(cmd).decision == decision


def test_the_reason_is_the_justification_or_names_the_rule(rules):
    assert rules.judge("ship now").reason == "Releases go through CI."
    assert rules.judge("git push").reason == "A rule asks for approval of `git push`."
    assert "does not parse" in rules.judge("make '").reason


def test_a_new_allow_rule_does_not_beat_a_stricter_one(rules):
    assert rules.allowing(["other"]).judge("other x").decision == "allow"
    assert rules.allowing(["git", "push"]).judge("git push").decision == "prompt"


@pytest.mark.parametrize(
    "cmd",
    [
        "echo " + "a" * 1_000_000,
        "echo;" * 5000,
        ")" * 60_000,
        "echo|" * 10_000,
        "eval " * 100 + "echo",
        "env " * 1000 + "echo",
        "echo " + "$(" * 5000,
        "echo\r# ; other",
        "echo \0",
    ],
    ids=lambda cmd: repr(cmd[:12]),
)
def test_what_is_not_understood_is_never_allowed_or_safe(rules, cmd):
    verdict = Rules().allowing(["echo"]).judge(cmd)

    assert (verdict.decision, verdict.known_safe) == (None, False)
    assert rules.judge(cmd).decision == "prompt"


READS = lines(r"""
    ls -la ~/src | head -n 3; cat "$f" *.py 2>/dev/null
    cd src && rg -n 'a|b' src/*.py | sort | uniq -c
    git -C sub log --oneline -5 && git branch -a
    sed -n 1,20p a.py
    find . -name '*.py'
    sh -c 'wc -l <a'
""")
NOT_READS = lines(r"""
    cat a >b
    cat a >&b
    cat <<E >b⏎E
    cat </dev/tcp/host/80
    cat $(other)
    echo ${x@P}
    ./ls
    A=1 ls
    ls() { echo; }
    sudo ls
    rg --pre=other x
    rg $x
    sort -uo a b
    sort --out=a b
    uniq a b
    sed -n '1w a' b
    sed -n 1p -i a
    find . -fprint a
    find . -exec other {} +
    git diff --output=a
    git branch new
    git -c core.pager=other log
    time -o a ls
    ls | xargs sort
""")


@pytest.mark.parametrize("cmd", READS + NOT_READS)
def test_only_plain_reads_are_known_safe(cmd):
    assert Rules().judge(cmd).known_safe == (cmd in READS)


@pytest.mark.parametrize(
    ("cmd", "named"),
    [
        ("ls; sudo /bin/rm a -vf", "rm"),
        ("rm -rf build; rm --recursive $x", "rm"),
        ("ls | xargs rm -r", "rm"),
        ("git -C a reset --hard", "git reset --hard"),
        ("git clean -xdf", "git clean -f"),
        ("git push --force-with-lease", "git push"),
        ("git push origin +main", "git push"),
        ("mkfs.ext4 image", "mkfs.ext4"),
        ("sh -c 'dd if=a of=b'", "dd of="),
    ],
)
def test_a_destructive_part_is_named(rules, cmd, named):
    verdict = rules.judge(cmd)

    assert verdict.dangerous
    assert f"`{named}`" in verdict.reason


@pytest.mark.parametrize(
    "cmd", ["rm -rf build; other", "rm a", "rm -- -f", "echo rm -rf", "git clean -fn", "git reset"]
)
def test_a_mild_or_allowed_part_is_not_dangerous(rules, cmd):
    assert not rules.judge(cmd).dangerous


@pytest.mark.parametrize(
    ("cmd", "suggested", "proposed"),
    [
        ("cargo test --all", "cargo test", "cargo test"),
        ("cargo test --all", "cargo build", "cargo test --all"),
        ("pytest $x", "pytest", "pytest"),
        ("pytest $x", "", None),
        ("git pull origin", "git", "git pull origin"),
        ("git -C a pull", "git -C a", "git -C a pull"),
        ("python3.12 -m pytest -q", "python3.12 -m", "python3.12 -m pytest -q"),
        ("uv run python a.py", "uv run python", "uv run python a.py"),
        ("sudo -u me apt update -q", "sudo -u me", "sudo -u me apt update -q"),
        ("timeout 5 make all", "timeout 5 make", "timeout 5 make"),
        ("/bin/bash -lc make", "/bin/bash -lc", "/bin/bash -lc make"),
        ("rm -rf a", "rm -rf", None),
        ("python", "python", None),
        ("find . -name a", "find .", None),
        ("sudo bash", "", None),
        ("make && make install", "make", None),
        ("make >log", "make", None),
        ("make '", "make", None),
    ],
)
def test_a_proposed_rule_is_a_narrow_prefix_that_allows_the_command(cmd, suggested, proposed):
    prefix = propose_rule(cmd, suggested.split() or None)

    assert prefix == (proposed and tuple(proposed.split()))
    assert not prefix or Rules().allowing(prefix).judge(cmd).decision == "allow"


def spellings(word):
    head, tail = word[0], word[1:]
    forms = [word, f"'{word}'", f'{head}"{tail}"', f"\\{word}", f"{head}\\\n{tail}", f"{word}$u"]
    forms += [f"$'\\x{ord(head):x}'{tail}", f"{{{word},}}", f"${{u:-{word}}}", f'$"{word}"']
    return st.just(word) | st.sampled_from(forms)


GAPS = st.just(" ") | st.sampled_from(
    ["\t", " \\\n", " >log ", " 2>&1 ", " $u ", " <<<a ", " <&- "]
)
WRAPPERS = ["", "A=1 ", "! ", ">log ", "env A=1 ", "command ", "time ", "nice -n 1 ", "timeout 9 "]
SIMPLE = st.tuples(st.sampled_from(WRAPPERS), spellings("ship"), GAPS, spellings("now")).map(
    "".join
)
JOINS = [";", "\n", " && ", " || ", " | ", " & ", " #\n", " # \\\n", "\n\\\n", " a#;", " \\ #;"]
FRAMES = lines(r"""
    (§)
    { §⏎}
    make "$(§)"
    make `§`
    make "a `§`"
    make ${u:-$(§)}
    make "${u:-'$(§)'}"
    make ${PATH#$(§)}
    a=$(§)
    f() { §⏎}; f
    if §⏎then :; fi
    for i in 1; do §⏎done
    case a in a) §⏎;; esac
    [[ a =~ $(§) ]]
    make <<E⏎ a $(§)⏎E
    make <<E⏎ E⏎'⏎E⏎§⏎#'
    make <<'E'⏎a⏎E⏎§
    bash <<'F'⏎§⏎F
    eval ¶
    bash -c ¶
    trap ¶ EXIT
    echo ¶ | sh
    echo a | xargs sh -c ¶
    find . -maxdepth 0 -exec sh -c ¶ \;
""")


def framed(frame, script):
    return frame.replace("§", script).replace("¶", shlex.quote(script))


SCRIPTS = st.recursive(
    SIMPLE,
    lambda inner: (
        st.builds(framed, st.sampled_from(FRAMES), inner)
        | st.tuples(st.just("make"), st.sampled_from(JOINS), inner).map("".join)
    ),
    max_leaves=3,
)


def test_whatever_makes_bash_run_a_forbidden_command_is_stopped(rules, tmp_path):
    for name in ["bash", "sh", "env", "nice", "timeout", "xargs", "find"]:
        (tmp_path / name).symlink_to(shutil.which(name))
    for name in ["ship", "make"]:
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$1" >>{tmp_path}/calls\n')
        (tmp_path / name).chmod(0o700)
    calls, decisions = tmp_path / "calls", []

    @settings(max_examples=150, derandomize=True, database=None, deadline=None)
    @given(SCRIPTS)
    def compare(script):
        calls.write_text("")
        # Reading the output to its end waits for commands in the background too.
        options = {"cwd": tmp_path, "env": {"PATH": str(tmp_path)}, "input": b"", "timeout": 20}
        subprocess.run(["bash", "--norc", "-c", script], capture_output=True, **options)
        if "ship now" in calls.read_text().splitlines():
            decisions.append(rules.judge(script).decision)
            assert decisions[-1] in ("forbidden", "prompt")

    compare()

    assert decisions.count("forbidden") > 30


def test_a_run_of_escaped_backticks_is_not_searched_again_from_each(rules):
    assert rules.judge("echo `" + "\\`" * 32_000).decision == "prompt"
