"""Planted queries under one metric against the fastest exact scan: batched, one thread.

Hamming thresholds each column of base.npy at its median; Jaccard shingles base.txt.
"""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import bigLSH
from bench import indexes, oracle, shingles
from bench.dataset import Dataset
from bench.peers import faiss_scan
from bench.planted import plant, some_rows
from bench.report import Report, Row
from bench.system import best_time

C = 2
SCANNED_QUERIES = 100


@dataclass
class Problem:
    source: Any
    options: Row
    planted: Any
    hopeless: Any  # queries about equally far from every row, which hashing cannot help
    scan_name: str
    scan: Callable[[Any], np.ndarray]  # queries -> distance to the nearest row
    distance: Callable[[Any, int], float]  # from a query to a row


def _vectors(data: Dataset, radius: float) -> Problem:
    points, metric, rng = data.base, data.metric, np.random.default_rng(0)
    noise = rng.standard_normal((SCANNED_QUERIES, data.dim))
    if metric == "hamming":
        points, hopeless = points > np.median(some_rows(points, 100_000), axis=0), noise > 0
    else:
        hopeless = (noise * 10 * some_rows(points, 1000).std()).astype(np.float32)
    nearest = faiss_scan.scanner(points, metric)

    def distance(query: np.ndarray, row: int) -> float:
        return float(oracle.distances(query, points[row], metric))

    def scan(queries: np.ndarray) -> np.ndarray:
        return np.array(list(map(distance, queries, nearest(queries, 1)[:, 0])))

    planted = plant(some_rows(points, len(data.queries)), radius, metric)
    return Problem(points, {}, planted, hopeless, "FAISS exact scan", scan, distance)


def _text(data: Dataset, radius: float) -> Problem:
    lines, rng = shingles.read_lines(data.folder), np.random.default_rng(0)
    planted = shingles.plant_text(lines, radius, len(data.queries))
    hopeless = ["".join(rng.permutation(list(line))) for line in planted[:SCANNED_QUERIES]]

    def distance(query: str, row: int) -> float:
        first, second = shingles.shingles(query), shingles.shingles(lines[row])
        return 1 - len(first & second) / len(first | second)

    scan, options = shingles.ShingleSets(lines).nearest, {"shingle": shingles.SHINGLE}
    return Problem(lines, options, planted, hopeless, "SciPy sparse product", scan, distance)


def _share_within(problem: Problem, ids: Any, limits: np.ndarray) -> float:
    answers = zip(problem.planted, ids, oracle.with_ties(limits), strict=True)
    hits = [any(problem.distance(q, row) <= limit for row in rows) for q, rows, limit in answers]
    return float(np.mean(hits))


def run(args: Namespace, report: Report) -> None:
    data, recall = args.data, args.recall
    problem = (_text if data.metric == "jaccard" else _vectors)(data, args.radius)
    options = {"metric": data.metric, "radius": args.radius, "c": C, **problem.options}
    if args.family:
        options["family"] = args.family
    rows: list[Row] = []

    def measure(name: str, ask: Callable[[Any], Any], queries: Any) -> tuple[float, Any]:
        ask(queries[:2])
        seconds, answer = best_time(lambda: ask(queries))
        rows.append({"query": name, "ms a query": seconds / len(queries) * 1e3})
        return seconds / len(queries), answer

    with (
        indexes.scratch(args.work) as folder,
        bigLSH.build(
            problem.source, folder / "i", recall=recall, progress=False, **options
        ) as index,
    ):

        def search(k: int, recall: float) -> Callable[[Any], Any]:
            return lambda queries: index.search(queries, k, recall=recall, threads=1).ids

        peer, truth = measure(problem.scan_name, problem.scan, problem.planted)
        own, _ = measure("bigLSH scan", search(1, 1), problem.planted[:SCANNED_QUERIES])
        near, hits = measure(
            "near", lambda queries: index.near(queries, threads=1), problem.planted
        )
        limits = np.full(len(hits), C * args.radius)
        rows[-1]["recall"] = success = _share_within(problem, [hit.ids for hit in hits], limits)
        rows[-1]["gave up"] = float(np.mean([hit.promise == "gave_up" for hit in hits]))
        nearest, ids = measure("search, k=1", search(1, recall), problem.planted)
        rows[-1]["recall"] = found = _share_within(problem, ids, truth)
        far, _ = measure("search, k=10, far from all", search(10, recall), problem.hopeless)
        far_scan, _ = measure("bigLSH scan, k=10, far from all", search(10, 1), problem.hopeless)
        family = index.info()["family"]
    report.table(f"{data.metric} ({family}) on {data.name} at r={args.radius:g}", rows)
    report.at_least("near: success", success, recall, "")
    report.at_least("near: speed / fastest scan", min(peer, own) / near, 20)
    report.at_least("search: recall@1", found, recall, "")
    report.at_least("search: speed / fastest scan", min(peer, own) / nearest, 5)
    report.at_most("far from all: time / own scan", far / far_scan, 1.3)
