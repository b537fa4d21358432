"""A folder of base.npy and queries.npy, its exact answers, and its place in the work folder."""

import json
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench import oracle

TRUTH_DEPTH = 100


class Dataset:
    def __init__(self, folder: Path, metric: str, work: Path, queries: int) -> None:
        self.folder, self.metric = folder, metric
        self.name = folder.resolve().name
        self.file = folder / "base.npy"
        self.queries = np.load(folder / "queries.npy")[:queries]
        self.rows, self.dim = self.base.shape
        self.points_bytes = self.base.nbytes
        # Whatever was cached for other contents of the folder must not be found again.
        sample = self.base[:: max(1, self.rows // 100)].tobytes() + self.queries[:1].tobytes()
        self.cache = work / f"{self.name}-{metric}-{self.rows}-{zlib.crc32(sample):08x}"
        self.cache.mkdir(parents=True, exist_ok=True)

    @property
    def base(self) -> np.ndarray:
        """Mapped anew each time, so that a Dataset is small when sent to another process."""
        return np.load(self.file, mmap_mode="r")

    def source(self) -> Any:
        """What bigLSH.build is given."""
        return self.file

    def blocks(self) -> Iterator[np.ndarray]:
        base = self.base
        return (base[start : start + 50_000] for start in range(0, len(base), 50_000))

    def take(self, ids: np.ndarray) -> np.ndarray:
        return self.base[ids]

    def for_peers(self, points: np.ndarray) -> np.ndarray:
        """Peers take float32, and rank by cosine when given unit vectors."""
        points = np.array(points, np.float32, order="C")
        return oracle.unit(points) if self.metric == "cosine" else points

    def cached_array(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        file = self.cache / f"{name}.npy"
        if not file.exists():
            np.save(file, compute())
        return np.load(file)

    def remembered(self, key: str, compute: Callable[[], Any]) -> Any:
        """For steps of tuning only: every reported figure is measured afresh."""
        file = self.cache / "tuning.json"
        known = json.loads(file.read_text()) if file.exists() else {}
        if key not in known:
            known[key] = compute()
            file.write_text(json.dumps(known, indent=0))
        return known[key]

    def nearest(self, queries: np.ndarray) -> np.ndarray:
        return self.cached_array(
            f"nearest-{zlib.crc32(queries.tobytes()):08x}",
            lambda: oracle.nearest(self.blocks(), queries, self.metric, TRUTH_DEPTH),
        )

    @cached_property
    def truth(self) -> np.ndarray:
        """truth.npy if it holds the distances under this metric, else an exact scan."""
        file = self.folder / "truth.npy"
        if file.exists():
            given = np.load(file)[: len(self.queries), :TRUTH_DEPTH]
            first = self.nearest(self.queries[:1])[0]
            if given.shape == (len(self.queries), TRUTH_DEPTH) and np.allclose(given[0], first):
                return given
        return self.nearest(self.queries)

    def found(self, queries: np.ndarray, ids: Any, limits: np.ndarray) -> np.ndarray:
        """For each query, how many distinct rows among its ids truly lie within its limit."""
        distinct = [np.unique(row[(row >= 0) & (row < self.rows)]) for row in map(np.asarray, ids)]
        rows = self.take(np.concatenate(distinct).astype(np.int64))
        groups = np.split(rows, np.cumsum([len(row) for row in distinct])[:-1])
        return np.array(
            [
                np.count_nonzero(oracle.distances(query, group, self.metric) <= limit)
                for query, group, limit in zip(queries, groups, limits, strict=True)
            ]
        )

    def recall(self, ids: Any, k: int) -> float:
        """Recall@k of answers to the first queries; a row tied with the k-th counts."""
        limits = oracle.with_ties(self.truth[: len(ids), k - 1])
        return float(self.found(self.queries[: len(ids)], ids, limits).mean() / k)
