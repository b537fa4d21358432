"""The picture of `eval --plot`."""

from typing import IO, Any

import numpy as np

from bigLSH.errors import MissingExtra

try:
    from matplotlib.figure import Figure
    from matplotlib.ticker import StrMethodFormatter
except ImportError:
    raise MissingExtra("--plot needs matplotlib; run: pip install matplotlib") from None

SUFFIXES = (".png", ".svg", ".pdf")
_BLUE, _ORANGE, _GREY = "#2166ac", "#e08214", "#555555"
_BINS = 40


def draw(
    report: dict[str, Any], truth: np.ndarray, buckets: np.ndarray, file: IO[bytes], form: str
) -> None:
    figure = Figure(figsize=(14, 4.6), layout="constrained")
    figure.suptitle(
        f"{report['rows']:,} rows, {report['metric']}, {report['family']} family; "
        f"{report['queries']:,} queries"
    )
    speed, sizes, distances = figure.subplots(1, 3)
    _speed(speed, report)
    _buckets(sizes, buckets)
    _distances(distances, truth, report)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, format=form, dpi=110)


def _speed(axes: Any, report: dict[str, Any]) -> None:
    rows = report["search"]
    points = [(row["measured"], 1000 / row["latency_ms"]["p50"]) for row in rows]
    scan = 1000 / report["scan_ms"]
    axes.plot(*zip(*points, strict=True), "o-", color=_BLUE, label="search, with the recall asked")
    labelled: dict[float, tuple[tuple[float, float], list[str]]] = {}
    for row, point in zip(rows, points, strict=True):
        labelled.setdefault(round(point[0], 3), (point, []))[1].append(f"{row['asked']:g}")
    for point, names in labelled.values():
        place = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center"}
        axes.annotate(", ".join(names), point, color=_BLUE, **place)
    axes.axhline(scan, color=_GREY, linestyle="--", label="exact scan")
    axes.set_xlim(min(0.78, *(recall - 0.02 for recall, _ in points)), 1.03)
    axes.set_ylim(0, 1.35 * max(scan, *(speed for _, speed in points)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.set(
        title="Recall against speed",
        xlabel=f"measured recall of the {report['k']} nearest",
        ylabel="queries a second (median, one thread)",
    )
    axes.legend(frameon=False, loc="upper right")


def _buckets(axes: Any, sizes: np.ndarray) -> None:
    axes.set(title="Bucket sizes", xlabel="mean rows in the buckets that a query read")
    if len(sizes):
        axes.hist(sizes, _BINS, range=(0, 1.05 * sizes.max() or 1), color=_BLUE)
        axes.set(ylabel="queries")
    else:
        axes.text(0.5, 0.5, "no bucket was read:\nevery query was a scan", ha="center")
        axes.set(xticks=[], yticks=[])


def _distances(axes: Any, truth: np.ndarray, report: dict[str, Any]) -> None:
    # A few outliers must not squeeze the rest into one bar; they go into the last.
    start = min(0, truth.min())
    spans = truth - start
    end = start + (min(spans.max(), 1.5 * np.percentile(spans[:, -1], 95)) or spans.max() or 1)
    how = {"bins": _BINS, "range": (start, end), "alpha": 0.7}
    axes.hist(np.minimum(truth[:, 0], end), color=_BLUE, label="nearest", **how)
    if report["k"] > 1:
        label = f"neighbour {report['k']}"
        axes.hist(np.minimum(truth[:, -1], end), color=_ORANGE, label=label, **how)
    if near := report.get("near"):
        axes.axvline(near["r"], color=_GREY, linestyle="--", label=f"r = {near['r']:g}")
    beyond = " (the last bar holds all beyond)" if truth.max() > end else ""
    axes.set(
        title="Neighbour distances, for choosing a radius",
        xlabel=f"{report['metric']} distance{beyond}",
        ylabel="queries",
    )
    axes.legend(frameon=False)
