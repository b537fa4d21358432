"""Build time, memory and size of each family, against FAISS's train and add."""

from argparse import Namespace

from bench import indexes
from bench.peers import faiss_ivf
from bench.report import Report, Row
from bench.system import MB
from bigLSH.resources import parse_size


def run(args: Namespace, report: Report) -> None:
    data = args.data
    faiss_seconds = faiss_ivf.build_seconds(data, args.threads)
    peer = f"FAISS IVF{faiss_ivf.usual_lists(data.rows)},Flat"
    rows: list[Row] = [{"index": peer, "build s": faiss_seconds}]
    plans: Row = {"learned": {}, "guarantee=True": {"guarantee": True}}
    if args.radius:
        plans[f"radius={args.radius:g}"] = {"radius": args.radius, "recall": args.recall}
    for name, options in plans.items():
        path = indexes.kept_path(data, **options)
        built = indexes.measured_build(
            data, path, memory=args.memory, threads=args.threads, **options
        )
        rows.append({"index": name, **built.row()})
        time_limit = 1 if options else 0.6
        report.at_most(f"{name}: build time / FAISS", built.seconds / faiss_seconds, time_limit)
        report.at_most(f"{name}: peak memory", built.peak / MB, parse_size(args.memory) / MB, " MB")
        if options:
            size = built.info["tables_bytes"] / built.info["postings"]
            report.at_most(f"{name}: bytes a posting", size, 8, "")
        elif data.base.dtype == "float32":
            extra = 100 * (built.info["disk_bytes"] / data.points_bytes - 1)
            report.at_most(f"{name}: disk beyond the points", extra, 20, "%")
    report.table(f"Building {data.name} on {args.threads} threads", rows)
