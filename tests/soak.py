"""Fuzz every scenario for a long time: `python tests/soak.py`."""

import multiprocessing
import os
import resource
import signal
import time
from collections import Counter
from contextlib import suppress

import click
from scenarios import SCENARIOS

from nurseries.chaos import ChaosFailure, fuzz, sweep

BATCH = 500
FAULTS_PER_RUN = 5
ALLOWED_GROWTH_MB = 8


def run_batch(seed):
    name = list(SCENARIOS)[seed % len(SCENARIOS)]
    try:
        report = fuzz(
            SCENARIOS[name],
            runs=BATCH,
            faults=FAULTS_PER_RUN,
            seed=seed,
            timeout=3600,
            block_limit=10,
        )
    except ChaosFailure as failure:
        replay = f"python tests/soak.py --replay '{name}' '{failure.replay}'"
        raise click.ClickException(f"{failure}\n  {replay}") from None
    return os.getpid(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, report


@click.command()
@click.option("--runs", default=1_000_000, help="How many runs must have had a fault.")
@click.option("--jobs", default=os.cpu_count(), help="How many processes to use.")
@click.option("--seed", default=0)
@click.option("--replay", nargs=2, metavar="SCENARIO TOKEN", help="Repeat one run.")
def main(runs, jobs, seed, replay):
    """Exits with 1 at a broken promise, or if memory grew. Ctrl-C gives the counts so far."""
    if replay:
        sweep(SCENARIOS[replay[0]], replay=replay[1])
        return
    done, injections, peaks, started = 0, Counter(), {}, time.monotonic()
    seeds = range(seed, seed + 2 * runs // BATCH + 1)
    with (
        suppress(KeyboardInterrupt),
        multiprocessing.Pool(jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool,
        click.progressbar(length=runs, show_pos=True) as bar,
    ):
        for pid, megabytes, report in pool.imap_unordered(run_batch, seeds):
            done += report.injected_runs
            injections += report.injections
            peaks.setdefault(pid, []).append(megabytes)
            bar.update(report.injected_runs)
            if done >= runs:
                break
    seconds = time.monotonic() - started
    click.echo(
        f"{done:,} runs with {injections.total():,} faults and no violation, in {seconds:.0f} s"
    )
    for peak in peaks.values():
        warm, last = peak[len(peak) // 10], peak[-1]
        click.echo(f"Peak memory of a job: {warm:.1f} MB after a tenth, {last:.1f} MB at the end")
        if last - warm > ALLOWED_GROWTH_MB:
            raise click.ClickException("Memory grew.")


if __name__ == "__main__":
    main()
