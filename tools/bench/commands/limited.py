"""Steady queries at a measured recall, with memory for only a tenth of bigLSH's index."""

from argparse import Namespace
from functools import partial

import numpy as np

from bench import indexes, steady, sweep
from bench.peers import diskann, lance
from bench.report import Report, Row
from bench.system import MB

_LANCE_FEWER = 5  # times as many queries, as each takes longer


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


def _opened_lance(args: Namespace, name: str, value: int, cache: int) -> steady.Ask:
    variant = next(own for own in lance.variants(args) if own.name == name)
    table = lance.load(variant.stored.built(), cache)
    return lambda query: variant.singly(table, query[None], value)


def _lance(args: Namespace, queries: np.ndarray, limit: int) -> list[Row]:
    """Half of the limit may go to its own cache. It keeps its threads, and has no faster batch."""
    rows = []
    for own in sweep.finalists(args.data, lance.variants(args), args.recall):
        opened = partial(_opened_lance, args, own.variant.name, own.value, limit // 2)
        path = own.variant.stored.built()
        [row] = steady.throughput("LanceDB", path, opened, queries, limit, args.cgroup, [1])
        rows.append(row | {"setting": str(own), "recall": own.recall(args.data)})
    return rows


def run(args: Namespace, report: Report) -> None:
    data, path = args.data, indexes.kept(args.data)
    setting = indexes.swept(data, indexes.variant(path), args.recall)
    chosen = {"setting": str(setting), "recall": setting.recall(data)}
    queries, limit = data.many_queries(args.stream), steady.cache_limit(path)
    rows = [
        row | chosen for row in steady.our_throughput(path, queries, setting.value, args.cgroup)
    ]
    if args.diskann_python:
        rows += _diskann(args, queries, limit)
    if args.lance:
        rows += _lance(args, queries[: len(queries) // _LANCE_FEWER], limit)
    report.table(f"{data.name} with {limit / MB:,.0f} MB of cache, one thread", rows)
