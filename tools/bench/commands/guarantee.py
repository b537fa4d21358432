"""Proved recall against an exact scan, on one thread, one query a call; and its cold cost."""

from argparse import Namespace
from functools import partial

import numpy as np

import bigLSH
from bench import indexes, oracle, race
from bench.peers import faiss_scan
from bench.planted import plant, some_rows
from bench.report import Report, Row
from bench.sweep import K, Setting
from bench.system import MB

SCANNED_QUERIES, COLD_QUERIES = 20, 6
C = 2


def _near(args: Namespace, report: Report) -> None:
    data, some = args.data, args.data.queries[:SCANNED_QUERIES, None]
    queries = plant(some_rows(data.base, len(data.queries)), args.radius, data.metric)
    scan = faiss_scan.scanner(data.base, data.metric)
    with bigLSH.open(indexes.kept(data, radius=args.radius, recall=args.recall)) as index:
        works = [
            lambda: [scan(query, 1) for query in some],
            lambda: [index.near(query, c=C, recall=args.recall, threads=1) for query in queries],
        ]
        (scanning, _), (seconds, results) = race.best_times(works, args.rounds)
    limits = np.full(len(queries), oracle.with_ties(C * args.radius))
    success = float(np.mean(data.found(queries, [hit.ids for hit in results], limits) > 0))
    scanning, seconds = scanning / len(some), seconds / len(queries)
    row = {"success": success, "ms a query": seconds * 1e3, "FAISS scan ms": scanning * 1e3}
    report.table(f"near, r={args.radius:g}, c={C}, recall={args.recall}", [row])
    report.at_least("near: success", success, args.recall, "")
    report.at_least("near: speed / FAISS scan", scanning / seconds, 100)


def _work(setting: Setting, queries: np.ndarray) -> Row:
    index = setting.variant.stored.index
    hits = index.search(queries, K, recall=setting.value, guarantee=True)
    return {
        "method": f"bigLSH, {index.info()['family']}",
        "proved or exact": float(np.isin(hits.promise, ("proved", "exact")).mean()),
        **{name: float(np.mean(hits.stats[name])) for name in ("probes", "postings", "fetched")},
    }


def run(args: Namespace, report: Report) -> None:
    data = args.data
    if args.radius and data.metric == "dot":
        raise SystemExit("near has no factor c under dot; leave --radius out")
    builds = [{}, {"family": args.family}] if args.family else [{}]
    paths = [indexes.kept(data, **options) for options in builds]
    settings = [Setting(indexes.variant(path, proved=True), args.recall) for path in paths]
    points, some = data.for_peers(data.base), data.for_peers(data.queries[:SCANNED_QUERIES])
    products = np.empty(len(points), np.float32)

    def multiply() -> None:
        """The product alone, with no choice of the nearest."""
        for query in some:
            np.matmul(points, query, out=products)

    works = [multiply, *(partial(setting.search, data.queries) for setting in settings)]
    (product, _), *runs = race.best_times(works, args.rounds)
    product /= len(some)
    rows: list[Row] = [{"method": "NumPy's float32 product", "ms a query": product * 1e3}]
    for setting, (seconds, ids) in zip(settings, runs, strict=True):
        seconds /= len(ids)
        speed = {"ms a query": seconds * 1e3, "speed": product / seconds}
        rows.append(speed | {"recall": data.recall(ids, K)} | _work(setting, data.queries))
        seconds, read = setting.cold_cost(data.queries[:COLD_QUERIES])
        rows[-1] |= {"cold ms": seconds * 1e3, "cold MB read": read / MB}
    report.table(f"Proved recall {args.recall} on {data.name}", rows)
    report.at_least("search: recall@10", rows[1]["recall"], args.recall, "")
    report.at_least("search: share proved or exact", rows[1]["proved or exact"], 1, "")
    report.at_least("search: speed / NumPy's product", rows[1]["speed"], 30)
    if args.radius:
        _near(args, report)
