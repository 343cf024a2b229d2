"""The command: `python -m benchmarks`."""

import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

import attrs
import click
import trio

from .isolation import leave_the_network
from .machine import describe_machine
from .own_tool import own_tool_part
from .parts import PARTS
from .report import sections, updated_page
from .run import FULL, QUICK, Measure, Part, Plan
from .subjects import LIBRARIES, OURS, Library
from .suite import Results, run_suite

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_BAR_STEPS = 100
"""For each measure."""


def _names_of(part: Part, measure: Measure) -> list[str]:
    return [*[part.name] * measure.by_default, *measure.groups, measure.name]


_MEASURES = {name: None for p in PARTS for each in p.measures for name in _names_of(p, each)}


@click.command(
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="\n\n".join(f"{p.name}: {', '.join(m.name for m in p.measures)}" for p in PARTS),
)
@click.option(
    "-l",
    "--library",
    "names",
    multiple=True,
    type=click.Choice(list(dict.fromkeys(library.name for library in LIBRARIES))),
    help="Run only this contender. Repeat for more.",
)
@click.option(
    "-m",
    "--measure",
    "measures",
    multiple=True,
    type=click.Choice(list(_MEASURES)),
    metavar="NAME",
    help="Only this part or row, as listed below, or `interrupts` or `costs`. Repeat for more.",
)
@click.option("--quick", is_flag=True, help="Take few samples, under smaller loads.")
@click.option("--samples", type=click.IntRange(1), help="The rounds of each row.")
@click.option("--seed", default=0, help="Seeds the moments of interrupts and the libraries' order.")
@click.option("--tool", metavar="MODULE:FUNCTION", help="Interrupt this tool of your own.")
@click.option("--arguments", default="{}", metavar="JSON", help="What --tool is called with.")
@click.option("--graceful", is_flag=True, help="Give --tool the grace period.")
@click.option(
    "--json",
    "json_file",
    type=click.File("w", lazy=False),
    help="Also write every sample to this file.",
)
@click.option(
    "--plots",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also draw plots in this folder.",
)
@click.option("--update-docs", is_flag=True, help="Put the parts that ran whole into the manual.")
@click.option(
    "--allow-network", is_flag=True, help="Run rivals even where no network namespace can be made."
)
def main(
    names: Sequence[str],
    measures: Sequence[str],
    quick: bool,
    samples: int | None,
    seed: int,
    tool: str | None,
    arguments: str,
    graceful: bool,
    json_file: TextIO | None,
    plots: Path | None,
    update_docs: bool,
    allow_network: bool,
) -> None:
    """Measure interrupt latency and running costs, and print them as Markdown."""
    if (plots or update_docs) and not find_spec("matplotlib"):
        raise click.ClickException("Plots need matplotlib: run `uv sync --group bench`.")
    if update_docs and (quick or names or samples):
        raise click.UsageError("The manual takes only full runs of every contender.")
    parts = [own_tool_part(tool, arguments, graceful)] if tool else []
    parts += chosen_parts(measures or ([] if tool else [part.name for part in PARTS]))
    roles = {role for part in parts for role in part.roles}
    wanted = [
        each for each in LIBRARIES if each.role in roles and each.name in (names or [each.name])
    ]
    if any(library.is_foreign and not library.missing() for library in wanted):
        _isolate(allow_network)
    rounds = QUICK if quick else FULL
    if samples:
        rounds = {effort: (warm_ups, samples) for effort, (warm_ups, _) in rounds.items()}
    plan = Plan(
        libraries=list(_installed(wanted)),
        rounds=rounds,
        quick=quick,
        seed=seed,
        folder=_cache_folder(),
    )
    if not plan.libraries:
        raise click.ClickException("None of the chosen contenders is installed and takes part.")
    # The manual also holds the parts that did not run.
    named = [each for each in LIBRARIES if not each.missing()] if update_docs else plan.libraries
    machine, results = describe_machine(named), _run(plan, parts)
    click.echo("\n\n".join(sections(machine, results).values()))
    if json_file is not None:
        found = [attrs.asdict(each) for each in results]
        json.dump({"machine": machine, "seed": seed, "quick": quick, "parts": found}, json_file)
    if plots:
        _draw(results, plots)
    if update_docs:
        _update_docs(machine, results)
    if failed := [name for part in results for name in part.failures]:
        raise click.ClickException(f"These gave no figures: {', '.join(failed)}.")


def chosen_parts(names: Sequence[str]) -> Iterator[Part]:
    for part in PARTS:
        if measures := [each for each in part.measures if set(names) & set(_names_of(part, each))]:
            yield attrs.evolve(part, measures=measures)


def _cache_folder() -> Path:
    """The temporary folder may be in memory, and Codex's sandbox does not work from there."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _isolate(allow_network: bool) -> None:
    if leave_the_network():
        return
    problem = "`unshare -rn` does not work here, so the rivals cannot be kept off the network."
    if not allow_network:
        raise click.ClickException(
            f"{problem} Leave them out with `--library {OURS.name}`, or pass --allow-network."
        )
    click.echo(f"{problem} Their telemetry is switched off.", err=True)


def _installed(libraries: Sequence[Library]) -> Iterator[Library]:
    for library in libraries:
        if missing := ", ".join(library.missing()):
            advice = f"It needs {missing}: run `uv sync --group bench`."
            click.echo(f"Skipping {library.name}. {advice}", err=True)
        else:
            yield library


def _run(plan: Plan, parts: Sequence[Part]) -> list[Results]:
    # As for Ctrl-C, so that no child and no folder is left.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    names = [measure.name for part in parts for measure in part.measures]
    with click.progressbar(
        length=_BAR_STEPS * len(names),
        label="Measuring",
        show_eta=False,
        item_show_func=lambda name: name,
        file=sys.stderr,
    ) as bar:

        def on_progress(name: str, share: float) -> None:
            if share == 0 and not sys.stderr.isatty():
                click.echo(f"{names.index(name) + 1}/{len(names)} {name}", err=True)
            bar.update(max(0, round((names.index(name) + share) * _BAR_STEPS) - bar.pos), name)

        return trio.run(run_suite, plan, parts, on_progress)


def _draw(results: Sequence[Results], folder: Path) -> None:
    from .plots import write_plots

    write_plots(results, folder)


def _update_docs(machine: dict[str, str], results: Sequence[Results]) -> None:
    rows = {part.name: {m.name for m in part.measures if m.by_default} for part in PARTS}
    whole = [
        part
        for part in results
        if part.name in rows and rows[part.name] <= set(part.seconds) and not part.failures
    ]
    click.echo(f"Updating {PAGE}: {', '.join(p.name for p in whole) or 'no part'}.", err=True)
    if whole:
        PAGE.write_text(updated_page(PAGE.read_text(), sections(machine, whole)))
        _draw(whole, PAGE.with_suffix(""))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
