"""Draw recall against queries a second, each point a library's best setting at that recall."""

from argparse import Namespace
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

import bigLSH
from bench import indexes, sweep
from bench.dataset import Dataset
from bench.peers import faiss_ivf, lance
from bench.report import Report
from bench.sweep import Tuned, Variant
from bench.system import best_time

LEVELS = (0.8, 0.9, 0.95, 0.98)
STYLES = {
    "bigLSH on disk, batched": ("#0b5fc0", "-"),
    "bigLSH on disk, one query a call": ("#0b5fc0", "--"),
    "FAISS IVF,PQx4fs,RFlat in RAM, batched": ("#d9730d", "-"),
    "FAISS IVF,Flat on disk, batched": ("#2b8a5e", "-"),
    "LanceDB on disk, one query a call": ("#777777", "--"),
}


def shortlist(data: Dataset, variants: list[Variant], recall: float, count: int) -> list[Variant]:
    """All settings of the few indexes that are fastest at one recall: a full sweep is slow."""
    paths = dict.fromkeys(tuned.variant.path for tuned in sweep.reaching(data, variants, recall))
    return [variant for variant in variants if variant.path in list(paths)[:count]]


def frontier(data: Dataset, variants: list[Variant]) -> list[Tuned]:
    points = []
    for level in LEVELS:
        reachable = [v for v in variants if sweep.least_value(data, v, level) is not None]
        if reachable:
            best = sweep.reaching(data, reachable, level)[0]
            seconds, ids = best_time(
                lambda: best.variant.search(data.queries, best.value),  # noqa: B023
                budget=0.7,
            )
            recall = data.recall(ids, sweep.K)
            points.append(Tuned(best.variant, best.value, recall, seconds / len(ids)))
    return sorted(points, key=lambda point: point.recall)


def draw(title: str, curves: dict[str, list[Tuned]], file: Path) -> None:
    figure = Figure(figsize=(8, 5), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        colour, line = STYLES[name]
        axes.plot(
            [point.recall for point in points],
            [1 / point.seconds for point in points],
            f"o{line}",
            color=colour,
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
    data, path = args.data, indexes.kept(args.data)
    with bigLSH.open(path) as index:
        libraries = [
            [indexes.variant(index, path, batched=True)],
            [indexes.variant(index, path, batched=False)],
            shortlist(data, faiss_ivf.in_ram(data), args.recall, 4),
            faiss_ivf.mapped(data),
            shortlist(data, lance.variants(data, args.skip_hnsw), args.recall, 1),
        ]
        curves = {name: frontier(data, each) for name, each in zip(STYLES, libraries, strict=True)}
    title = f"{data.name}: {data.rows:,} x {data.dim}, warm, one thread (LanceDB: its own threads)"
    draw(title, curves, args.output)
    report.table(
        title, [{"curve": name, **point.row()} for name in curves for point in curves[name]]
    )
