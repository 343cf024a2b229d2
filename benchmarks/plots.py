"""A run as small SVG files. It needs matplotlib."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .report import in_order
from .samples import Sample, by_figure, p99, values
from .suite import Results

_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "benchmarks", "font.size": 9}


def write_plots(parts: Iterable[Results], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(_STYLE):
        for part in parts:
            loaded = [sample for sample in part.samples if sample.load is not None]
            interrupts = [sample for sample in part.samples if sample.checks]
            if loaded or interrupts:
                figure = _against_load(loaded) if loaded else _distributions(interrupts)
                figure.savefig(folder / f"{part.name}.svg", metadata={"Date": None})


def _distributions(samples: Sequence[Sample]) -> Figure:
    phases, names = by_figure(samples), in_order(sample.contender for sample in samples)
    pitch = len(names) + 1
    figure = Figure((9, 1.2 + 0.13 * pitch * len(phases)), layout="constrained")
    axes = figure.subplots()
    for row, contenders in enumerate(phases.values()):
        for name, trials in contenders.items():
            line = {"color": f"C{names.index(name)}"}
            axes.boxplot(
                [value * 1000 for value in values(trials)],
                positions=[row * pitch + names.index(name)],
                orientation="horizontal",
                whis=(0, 100),
                widths=0.7,
                showcaps=False,
                manage_ticks=False,
                boxprops=line,
                whiskerprops=line,
                medianprops=line | {"linewidth": 2},
            )
    axes.set_yticks([row * pitch + (len(names) - 1) / 2 for row in range(len(phases))], phases)
    axes.set(xscale="log", xlabel="Interrupt latency (ms): range, quartiles and median")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    keys = [Patch(color=f"C{number}", label=name) for number, name in enumerate(names)]
    figure.legend(handles=keys, loc="outside upper right", ncols=len(names), frameon=False)
    return figure


def _against_load(samples: Sequence[Sample]) -> Figure:
    loads = sorted({sample.load or 0 for sample in samples})
    latencies = [[each.value * 1000 for each in samples if each.load == load] for load in loads]
    figure = Figure((6, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, statistic in (("max", max), ("p99", p99), ("p50", median)):
        axes.plot(loads, [statistic(each) for each in latencies], marker="o", label=label)
    axes.set(yscale="log", xlabel="Deltas a second, in all", ylabel="Interrupt latency (ms)")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    return figure
