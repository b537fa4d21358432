"""Two shards on one-thread workers: building with one worker and with two, and batched queries."""

from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster

import bigLSH
from bench import indexes, race
from bench.dataset import Dataset
from bench.report import Report
from bench.sweep import K
from bench.system import timed

SHARDS = 2
BATCH_QUERIES = 10_000
ROUNDS = 11


@contextmanager
def cluster(workers: int) -> Iterator[Client]:
    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as local,
        Client(local) as client,
    ):
        yield client


def _split(points: np.ndarray, folder: Path, name: str) -> list[Path]:
    files = [folder / f"{name}-{shard}.npy" for shard in range(SHARDS)]
    for file, part in zip(files, np.array_split(points, SHARDS), strict=True):
        np.save(file, part)
    return files


def _build_seconds(data: Dataset, client: Client, files: list[Path], path: Path) -> float:
    options = {"client": client, "shards": SHARDS, "metric": data.metric, "progress": False}
    small = _split(data.base[: SHARDS * indexes.WARM_UP_ROWS], path.parent, "small")
    bigLSH.dask.build(small, f"{path}-small", threads=1, **options)  # workers load their kernels
    return timed(lambda: bigLSH.dask.build(files, path, threads=1, **options))[0]


def _race(index: Any, batch: np.ndarray, recall: float) -> dict[str, float]:
    """Against the same shards in this process, a thread each, with no merge to pay for."""
    shards = [bigLSH.open(shard["path"], threads=1) for shard in index.info()["shards"]]
    with ThreadPoolExecutor(SHARDS) as pool:
        ask = methodcaller("search", batch, K, recall=recall)
        works = (lambda: ask(index)), (lambda: list(pool.map(ask, shards)))
        (dask, _), (direct, _) = race.best_times(works, ROUNDS)
    return {"batch": len(batch), "Dask ms": dask * 1e3, "direct ms": direct * 1e3}


def run(args: Namespace, report: Report) -> None:
    data = args.data
    batches = [data.queries, np.resize(data.queries, (BATCH_QUERIES, data.dim))]
    with indexes.scratch(args.work) as folder:
        files = _split(data.base, folder, "part")
        with cluster(1) as client:
            one = _build_seconds(data, client, files, folder / "one")
        with cluster(2) as client:
            two = _build_seconds(data, client, files, folder / "two")
            index = bigLSH.dask.open(folder / "two", client=client)
            recall = data.recall(index.search(data.queries, K, recall=args.recall).ids, K)
            rows = [_race(index, batch, args.recall) for batch in batches]
    for row in rows:
        loss = 100 * (1 - row["direct ms"] / row["Dask ms"])
        report.at_most(f"queries a second lost, batch of {row['batch']:,}", loss, 25, "%")
    report.table(f"Building {SHARDS} shards of {data.name}", [{"one worker s": one, "two s": two}])
    report.table(f"Batched queries at measured recall {recall:.3f}", rows)
    report.at_least("build speed: two workers / one", one / two, 1.5)
