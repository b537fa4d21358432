"""Steady queries at a measured recall, with memory for only a tenth of bigLSH's index."""

from argparse import Namespace

import numpy as np

from bench import indexes, steady, sweep
from bench.peers import diskann
from bench.report import Report, Row
from bench.system import MB


def _diskann(args: Namespace, queries: np.ndarray, limit: int) -> list[Row]:
    """It uses no page cache, so it gets the same bytes for its codes and a cache of nodes."""
    settings = sweep.finalists(args.data, diskann.variants(args), args.recall, cold=True)
    if not settings:
        raise SystemExit(f"no setting of DiskANN reaches recall {args.recall}")
    server, rows = diskann.Server(args, settings[0].variant.stored.built(), limit), []
    for batch in (1, steady.BATCH):
        runs = [
            (server.ask(queries, own.value, diskann.beam_of(own.variant), batch > 1), own)
            for own in settings
        ]
        reply, best = min(runs, key=lambda run: run[0]["seconds"])
        row = steady.figures("DiskANN", batch, reply["seconds"], reply["read"])
        rows.append(row | {"setting": str(best), "recall": best.recall(args.data)})
    return rows


def run(args: Namespace, report: Report) -> None:
    data, path = args.data, indexes.kept(args.data)
    setting = indexes.swept(data, indexes.variant(path), args.recall)
    chosen = {"setting": str(setting), "recall": setting.recall(data)}
    queries, limit = data.many_queries(args.stream), steady.cache_limit(path)
    rows = [row | chosen for row in steady.throughput(path, queries, setting.value, args.cgroup)]
    if args.diskann_python:
        rows += _diskann(args, queries, limit)
    report.table(f"{data.name} with {limit / MB:,.0f} MB of cache, one thread", rows)
