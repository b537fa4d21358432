"""Size, error rates and speed of a NearFilter."""

from argparse import Namespace

import numpy as np

import bigLSH
from bench import indexes
from bench.planted import plant, some_rows
from bench.report import Report
from bench.system import MB, best_time, files_under, timed

FALSE_POSITIVES = 0.01


def run(args: Namespace, report: Report) -> None:
    data, far = args.data, args.c * args.radius
    seconds, built = timed(
        lambda: bigLSH.NearFilter.build(
            data.file,
            metric=data.metric,
            radius=args.radius,
            c=args.c,
            recall=args.recall,
            false_positives=FALSE_POSITIVES,
        )
    )
    with indexes.scratch(args.work) as folder:
        built.save(folder / "filter")
        size = sum(file.stat().st_size for file in files_under(folder))
    stored = some_rows(data.base, len(data.queries))
    near, edge = (plant(stored, distance, data.metric) for distance in (args.radius, 1.01 * far))
    groups = {
        "at r": near,
        "just beyond cr": edge[data.nearest(edge)[:, 0] > far],
        "real, beyond cr": data.queries[data.truth[:, 0] > far],
    }
    rows = []
    for name, queries in groups.items():
        if not len(queries):
            continue
        spent, answers = best_time(lambda: built.maybe_near(queries))  # noqa: B023
        count, rate = len(queries), float(np.mean(answers))
        rows.append(
            {"queries": name, "count": count, "yes": rate, "ms a query": spent / count * 1e3}
        )
        if queries is near:
            report.at_least(f"yes {name}", rate, args.recall, "")
        else:
            limit = round(FALSE_POSITIVES + 2 * (FALSE_POSITIVES / count) ** 0.5, 3)
            report.at_most(f"yes {name} ({FALSE_POSITIVES} + 2 standard errors)", rate, limit, "")
    title = f"NearFilter of {data.name}, r={args.radius:g}, c={args.c:g}"
    report.table(f"{title}: {size / MB:.1f} MB, built in {seconds:.1f} s", rows)
    report.at_most("size / the points' size", size / data.points_bytes, 0.1)
