"""Time and bytes written for small adds to a small and a large index. Uses up the kept indexes."""

import os
from argparse import Namespace

import numpy as np

import bigLSH
from bench import indexes
from bench.dataset import Dataset
from bench.planted import some_rows
from bench.report import Report, Row
from bench.system import MB, disk_traffic, timed

BATCH_ROWS = 1000


def _new_rows(data: Dataset, seed: int) -> np.ndarray:
    """Rows like the stored ones but not copies: a few coordinates come from another row."""
    rows, donors = np.split(some_rows(data.base, 2 * BATCH_ROWS, seed), 2)
    return np.where(np.random.default_rng(seed).random(rows.shape) < 0.1, donors, rows)


def _add_costs(args: Namespace, data: Dataset) -> Row:
    batches = [_new_rows(data, seed) for seed in range(args.adds + 1)]
    with indexes.scratch(args.work) as folder:
        path = indexes.kept(data, guarantee=args.guarantee).rename(folder / "index")
        with bigLSH.open(path, mode="r+") as index:
            index.add(batches.pop())  # loads the kernels
            os.sync()
            before = disk_traffic("write")
            times = 1e3 * np.array([timed(lambda: index.add(rows))[0] for rows in batches])  # noqa: B023
            written = (disk_traffic("write") - before) / len(batches)
    return {
        "data": data.name,
        "mean ms": times.mean(),
        "median ms": np.median(times),
        "worst ms": times.max(),
        "MB written an add": written / MB,
    }


def run(args: Namespace, report: Report) -> None:
    small, large = (_add_costs(args, data) for data in (args.data, args.larger))
    title = f"{args.adds} adds of {BATCH_ROWS:,} rows, guarantee={args.guarantee}"
    report.table(title, [small, large])
    report.at_most("add time: larger / smaller", large["mean ms"] / small["mean ms"], 3)
    report.at_most("written by an add to the larger", large["MB written an add"], 20, " MB")
