"""Many kinds of data and question, through the library, the command and Dask.

The rows are made from DATA's, which must have 128 columns.
"""

import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

import bigLSH
from bench import indexes
from bench.commands.dask import SHARDS, cluster
from bench.report import Report, Row
from bench.system import best_time, timed

KS = (1, 10, 100, 1000)
SMALL, WIDE = 2000, 3072


def _widened(rows: np.ndarray) -> np.ndarray:
    """Random features: the same neighbours, in rows that use every dimension."""
    return np.cos(rows @ np.random.default_rng(0).normal(0, 0.004, (128, WIDE)).astype("f4") + 1)


# How the rows are made, the share of them that is used, and the build's options.
CASES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], float, Row]] = {
    "float32": (np.asarray, 1, {}),
    "uint8": (lambda rows: rows.astype(np.uint8), 1, {}),
    "float16": (lambda rows: rows.astype(np.float16), 1, {}),
    "16-columns": (lambda rows: rows.reshape(-1, 16, 8).sum(axis=2), 1, {}),
    "3072-columns": (_widened, 0.1, {}),
    "string-ids": (np.asarray, 1, {}),
    "cosine": (np.asarray, 1, {"metric": "cosine"}),
    "dot": (np.asarray, 1, {"metric": "dot"}),
    "manhattan": (np.asarray, 1, {"metric": "manhattan"}),
    "hamming": (lambda rows: rows > 20, 1, {"metric": "hamming"}),
}


def _microseconds(ask: Callable[[np.ndarray], Any], queries: np.ndarray) -> float:
    ask(queries[:20])
    # A single long run may be one that the garbage collector held up.
    return (
        1e6 * min(best_time(lambda: ask(queries), budget=0.05)[0] for _ in range(2)) / len(queries)
    )


def _command(*arguments: Any) -> float:
    command = [sys.executable, "-m", "bigLSH", *map(str, arguments)]
    return timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]


def _case(args: Namespace, name: str, count: int, folder: Path, client: Client) -> Row:
    made, _, options = CASES[name]
    data, path, ids = args.data, folder / "index", None
    points, queries = made(data.take(data.sample(count, seed=6))), made(data.queries)
    if name == "string-ids":
        ids = np.char.add("doc-", np.arange(count).astype(str))
    build = partial(bigLSH.build, path=path, overwrite=True, progress=False, **options)
    build(points[:SMALL]).warmup()
    seconds, index = timed(partial(build, points, ids=ids))
    row: Row = {"case": name, "rows": count, "build s": seconds}
    ask = partial(index.search, recall=args.recall, threads=1)
    for k in KS:
        some = queries[: max(20, 10 * len(queries) // max(k, 10))]
        singly = _microseconds(lambda own, k=k: [ask(query, k) for query in own], some)
        row[f"k={k}"] = f"{singly:,.0f} / {_microseconds(partial(ask, k=k), some):,.0f}"
    row["scan"] = _microseconds(partial(index.search, recall=1, threads=1), queries[:64])
    np.save(folder / "queries.npy", queries)
    asked = "--recall", args.recall, "-o", folder / "hits.csv"
    row["command s"] = _command("search", path, folder / "queries.npy", *asked)
    sharded = bigLSH.dask.build(
        points, folder / "shards", ids=ids, client=client, shards=SHARDS, overwrite=True, **options
    )
    return row | {"Dask": _microseconds(partial(sharded.search, recall=args.recall), queries)}


def run(args: Namespace, report: Report) -> None:
    names = [name for name in CASES if any(fnmatch(name, pattern) for pattern in args.only)]
    with indexes.scratch(args.work) as folder, cluster(SHARDS) as client:
        rows = [
            _case(args, name, count, folder, client)
            for name in names
            for count in (SMALL, round(CASES[name][1] * args.rows))
        ]
    report.table("Microseconds a query, singly / batched; the command answers them all", rows)
