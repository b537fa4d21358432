"""Stream turned copies of SIFT descriptors into an index larger than RAM, query it, delete it."""

import os
import shutil
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import indexes, steady
from bench.dataset import Dataset
from bench.report import Report
from bench.sweep import Setting
from bench.system import MB, timed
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

    def take(self, places: np.ndarray) -> np.ndarray:
        copy, row = np.divmod(places, len(self.base))
        return np.take_along_axis(self.base[row], self.orders[copy], axis=1)


def _write_points(data: Dataset, file: Path) -> None:
    """The least that any build must do: make the rows, and get them onto the disk."""
    with file.open("wb") as stream:
        for block in data.blocks():
            stream.write(block.data)
        stream.flush()
        os.fsync(stream.fileno())


def run(args: Namespace, report: Report) -> None:
    data = TurnedCopies(args.data.folder, args.work, args.queries, args.copies)
    needed = data.points_bytes * 1.85  # points, tables and sort runs
    if (free := shutil.disk_usage(args.work).free) < needed:
        raise SystemExit(f"needs {format_size(needed)} in {args.work}; {format_size(free)} is free")
    with indexes.scratch(args.work) as folder:
        alone, _ = timed(lambda: _write_points(data, folder / "points"))
        (folder / "points").unlink()
        options = {"guarantee": args.guarantee, "memory": args.memory, "threads": args.threads}
        built = indexes.measured_build(data, folder / "index", **options)
        size = {"rows": data.rows, "points GB": data.points_bytes / 1e9}
        writing = {"points alone s": alone, "build / points alone": built.seconds / alone}
        report.table(f"{args.copies} copies, memory={args.memory}", [size | built.row() | writing])

        costs = indexes.query_costs(data, built.path, args.recall)
        seconds, read = Setting(indexes.variant(built.path), args.recall).cold_cost(data.queries)
        costs |= {"cold ms": seconds * 1e3, "cold MB read": read / MB}
        report.table(f"{len(data.queries)} queries at recall={args.recall}, one a call", [costs])

        rows = steady.our_throughput(
            built.path, data.many_queries(args.stream), args.recall, args.cgroup
        )
        report.table(f"With {steady.cache_limit(built.path) / MB:,.0f} MB of page cache", rows)
    report.at_most("build time", built.seconds, 450 * data.rows / 56e6, " s")
    report.at_most("read by a cold query", read / MB, 2.5, " MB")
    report.at_most("peak memory of the build", built.peak / MB, parse_size(args.memory) / MB, " MB")
    report.at_most("memory of a querying process", costs["querying anonymous MB"], 300, " MB")
