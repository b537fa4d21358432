"""A folder of base.npy and queries.npy, its exact answers, and its place in the work folder."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench import oracle
from bench.corpus import BLOCK_ROWS, Corpus, digest


class Dataset(Corpus):
    def __init__(self, folder: Path, metric: str, work: Path, queries: int) -> None:
        self.folder, self.metric = folder, metric
        self.name = folder.resolve().name
        self.file = folder / "base.npy"
        given = np.load(folder / "queries.npy")
        # Under dot, half are kept back to calibrate on.
        given, self.spare_queries = np.split(given, [len(given) // (2 if metric == "dot" else 1)])
        self.queries = given[:queries]
        self.rows, self.dim = self.base.shape
        self.points_bytes = self.base.nbytes
        # Whatever was cached for other contents of the folder must not be found again.
        contents = digest(self.base[:: max(1, self.rows // 100)], self.queries[:1])
        self.cache = work / f"{self.name}-{metric}-{self.rows}-{contents}"
        self.cache.mkdir(parents=True, exist_ok=True)

    @cached_property
    def base(self) -> np.ndarray:
        return np.asarray(np.load(self.file, mmap_mode="r"))

    def __getstate__(self) -> dict[str, Any]:
        """Another process maps the rows for itself."""
        return {name: value for name, value in vars(self).items() if name != "base"}

    def source(self) -> Any:
        """What bigLSH.build is given."""
        return self.file

    def take(self, places: np.ndarray) -> np.ndarray:
        return self.base[places]

    def blocks(self) -> Iterator[np.ndarray]:
        starts = range(0, len(self.base), BLOCK_ROWS)
        return (self.base[start : start + BLOCK_ROWS] for start in starts)

    def many_queries(self, count: int) -> np.ndarray:
        """The queries, and then stored rows: repeats would flatter whoever shares their reads."""
        extra = self.take(self.sample(max(0, count - len(self.queries)), seed=5))
        return np.concatenate([self.queries[:count], extra.astype(self.queries.dtype)])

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

        def known() -> dict[str, Any]:
            return json.loads(file.read_text()) if file.exists() else {}

        if key not in known():
            value = compute()  # which may itself remember something
            file.write_text(json.dumps(known() | {key: value}, indent=0))
        return known()[key]

    @cached_property
    def truth(self) -> np.ndarray:
        return self.nearest(self.queries)

    def recall(self, ids: Any, k: int) -> float:
        """Recall@k of answers to the first queries; a row tied with the k-th counts."""
        limits = oracle.with_ties(self.truth[: len(ids), k - 1])
        return float(self.found(self.queries[: len(ids)], ids, limits).mean() / k)
