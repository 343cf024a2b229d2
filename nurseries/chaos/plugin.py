"""The pytest plugin. It loads in every pytest run, so the kit is imported only when used."""

import inspect
import os
from collections.abc import Callable, Generator
from typing import Any, NoReturn

import pytest

from ._host import Host, current_host

_INJECTED_RUNS = "chaos_injected_runs"
_TEST_FUNCTION = pytest.StashKey[Callable[..., Any]]()


class _Placeholder:
    """Stands in for the `Chaos` of each run, as fixtures are set up before any."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"chaos.{name} exists only in the body of a test: fixtures are set up once, "
            "outside the runs of a sweep"
        )


@pytest.fixture(name="chaos")
def chaos_fixture() -> object:
    """Turn this async test into a sweep, and offer faults with `chaos.fault(name, action)`."""
    return _Placeholder()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("chaos").addoption(
        "--chaos-replay", metavar="TOKEN", help="repeat the one run that a failed sweep printed"
    )


def pytest_configure(config: pytest.Config) -> None:
    for line in (
        "chaos_sweep(**options): run this async test once for each fault at each scheduler step",
        "chaos_fuzz(**options): run this async test with random task orders and faults",
    ):
        config.addinivalue_line("markers", line)


def _marks(item: pytest.Item) -> list[pytest.Mark]:
    return [mark for mark in item.iter_markers() if mark.name in ("chaos_sweep", "chaos_fuzz")]


def _shell_name(item: pytest.Item) -> str:
    """The test's id as seen from where pytest was started, which need not be its root."""
    path = os.path.relpath(item.path, item.config.invocation_params.dir)
    return f"{path}::{item.nodeid.partition('::')[2]}"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if isinstance(item, pytest.Function) and (_marks(item) or "chaos" in item.fixturenames):
        item.stash.setdefault(_TEST_FUNCTION, item.obj)  # before pytest-trio wraps it


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    __tracebackhide__ = True
    host = Host(lambda: _shell_name(item), item.config.getoption("chaos_replay"))
    token = current_host.set(host)
    try:
        return (yield)
    except AssertionError as failure:
        if host.sweeps and (verdict := _skip_or_xfail(failure.__cause__)):
            raise verdict from None
        raise
    finally:
        current_host.reset(token)
        if host.sweeps:  # on the report, so that the total also adds up under pytest-xdist
            item.user_properties.append((_INJECTED_RUNS, host.injected_runs))


def _skip_or_xfail(error: BaseException | None) -> BaseException | None:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception) else None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    __tracebackhide__ = True
    marks = _marks(pyfuncitem)
    if not marks and not isinstance(pyfuncitem.funcargs.get("chaos"), _Placeholder):
        return None
    from ._sweeps import fuzz, sweep

    test = pyfuncitem.stash.get(_TEST_FUNCTION, pyfuncitem.obj)
    if reason := _why_unsupported(test, pyfuncitem.funcargs, marks):
        pytest.fail(f"Cannot sweep {pyfuncitem.name}: {reason}", pytrace=False)
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    wants_chaos = isinstance(arguments.get("chaos"), _Placeholder)

    def scenario(chaos: object) -> Any:
        return test(**{**arguments, "chaos": chaos} if wants_chaos else arguments)

    scenario.__name__ = pyfuncitem.originalname
    explore = fuzz if marks and marks[0].name == "chaos_fuzz" else sweep  # the closest mark wins
    explore(scenario, **marks[0].kwargs if marks else {})
    return True


def _why_unsupported(
    test: object, fixtures: dict[str, object], marks: list[pytest.Mark]
) -> str | None:
    import trio

    if hasattr(test, "hypothesis"):
        return "Hypothesis drives this test. Make it sync, and call sweep(scenario) in its body."
    if not inspect.iscoroutinefunction(test):
        return "it is not async. Make it `async def`, or call sweep(scenario) in its body."
    if marks and marks[0].args:
        return f"{marks[0].name} takes keywords only."
    for name, value in fixtures.items():
        if type(value).__name__ == "TrioFixture":
            return (
                f"{name!r} is a trio fixture, which lives in a single trio.run, and a sweep "
                "makes many. Open it in the body of the test."
            )
        if isinstance(value, trio.abc.Clock | trio.abc.Instrument):
            return (
                f"each run has its own clock and instruments, so {name!r} would do nothing. "
                "Remove it: the clock is virtual unless the mark says clock='real'."
            )
    return None


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    counts = [
        count
        for reports in terminalreporter.stats.values()
        for report in reports
        if getattr(report, "when", None) == "call"
        for name, count in getattr(report, "user_properties", ())
        if name == _INJECTED_RUNS
    ]
    if counts:
        tests = "1 test" if len(counts) == 1 else f"{len(counts):,} tests"
        runs = "1 injected run" if sum(counts) == 1 else f"{sum(counts):,} injected runs"
        terminalreporter.write_line(f"chaos: {runs} in {tests}")
