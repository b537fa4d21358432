"""Rows under a metric, which can judge an answer."""

import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bench import oracle

BLOCK_ROWS = 50_000


def digest(*arrays: np.ndarray) -> str:
    return f"{zlib.crc32(b''.join(array.tobytes() for array in arrays)):08x}"


class Corpus:
    """A row's place is its position here. Unless a subclass says otherwise, it is also its id."""

    metric: str
    rows: int

    def take(self, places: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def blocks(self) -> Iterator[np.ndarray]:
        for start in range(0, self.rows, BLOCK_ROWS):
            yield self.take(np.arange(start, min(start + BLOCK_ROWS, self.rows)))

    def places(self, ids: np.ndarray) -> np.ndarray:
        """Negative for an id that no row has."""
        return np.where(ids < self.rows, ids, -1)

    def cached_array(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return compute()

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Distinct places, in random order."""
        return np.random.default_rng(seed).choice(self.rows, min(count, self.rows), replace=False)

    def nearest(self, queries: np.ndarray, depth: int = 100) -> np.ndarray:
        return self.cached_array(
            f"nearest{depth}-{digest(queries)}", lambda: oracle.nearest(self, queries, depth)
        )

    def found(self, queries: np.ndarray, ids: Any, limits: np.ndarray) -> np.ndarray:
        """For each query, how many distinct rows among its ids truly lie within its limit."""
        counts = []
        for query, own, limit in zip(queries, ids, limits, strict=True):
            places = np.unique(self.places(np.ravel(own).astype(np.int64)))
            exact = oracle.distances(query, self.take(places[places >= 0]), self.metric)
            counts.append(np.count_nonzero(exact <= limit))
        return np.array(counts)


class InMemory(Corpus):
    def __init__(self, points: np.ndarray, metric: str) -> None:
        self.points, self.metric, self.rows = points, metric, len(points)

    def take(self, places: np.ndarray) -> np.ndarray:
        return self.points[places]


class Subset(Corpus):
    """The rows of `whole` that are `live`, with the ids that they have there."""

    def __init__(self, whole: Corpus, live: np.ndarray) -> None:
        self.whole, self.ids = whole, np.flatnonzero(live)
        self.metric, self.rows = whole.metric, len(self.ids)
        self._places = np.where(live, np.cumsum(live) - 1, -1)

    def take(self, places: np.ndarray) -> np.ndarray:
        return self.whole.take(self.ids[places])

    def places(self, ids: np.ndarray) -> np.ndarray:
        outer = self.whole.places(ids)
        return np.where(outer >= 0, self._places[outer], -1)

    def cached_array(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        own = name if self.rows == self.whole.rows else f"{name}-of-{digest(self.ids)}"
        return self.whole.cached_array(own, compute)
