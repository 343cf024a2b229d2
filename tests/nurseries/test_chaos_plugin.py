import shlex

import pytest

pytest_plugins = ["pytester"]

HEADER = """
import pytest, trio
from trio.lowlevel import checkpoint
from nurseries.chaos import sweep
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]\nfilterwarnings = error")

    def run(source, *arguments, pytest_trio=True):
        pytester.makepyfile(test_it=HEADER + source)
        beside = ["-p", "pytest_trio.plugin", "-o", "trio_mode=true"] if pytest_trio else []
        return pytester.runpytest("--strict-markers", "-p", "nurseries-chaos", *beside, *arguments)

    return run


def replay_arguments(result):
    [command] = {line.lstrip("E ") for line in result.outlines if "--chaos-replay=" in line}
    program, *arguments = shlex.split(command)
    assert program == "pytest"
    return arguments


@pytest.mark.parametrize("pytest_trio", [True, False])
def test_marks_the_fixture_and_plain_calls_all_count(run, pytest_trio):
    source = """
@pytest.mark.chaos_sweep
@pytest.mark.parametrize("waits", [1, 2])
async def test_marked(waits, tmp_path):
    assert tmp_path.is_dir()
    for _ in range(waits):
        await checkpoint()

class TestMethods:
    async def test_fixture(self, chaos):
        chaos.fault("any", int)
        await checkpoint()

@pytest.mark.chaos_fuzz(runs=10)
async def test_fuzzed(chaos):
    chaos.fault("any", int)
    await checkpoint()

def test_plain():
    sweep(checkpoint)
"""
    result = run(source, pytest_trio=pytest_trio)

    result.assert_outcomes(passed=5)
    assert f"chaos: {2 + 3 + 1 + 10 + 2} injected runs in 5 tests" in result.outlines


def test_other_tests_are_left_alone(run):
    result = run("""
@pytest.fixture
def chaos():
    return "mine"

async def test_ordinary(chaos, nursery, autojump_clock):
    await trio.sleep(60)
    assert chaos == "mine"
""")

    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("chaos:*")


MARKED = """
@pytest.mark.parametrize("word", ["it's $HOME"])
async def test_bug(chaos, word):
    fault = chaos.fault("steer & stop", int)
    for _ in range(5):
        await checkpoint()
    assert fault.step != 3
"""
SECOND_CALL = """
async def scenario(chaos):
    fault = chaos.fault("steer & stop", int)
    for _ in range(5):
        await checkpoint()
    assert fault.step != 3

def test_bug():
    sweep(checkpoint)
    sweep(scenario)
"""


@pytest.mark.parametrize(("source", "total"), [(MARKED, "1 injected run"), (SECOND_CALL, "3 inj*")])
def test_the_printed_command_replays_the_failure(run, source, total):
    first = run(source)
    first.stdout.fnmatch_lines(["E*assert 3 != 3", "E*failed with 'steer & stop' at step 3*"])

    again = run(source, *replay_arguments(first))

    again.assert_outcomes(failed=1)
    again.stdout.fnmatch_lines(["E*at step 3*", f"chaos: {total} in 1 test"])
    assert replay_arguments(again) == replay_arguments(first)


def test_skip_xfail_and_fail_keep_their_meaning(run):
    result = run("""
pytestmark = pytest.mark.chaos_sweep

async def test_skip():
    async with trio.open_nursery():
        pytest.skip("not today")

async def test_xfail():
    pytest.xfail("known")

async def test_fail():
    with pytest.raises(ValueError):
        await checkpoint()
""")

    result.assert_outcomes(skipped=1, xfailed=1, failed=1)
    result.stdout.fnmatch_lines(
        ["E*DID NOT RAISE*", "*pytest test_it.py::test_fail --chaos-replay=0"]
    )


def test_what_cannot_be_swept_says_why(run):
    result = run("""
from hypothesis import given, strategies

async def test_trio_fixture(chaos, nursery): ...

async def test_clock(chaos, autojump_clock): ...

def test_sync(chaos): ...

@pytest.mark.chaos_sweep("real")
async def test_positional(): ...

@pytest.mark.chaos_sweep
@given(strategies.none())
async def test_hypothesis(value): ...

@pytest.fixture
def early(chaos):
    chaos.fault("any", int)

async def test_fault_in_fixture(early): ...
""")

    result.assert_outcomes(failed=5, errors=1)
    for reason in (
        "'nursery' is a trio fixture",
        "'autojump_clock' would do nothing",
        "it is not async",
        "takes keywords only",
        "Hypothesis drives this test",
        "chaos.fault exists only in the body of a test",
    ):
        assert reason in result.stdout.str()
