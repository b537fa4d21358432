"""How build, open and query costs grow from one data set to one ten times its size."""

from argparse import Namespace

from bench import indexes
from bench.report import Report
from bench.system import MB
from bigLSH.resources import parse_size


def run(args: Namespace, report: Report) -> None:
    rows = []
    for data in (args.data, args.larger):
        path = indexes.kept_path(data, guarantee=args.guarantee)
        built = indexes.measured_build(
            data, path, guarantee=args.guarantee, memory=args.memory, threads=args.threads
        )
        costs = indexes.query_costs(data, path, args.recall)
        rows.append({"data": data.name, "rows": data.rows, **built.row(), **costs})
    report.table(f"Growth with guarantee={args.guarantee}, memory={args.memory}", rows)
    small, large = rows
    if not args.guarantee:
        for figure, limit in (("build s", 13), ("warm ms", 5), ("open ms", 2)):
            report.at_most(f"{figure}: larger / smaller", large[figure] / small[figure], limit)
    cap = parse_size(args.memory) / MB
    for figure, megabytes in (("peak anonymous MB", cap), ("querying anonymous MB", 300)):
        report.at_most(figure, max(small[figure], large[figure]), megabytes, " MB")
    report.at_least("recall@10 on the larger", large["recall"], round(args.recall - 0.01, 3), "")
