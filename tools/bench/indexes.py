"""bigLSH's side: measured builds, indexes kept between sub-commands, and its one knob."""

import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bench.dataset import Dataset
from bench.report import Row
from bench.stored import Stored
from bench.sweep import K, Setting, Variant, least
from bench.system import MB, best_time, in_subprocess, timed
from bigLSH.store.manifest import MANIFEST

ASKED_RECALLS = [round(0.2 + 0.02 * step, 2) for step in range(27)]
ASKED_RECALLS += [round(0.74 + 0.005 * step, 3) for step in range(52)]
WARM_UP_ROWS = 30_000


@dataclass
class Built:
    path: Path
    seconds: float
    peak: int
    info: Row

    def row(self) -> Row:
        return {
            "build s": self.seconds,
            "peak anonymous MB": self.peak / MB,
            "disk MB": self.info["disk_bytes"] / MB,
            "tables": self.info["n_tables"],
        }


@contextmanager
def scratch(work: Path) -> Iterator[Path]:
    """A folder on the work disk that is gone afterwards."""
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work, prefix="scratch-") as folder:
        yield Path(folder).resolve()


def kept_path(data: Dataset, **options: Any) -> Path:
    """Where this index is kept. Indexes that other library code built are deleted."""
    package = Path(bigLSH.__file__).parent
    files = sorted(set(package.rglob("*.py")) - set(package.glob("cli/*.py")))
    home = data.cache / f"bigLSH-{zlib.crc32(b''.join(file.read_bytes() for file in files)):08x}"
    for stale in set(data.cache.glob("bigLSH-*")) - {home}:
        shutil.rmtree(stale)
    home.mkdir(exist_ok=True)
    chosen = [f"{name}={value}" for name, value in sorted(options.items()) if value]
    return home / (",".join(chosen) or "default")


def _timed_build(data: Dataset, path: Path, options: Row) -> tuple[float, Row]:
    options = {"metric": data.metric, "progress": False, "overwrite": True, **options}
    with scratch(path.parent) as folder:  # imports and compilation stay out of the time
        bigLSH.build(data.base[:WARM_UP_ROWS], folder / "small", **options).close()
    seconds, index = timed(lambda: bigLSH.build(data.source(), path, **options))
    with index:
        return seconds, index.info()


def measured_build(data: Dataset, path: Path, **options: Any) -> Built:
    """Build in a fresh process, whose whole anonymous memory is watched."""
    shutil.rmtree(path, ignore_errors=True)
    if options.get("memory"):  # the compiler's own memory must not count against the cap
        with scratch(path.parent) as folder:
            small = {"metric": data.metric, "progress": False, **options}
            bigLSH.build(data.base[:WARM_UP_ROWS], folder / "small", **small).close()
    (seconds, info), peak = in_subprocess(_timed_build, data, path, options)
    return Built(path, seconds, peak, info)


def kept(data: Dataset, **options: Any) -> Path:
    """The index that an earlier sub-command left, or a new one."""
    path = kept_path(data, **options)
    if not (path / MANIFEST).exists():
        shutil.rmtree(path, ignore_errors=True)  # what an interrupted build left
        options = {"metric": data.metric, "memory": "512MB", "progress": False, **options}
        bigLSH.build(data.source(), path, **options).close()
    return path


def variant(
    path: Path, threads: int = 1, load: Callable[[Path], Any] = bigLSH.open, proved: bool = False
) -> Variant:
    def singly(index: bigLSH.Index, queries: np.ndarray, recall: float) -> Any:
        return [
            index.search(query, K, recall=recall, guarantee=proved, threads=threads).ids
            for query in queries
        ]

    def batched(index: bigLSH.Index, queries: np.ndarray, recall: float) -> Any:
        return index.search(queries, K, recall=recall, guarantee=proved, threads=threads).ids

    stored = Stored(path, load)
    return Variant("bigLSH", "recall", ASKED_RECALLS, stored, singly, batched, is_peer=False)


def swept(data: Dataset, own: Variant, target: float) -> Setting:
    """The least recall to ask for that delivers the target."""
    if setting := least(data, own, target):
        return setting
    raise SystemExit(f"bigLSH does not reach recall {target} on {data.name}")


def _query_costs(path: Path, queries: np.ndarray, recall: float) -> tuple[Row, Any]:
    def reopen() -> None:
        bigLSH.open(path).close()

    reopen()
    open_seconds, _ = best_time(reopen, budget=0.5)
    setting = Setting(variant(path), recall)
    seconds = setting.warm_seconds(queries, budget=1)
    # A batch on all cores is the hungriest query.
    ids = setting.variant.stored.index.search(queries, K, recall=recall).ids
    return {"open ms": open_seconds * 1e3, "warm ms": seconds * 1e3}, ids


def query_costs(data: Dataset, path: Path, recall: float) -> Row:
    """Open time, warm latency, recall and peak memory of a process that only queries."""
    with bigLSH.open(path) as index:  # compiles here, not in the watched process
        index.search(data.queries[0], K, recall=recall)
        index.search(data.queries[:20], K, recall=recall)
    (costs, ids), peak = in_subprocess(_query_costs, path, data.queries, recall)
    return {**costs, "recall": data.recall(ids, K), "querying anonymous MB": peak / MB}
