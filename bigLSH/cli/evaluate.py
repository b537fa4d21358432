"""`eval`: the recall asked for against the recall delivered, on the user's own data."""

from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import bigLSH
from bigLSH.cli import console, flags, incoming, output
from bigLSH.evaluation import HIDDEN, SAMPLE

_COST_HEADINGS = ("p50 ms", "p95 ms", "p99 ms", "queries/s", "probes", "postings", "fetched")
_HARDER = {"nearest_hidden": f"harder: nearest {HIDDEN} hidden", "made_up": "harder: made up"}


def evaluate(args: Namespace) -> None:
    terms = flags.given(args, flags.RECALL, ["k", "radius", "c", "sample", "seed"])
    with ExitStack() as stack:
        index = stack.enter_context(bigLSH.open(args.index, **flags.given(args, flags.QUERY_JOB)))
        queries = incoming.Queries(args, index.info()) if args.queries else None
        if args.plot is not None:
            from bigLSH.cli import plot

            inputs = output.inputs_of(args, queries.files if queries else ())
            file = stack.enter_context(output.replacing(args.plot, plot.SUFFIXES, inputs))
            form = Path(args.plot).suffix[1:].lower()
            terms["on_details"] = partial(plot.draw, file=file, form=form)
        if queries:
            terms["queries"] = queries.sample(terms.get("sample", SAMPLE), terms.get("seed", 0))
        report = bigLSH.evaluate(index, progress=not args.quiet, **terms)
    if args.json:
        console.emit_json(report)
    else:
        _show(report)


def _show(report: dict[str, Any]) -> None:
    origin = "stored rows as queries" if report["stored_queries"] else "queries"
    console.emit(
        f"{report['rows']:,} rows, {report['metric']}, {report['family']} family; "
        f"{report['queries']:,} {origin}, one a call on one thread\n"
        "distance to the nearest row: 5% within {p5:.4g}, half within {p50:.4g}, "
        "95% within {p95:.4g}\n".format(**report["nearest_distance"])
    )
    show_report(report)


def show_report(report: dict[str, Any]) -> None:
    rows: list[tuple[str, ...]] = [("", "asked", "measured", *_COST_HEADINGS, "promise")]
    harder = {_HARDER[name]: sweep for name, sweep in report.get("harder", {}).items()}
    for name, sweep in {f"search k={report['k']}": report["search"], **harder}.items():
        for row in sweep:
            measured = f"{row['measured']:.3f} +-{row['standard_error']:.3f}"
            rows.append((name, f"{row['asked']:.3g}", measured, *_costs(row)))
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
