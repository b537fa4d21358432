"""Build time against RaBitQ IVF's train and add, peak memory, and size."""

from argparse import Namespace

from bench import indexes, race
from bench.indexes import Built
from bench.peers import rabitq
from bench.report import Report, Row
from bench.system import MB
from bigLSH.resources import parse_size


def run(args: Namespace, report: Report) -> None:
    data, cap = args.data, parse_size(args.memory) / MB

    def build(**options: object) -> Built:
        path = indexes.kept_path(data, **options)
        return indexes.measured_build(
            data, path, memory=args.memory, threads=args.threads, **options
        )

    works = [lambda _: rabitq.build_seconds(data, args.threads), lambda _: build()]
    peer, builds = race.in_turns(works, args.rounds)
    built = min(builds, key=lambda own: own.seconds)
    built.peak = max(own.peak for own in builds)
    querying = indexes.query_costs(data, built.path, args.recall)["querying anonymous MB"]
    rows: list[Row] = [
        {"index": "RaBitQ IVF, in RAM", "build s": min(peer)},
        {"index": "bigLSH", **built.row(), "querying anonymous MB": querying},
    ]
    report.at_least("build speed / RaBitQ IVF", min(peer) / built.seconds, 1)
    report.at_most("peak memory of the build", built.peak / MB, cap, " MB")
    report.at_most("memory of a querying process", querying, 300, " MB")
    beyond = built.info["disk_bytes"] - data.points_bytes
    report.at_most(
        "disk beyond the points, of their size as float32",
        100 * beyond / (4 * data.rows * data.dim),
        40,
        "%",
    )
    if args.radius or args.family:
        hashed = build(guarantee=True, radius=args.radius, family=args.family, recall=args.recall)
        rows.append({"index": f"bigLSH, {hashed.info['family']}", **hashed.row()})
        size = hashed.info["tables_bytes"] / hashed.info["postings"]
        report.at_most("hash tables: peak memory", hashed.peak / MB, cap, " MB")
        report.at_most("hash tables: bytes a posting", size, 8, "")
    report.table(f"Building {data.name} on {args.threads} threads, best of {args.rounds}", rows)
