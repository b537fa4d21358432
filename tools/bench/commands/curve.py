"""Draw recall against queries a second, each point a library's best setting at that recall."""

from argparse import Namespace
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from bench import indexes, peers, race, sweep
from bench.race import Entry, Timing
from bench.report import Report

LEVELS = (0.8, 0.9, 0.95, 0.98)
BATCH = 1000


def draw(title: str, curves: dict[str, list[Timing]], file: Path) -> None:
    figure = Figure(figsize=(8, 5), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        axes.plot(
            [point.recall for point in points],
            [1 / point.seconds for point in points],
            "o-",
            label=name,
            markersize=4,
            linewidth=2.4 if name.startswith("bigLSH") else 1.4,
        )
    axes.set(title=title, xlabel="measured recall@10", ylabel="queries a second", yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, handlelength=3.5)
    figure.savefig(file)


def run(args: Namespace, report: Report) -> None:
    data, libraries = args.data, peers.chosen(args)
    own = indexes.variant(indexes.kept(data))
    curves: dict[str, list[Timing]] = {}
    for level in LEVELS:
        entries = [Entry("bigLSH", indexes.swept(data, own, level), size) for size in (1, BATCH)]
        for name, variants in libraries.items():
            entries += [Entry(name, setting) for setting in sweep.finalists(data, variants, level)]
        for (name, batch), timing in race.warm(data, entries, args.rounds).items():
            label = f"{name}, " + ("one query a call" if batch == 1 else "batched")
            curves.setdefault(label, []).append(timing)
    title = f"{data.name}: {data.rows:,} x {data.dim}, warm, one thread"
    draw(title, curves, args.output)
    report.table(title, [point.row() for points in curves.values() for point in points])
