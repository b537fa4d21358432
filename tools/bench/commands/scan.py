"""The exact scan of a batch against the bare product, FAISS or SciPy, on one thread."""

from argparse import Namespace
from typing import Any

import numpy as np

import bigLSH
from bench import indexes, shingles
from bench.dataset import Dataset
from bench.peers import faiss_scan
from bench.report import Report
from bench.sweep import K
from bench.system import best_time

UNMULTIPLIED = ("hamming", "jaccard")
PRODUCT_BLOCKS = (256, 1024, 8192)  # of rows; the smallest keep the output in cache


def product_seconds(base: np.ndarray, queries: np.ndarray) -> float:
    """Of NumPy's float32 product alone, in its best blocks."""
    queries = np.ascontiguousarray(queries, np.float32)

    def multiply(rows: np.ndarray, size: int) -> None:
        out = np.empty((size, len(queries)), np.float32)
        for start in range(0, len(rows), size):
            block = np.asarray(rows[start : start + size], np.float32)
            np.matmul(block, queries.T, out=out[: len(block)])

    def seconds(rows: np.ndarray, size: int, budget: float) -> float:
        return best_time(lambda: multiply(rows, size), budget=budget)[0]

    return seconds(base, min(PRODUCT_BLOCKS, key=lambda size: seconds(base[:16384], size, 0.2)), 2)


def _against_peer(data: Dataset) -> tuple[Any, Any, str, float]:
    """The rows and queries as bigLSH takes them, and the peer's name and seconds."""
    if data.metric == "jaccard":
        lines = shingles.read_lines(data.folder)
        queries, sets = (
            shingles.plant_text(lines, 0.2, len(data.queries)),
            shingles.ShingleSets(lines),
        )
        return lines, queries, "SciPy's sparse product", best_time(lambda: sets.nearest(queries))[0]
    if data.metric == "hamming":
        middle = np.median(data.base[:100_000], axis=0)
        rows, queries = data.base > middle, data.queries > middle
        nearest = faiss_scan.scanner(rows, "hamming")
        return rows, queries, "FAISS", best_time(lambda: nearest(queries, K))[0]
    seconds = product_seconds(data.base, data.queries)
    return data.file, data.queries, "NumPy's float32 product", seconds


def run(args: Namespace, report: Report) -> None:
    data = args.data
    source, queries, name, theirs = _against_peer(data)
    options: Any = {"metric": data.metric, "progress": False}
    if data.metric != "dot":  # a scan reads no table, and one is the quickest to build
        options |= {"n_tables": 1, "hashes_per_table": 1}
    if data.metric == "jaccard":
        options["shingle"] = shingles.SHINGLE
    with (
        indexes.scratch(args.work) as folder,
        bigLSH.build(source, folder / "index", **options) as index,
    ):
        hits = index.search(queries, K, recall=1, threads=1)
        ours, _ = best_time(lambda: index.search(queries, K, recall=1, threads=1), budget=2)
        alone = [index.search(query, K, recall=1).ids for query in queries[:10]]
    times = {"bigLSH": ours, name: theirs}
    rows = [{"scan": own, "ms a query": 1e3 * time / len(queries)} for own, time in times.items()]
    report.table(f"{data.name}, {data.metric}: a batch of {len(queries):,}", rows)
    report.at_most(f"time / {name}", ours / theirs, 1 if data.metric in UNMULTIPLIED else 1.25)
    report.at_most("neighbours unlike a lone query's", (hits.ids[:10] != alone).sum(), 0, "")
