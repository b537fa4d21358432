"""Stream turned copies of SIFT descriptors into an index larger than RAM, query it, delete it."""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

import bigLSH
from bench import indexes
from bench.dataset import Dataset
from bench.report import Report
from bench.sweep import K
from bench.system import MB, cold_cost
from bigLSH.resources import format_size, parse_size


def column_orders() -> np.ndarray:
    """64 symmetries of a 4 x 4 grid of 8 directions: mirrored, rotated, directions shifted."""
    grid = np.arange(128).reshape(4, 4, 8)
    return np.array(
        [
            np.roll(np.rot90(side, quarters), shift, axis=2).ravel()
            for shift in range(8)
            for side in (grid, np.flipud(grid))
            for quarters in range(4)
        ]
    )


class TurnedCopies(Dataset):
    """Permuting columns keeps each copy's local structure, yet no copy is near another."""

    def __init__(self, folder: Path, work: Path, queries: int, copies: int) -> None:
        super().__init__(folder, "euclidean", work, queries)
        if self.dim != 128 or not 1 <= copies <= 64:
            raise SystemExit("scale needs rows of 128 values, and from 1 to 64 copies")
        self.orders = column_orders()[:copies]
        own_order = self.orders[np.arange(len(self.queries)) % copies]
        self.queries = np.take_along_axis(self.queries, own_order, axis=1)
        self.rows *= copies
        self.points_bytes *= copies
        self.cache /= f"{copies}-copies"
        self.cache.mkdir(exist_ok=True)

    def blocks(self) -> Iterator[np.ndarray]:
        for order in self.orders:
            for block in super().blocks():
                yield block.take(order, axis=1)

    def source(self) -> Iterator[np.ndarray]:
        return self.blocks()

    def take(self, ids: np.ndarray) -> np.ndarray:
        copy, row = np.divmod(ids, len(self.base))
        return np.take_along_axis(self.base[row], self.orders[copy], axis=1)

    @cached_property
    def truth(self) -> np.ndarray:
        return self.nearest(self.queries)


def run(args: Namespace, report: Report) -> None:
    data = TurnedCopies(args.data.folder, args.work, args.queries, args.copies)
    needed = data.points_bytes * (3 if args.guarantee else 1.5)  # points, tables and sort runs
    if (free := shutil.disk_usage(args.work).free) < needed:
        raise SystemExit(f"needs {format_size(needed)} in {args.work}; {format_size(free)} is free")
    with indexes.scratch(args.work) as folder:
        built = indexes.measured_build(
            data,
            folder / "index",
            guarantee=args.guarantee,
            memory=args.memory,
            threads=args.threads,
        )
        size = {"rows": data.rows, "points GB": data.points_bytes / 1e9}
        report.table(f"{args.copies} copies, memory={args.memory}", [size | built.row()])
        costs = indexes.query_costs(data, built.path, args.recall)
        with bigLSH.open(built.path) as index:
            index.search(data.queries[0], K, recall=args.recall, threads=1)
            seconds, read = cold_cost(
                built.path,
                lambda query: index.search(query, K, recall=args.recall, threads=1),
                data.queries,
            )
    costs |= {"cold ms": seconds * 1e3, "cold MB read": read / MB}
    report.table(f"{len(data.queries)} queries at recall={args.recall}, one a call", [costs])
    report.at_most("peak memory of the build", built.peak / MB, parse_size(args.memory) / MB, " MB")
    report.at_most("memory of a querying process", costs["querying anonymous MB"], 300, " MB")
