"""The proved families against FAISS's exact scan: warm, one thread, one query a call."""

from argparse import Namespace

import numpy as np

import bigLSH
from bench import indexes, oracle, sweep
from bench.peers import faiss_scan
from bench.planted import plant, some_rows
from bench.report import Report, Row
from bench.system import best_time

C = 2


def _near(args: Namespace, report: Report, scan_seconds: float) -> Row:
    data = args.data
    queries = plant(some_rows(data.base, len(data.queries)), args.radius, data.metric)
    with bigLSH.open(indexes.kept(data, radius=args.radius, recall=args.recall)) as index:

        def ask() -> list:
            return [index.near(query, c=C, recall=args.recall, threads=1) for query in queries]

        ask()
        seconds, results = best_time(ask)
    limits = np.full(len(queries), oracle.with_ties(C * args.radius))
    found = data.found(queries, [result.ids for result in results], limits)
    success, seconds = float(np.mean(found > 0)), seconds / len(queries)
    report.at_least("near: success", success, args.recall, "")
    report.at_least("near: speed / FAISS scan", scan_seconds / seconds, 100)
    setting = f"bigLSH near, r={args.radius:g}, c={C}, recall={args.recall}"
    return {"setting": setting, "recall": success, "ms a query": seconds * 1e3}


def run(args: Namespace, report: Report) -> None:
    data, some = args.data, args.data.queries[:30]
    scan = faiss_scan.scanner(data.base, data.metric)
    seconds, _ = best_time(lambda: [scan(query[None], sweep.K) for query in some], budget=2)
    scan_seconds = seconds / len(some)
    rows = [{"setting": "FAISS exact scan", "recall": 1.0, "ms a query": scan_seconds * 1e3}]
    if args.radius:
        rows.append(_near(args, report, scan_seconds))
    path = indexes.kept(data, guarantee=True)
    with bigLSH.open(path) as index:
        singly = indexes.variant(index, path, batched=False)
        singly.search(data.queries, args.recall)
        asked = sweep.measure(data, singly, args.recall)
        stats = index.search(data.queries[:200], sweep.K, recall=args.recall).stats
    work = {
        name: float(np.mean(getattr(stats, name))) for name in ("probes", "postings", "fetched")
    }
    report.table(f"Proved recall on {data.name}", [*rows, asked.row() | work])
    report.at_least("search: recall@10", asked.recall, args.recall, "")
    report.at_least("search: speed / FAISS scan", scan_seconds / asked.seconds, 5)
