"""The command: `python -m benchmarks`."""

import json
import sys
from collections.abc import Iterator, Sequence
from typing import TextIO

import attrs
import click
import trio

from .child import BenchmarkFailed
from .interrupts import PHASES
from .isolation import leave_the_network
from .machine import describe_machine
from .report import markdown
from .subjects import LIBRARIES, OURS, Library
from .suite import Plan, Results, run_suite
from .targets import judge

_MEASURES = ["costs", "interrupts", *(phase.name for phase in PHASES)]
_BAR_STEPS = 1000


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-l",
    "--library",
    "names",
    multiple=True,
    type=click.Choice([library.name for library in LIBRARIES]),
    help="Run only this library. Repeat for more.",
)
@click.option(
    "-m",
    "--measure",
    "measures",
    multiple=True,
    type=click.Choice(_MEASURES),
    default=("costs", "interrupts"),
    help="Measure only this: costs, all interrupts, or those in one phase. Repeat for more.",
)
@click.option("--quick", is_flag=True, help="Take few samples.")
@click.option("--samples", type=click.IntRange(1), help="Trials in each phase, and cost rounds.")
@click.option("--seed", default=0, help="Seeds the moments of interrupts and the libraries' order.")
@click.option(
    "--json",
    "json_file",
    type=click.File("w", lazy=False),
    help="Also write every sample to this file.",
)
@click.option(
    "--allow-network", is_flag=True, help="Run peers even where no network namespace can be made."
)
def main(
    names: Sequence[str],
    measures: Sequence[str],
    quick: bool,
    samples: int | None,
    seed: int,
    json_file: TextIO | None,
    allow_network: bool,
) -> None:
    """Measure interrupt latency and running costs, and print them as Markdown."""
    chosen = [library for library in LIBRARIES if not names or library.name in names]
    if any(library != OURS and not library.missing() for library in chosen):
        _isolate(allow_network)
    plan = Plan(
        libraries=list(_installed(chosen)),
        phases=[phase for phase in PHASES if {"interrupts", phase.name} & set(measures)],
        seed=seed,
    )
    if not plan.libraries:
        raise click.ClickException("None of the chosen libraries is installed.")
    if quick:
        plan = attrs.evolve(plan, trials=5, slow_trials=2, rounds=2)
    if samples:
        plan = attrs.evolve(plan, trials=samples, slow_trials=samples, rounds=samples)
    if "costs" not in measures:
        plan = attrs.evolve(plan, history_sizes=())
    machine, results = describe_machine(plan.libraries), _run(plan)
    click.echo(markdown(machine, plan, results))
    if json_file is not None:
        targets = [attrs.asdict(verdict) for verdict in judge(plan, results)]
        whole = {"machine": machine, "seed": seed, "targets": targets, **attrs.asdict(results)}
        json.dump(whole, json_file, indent=1)


def _isolate(allow_network: bool) -> None:
    if leave_the_network():
        return
    problem = "`unshare -rn` does not work here, so the peers cannot be kept off the network."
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


def _run(plan: Plan) -> Results:
    with click.progressbar(
        length=_BAR_STEPS, label="Measuring", show_eta=False, file=sys.stderr
    ) as bar:
        try:
            return trio.run(
                run_suite, plan, lambda done: bar.update(round(done * _BAR_STEPS) - bar.pos)
            )
        except BenchmarkFailed as error:
            raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
