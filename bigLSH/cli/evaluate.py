"""`eval`: the recall asked for against the recall delivered, on the user's own data."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bigLSH import checks
from bigLSH.cli import console, flags, incoming, output
from bigLSH.cli.measure import Trial, draw
from bigLSH.cli.records import Lists
from bigLSH.errors import InvalidInput
from bigLSH.sets import Points, Sets

_RECALLS = (0.8, 0.9, 0.95, 0.99)
_SAMPLE, _SCANNED = 500, 5
_COST_HEADINGS = ("p50 ms", "p95 ms", "p99 ms", "queries/s", "probes", "postings", "fetched")


def evaluate(args: Namespace) -> None:
    with bigLSH.open(args.index, **flags.given(args, flags.QUERY_JOB)) as index:
        info = index.info()
        queries = incoming.Queries(args, info) if args.queries else None
        picture: Any = nullcontext()
        if args.plot is not None:
            from bigLSH.cli import plot

            inputs = output.inputs_of(args, queries.files if queries else ())
            picture = output.replacing(args.plot, (".png", ".svg", ".pdf"), inputs)
        with picture as file:
            report, truth, buckets = _measure(args, _trial(args, index, queries), info)
            if file:
                plot.draw(report, truth, buckets, file, Path(args.plot).suffix[1:].lower())
    if args.json:
        console.emit_json(report)
    else:
        _show(report)


def _trial(args: Namespace, index: Any, queries: incoming.Queries | None) -> Trial:
    if len(index) < (1 if queries else 2):
        raise InvalidInput(f"{args.index} has too few rows to have neighbours; add some first")
    seed = checks.whole("seed", getattr(args, "seed", 0), 0, 2**64 - 1)
    labels, points = draw(queries or _stored(index), getattr(args, "sample", _SAMPLE), seed)
    if not len(labels):
        raise InvalidInput(f"there is no query in {args.queries[0]}; give some, or no file at all")
    return Trial(index, points, None if queries else labels)


def _stored(index: Any) -> Iterator[tuple[np.ndarray, Points]]:
    for ids, points in index.items():
        if isinstance(points, list):
            lists = Lists.of(points)
            points = Sets(lists.values, lists.offsets)
        yield ids, points


def _measure(
    args: Namespace, trial: Trial, info: dict[str, Any]
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The report, each query's true distances, and the bucket sizes met at the usual recall."""
    asked = checks.recall(args.recall) if "recall" in args else None
    recalls = [asked] if asked else sorted({*_RECALLS, info["recall"]})
    radius, count = getattr(args, "radius", info.get("radius")), len(trial.queries)
    if "c" in args and radius is None:
        raise InvalidInput("-c belongs to near, which needs a radius; give -r too")
    total = count * (1 + len(recalls) + (radius is not None))
    with console.counting("eval", total, "queries", args.quiet) as advance:
        truth = trial.true_distances(getattr(args, "k", 10))
        advance(count)
        k, counted = truth.shape[1], replace(trial, advance=advance)
        sweep = {recall: counted.search(k, recall, truth) for recall in recalls}
        report = heading(trial, info, truth) | {"search": [row for row, _ in sweep.values()]}
        if radius is not None:
            c = getattr(args, "c", info.get("c", 2.0))
            report["near"] = counted.near(radius, c, asked, truth)
    return report, truth, sweep[asked or info["recall"]][1]


def heading(trial: Trial, info: dict[str, Any], truth: np.ndarray) -> dict[str, Any]:
    few = replace(trial, queries=trial.queries[:_SCANNED])
    scan = few.search(truth.shape[1], 1.0, truth[:_SCANNED])[0]
    percentiles = np.percentile(truth[:, 0], [5, 50, 95]).tolist()
    return {
        **{name: info[name] for name in ("rows", "metric", "family")},
        "queries": len(truth),
        "stored_queries": trial.own_ids is not None,
        "k": truth.shape[1],
        "scan_ms": scan["latency_ms"]["p50"],
        "nearest_distance": dict(zip(("p5", "p50", "p95"), percentiles, strict=True)),
    }


def _show(report: dict[str, Any]) -> None:
    origin = "stored rows as queries" if report["stored_queries"] else "queries"
    console.emit(
        f"{report['rows']:,} rows, {report['metric']}, {report['family']} family; "
        f"{report['queries']:,} {origin}, one a call on one thread\n"
        "distance to the nearest row: 5% within {p5:.4g}, half within {p50:.4g}, "
        "95% within {p95:.4g}\n".format(**report["nearest_distance"])
    )
    show_figures(report)


def show_figures(report: dict[str, Any]) -> None:
    rows: list[tuple[str, ...]] = [("", "asked", "measured", *_COST_HEADINGS, "promise")]
    for row in report["search"]:
        measured = f"{row['measured']:.3f} +-{row['standard_error']:.3f}"
        rows.append((f"search k={report['k']}", f"{row['asked']:.3g}", measured, *_costs(row)))
    if near := report.get("near"):
        measured = "-" if near["measured"] is None else f"{near['measured']:.3f}"
        name = f"near r={near['r']:g} c={near['c']:g}"
        rows.append((name, f"{near['asked']:.3g}", measured, *_costs(near)))
    console.emit("\n")
    console.emit_table(rows)
    console.emit(f"\nan exact scan takes {report['scan_ms']:.3g} ms a query\n")
    if near:
        console.emit(
            f"near answered {near['successes']:,} of the {near['answerable']:,} queries with a "
            f"row within r, and gave up on {near['gave_up']:,} of all {report['queries']:,}\n"
        )


def _costs(row: dict[str, Any]) -> list[str]:
    promises = sorted(row["promises"].items(), key=lambda item: -item[1])
    shares = ", ".join(f"{name} {count}" for name, count in promises)
    return [
        *(f"{value:.3f}" for value in row["latency_ms"].values()),
        *(f"{value:,.0f}" for value in (row["queries_per_second"], *row["reads"].values())),
        shares if promises[1:] else promises[0][0],
    ]
