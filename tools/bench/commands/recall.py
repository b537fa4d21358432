"""Asked against measured recall, for each k, for `within`, and for queries unlike the data."""

import zlib
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import bigLSH
from bench import indexes, oracle
from bench.dataset import Dataset
from bench.planted import plant, some_rows
from bench.report import Report, Row

ASKED = (0.8, 0.9, 0.95, 0.99)
ALLOWED_SHORTFALL = 0.01
Shares = Callable[[float], np.ndarray]  # asked recall -> the share found for each query


def query_kinds(data: Dataset) -> dict[str, np.ndarray]:
    first, second = (some_rows(data.base, len(data.queries), seed) for seed in (1, 2))
    small_step = float(np.median(data.truth[:, 0])) / 4
    return {
        "like the data": data.queries,
        "near-copies": plant(first, small_step, data.metric),
        "means of two": first.astype(np.float32) / 2 + second.astype(np.float32) / 2,
        "shuffled": np.random.default_rng(0).permuted(first, axis=1),
    }


def _questions(
    data: Dataset, index: bigLSH.Index, queries: np.ndarray
) -> Iterator[tuple[str, Shares]]:
    truth = data.nearest(queries)
    for k in (1, 10, 100):

        def nearest(recall: float, k: int = k) -> np.ndarray:
            ids = index.search(queries, k, recall=recall).ids
            return data.found(queries, ids, oracle.with_ties(truth[:, k - 1])) / k

        yield f"k={k}", nearest

    # Just off the medians, so that no row lies on the boundary.
    radii = np.median(truth[:, [0, 9]], axis=0) * 1.0001234
    counts = data.cached_array(
        f"within-{zlib.crc32(queries.tobytes() + radii.tobytes()):08x}",
        lambda: oracle.count_within(data.blocks(), queries, data.metric, radii),
    )
    for radius, count in zip(radii, counts, strict=True):

        def within(recall: float, radius: float = radius, count: Any = count) -> np.ndarray:
            asked = queries[count > 0]
            ids = [hits.ids for hits in index.within(asked, radius, recall=recall)]
            return data.found(asked, ids, np.full(len(asked), radius)) / count[count > 0]

        yield f"within {radius:.3g}", within


def _matrix(data: Dataset, index: bigLSH.Index, kind: str, queries: np.ndarray) -> Iterator[Row]:
    for question, shares_at in _questions(data, index, queries):
        row: Row = {"queries": kind, "question": question}
        short = []
        for asked in ASKED:
            shares = shares_at(asked)
            row[str(asked)] = shares.mean()
            if shares.mean() + 2 * shares.std() / len(shares) ** 0.5 < asked - ALLOWED_SHORTFALL:
                short.append(str(asked))
        yield row | {"short at": " ".join(short)}


def run(args: Namespace, report: Report) -> None:
    data = args.data
    rows: list[Row] = []
    with bigLSH.open(indexes.kept(data, guarantee=args.guarantee)) as index:
        for kind, queries in query_kinds(data).items():
            rows += _matrix(data, index, kind, queries)
        stored = some_rows(data.base, 2000, seed=3)
        ids = index.search(stored, 1, recall=min(ASKED)).ids
        lost = int(np.sum(data.found(stored, ids, np.full(len(stored), 1e-9)) == 0))
    with indexes.scratch(args.work) as folder:
        direction = np.linalg.svd(stored - stored.mean(0), full_matrices=False)[2][0]
        order = np.argsort(np.concatenate([block @ direction for block in data.blocks()]))
        options = {"metric": data.metric, "guarantee": args.guarantee, "progress": False}
        with bigLSH.build(data.base[order], folder / "sorted", ids=order, **options) as index:
            rows += _matrix(data, index, "sorted input", data.queries)
    report.table(
        f"Measured recall on {data.name} by recall asked, {len(data.queries)} queries", rows
    )
    short = sum(len(row["short at"].split()) for row in rows)
    report.at_most(f"cells over {ALLOWED_SHORTFALL} + 2 standard errors short", short, 0, "")
    report.at_most(f"of {len(stored):,} stored rows, those that miss themselves", lost, 0, "")
