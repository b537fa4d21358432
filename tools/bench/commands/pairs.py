"""How the time of `pairs` grows from one data set to one ten times its size."""

from argparse import Namespace
from pathlib import Path

import numpy as np

import bigLSH
from bench import indexes, oracle
from bench.dataset import Dataset
from bench.report import Report, Row
from bench.system import MB, disk_traffic, files_under, in_subprocess, timed
from bigLSH.resources import parse_size

SAMPLED_ROWS = 1000


def _joined(path: Path, rows: np.ndarray, r: float, recall: float, options: Row) -> Row:
    def count() -> tuple[int, int]:
        pairs = sampled = 0
        for a, b, _ in index.pairs(r, recall=recall):
            pairs, sampled = pairs + len(a), sampled + int(is_sampled[np.r_[a, b]].sum())
        return pairs, sampled

    with bigLSH.open(path, progress=False, **options) as index:
        is_sampled = np.zeros(len(index), bool)
        is_sampled[rows] = True
        index.within(index.get(rows[:20]), r)  # loads the kernels
        for file in files_under(path):  # into the page cache
            with file.open("rb") as stream:
                while stream.read(1 << 20):
                    pass
        before = disk_traffic("read")
        seconds, (pairs, sampled) = timed(count)
    read = (disk_traffic("read") - before) / MB
    return {"seconds": seconds, "MB read": read, "pairs": pairs, "sampled": sampled}


def _measured(data: Dataset, args: Namespace) -> Row:
    rows, path = np.sort(data.sample(SAMPLED_ROWS, seed=0)), indexes.kept(data)
    limits = oracle.with_ties(np.full(len(rows), args.radius))
    true = data.cached_array(
        f"sampled-pairs-{args.radius}",
        lambda: np.array([len(own) - 1 for own in oracle.within(data, data.take(rows), limits)]),
    ).sum()
    options = {"memory": args.memory, "threads": args.threads}
    own, peak = in_subprocess(_joined, path, rows, args.radius, args.recall, options)
    more = {"recall": own["sampled"] / max(1, true), "peak anonymous MB": peak / MB}
    return {"data": data.name, **own, **more}


def run(args: Namespace, report: Report) -> None:
    small, large = rows = [_measured(data, args) for data in (args.data, args.larger)]
    report.table(f"Pairs within {args.radius}, with memory={args.memory}", rows)
    report.at_most("time: larger / smaller", large["seconds"] / small["seconds"], 15)
    report.at_least("recall on the larger", large["recall"], args.recall, "")
    cap = parse_size(args.memory) / MB
    report.at_most("peak anonymous MB", large["peak anonymous MB"], cap, " MB")
