"""The last stage of every query: exact distances, and the best rows so far."""

from typing import NamedTuple

import numpy as np

from bigLSH.kernels.distances import Distance
from bigLSH.kernels.ordering import is_after, sort_by_distance
from bigLSH.kernels.request import ALL, Request
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import step
from bigLSH.kernels.simd.structs import Struct

# `method` is the place, in the list of those tried, of the one that gave the `outcome`.
STATS = np.dtype(
    [
        (name, "i8")
        for name in ("count", "outcome", "method", "probes", "postings", "fetched", "far")
    ]
)
UNANSWERED, ANSWERED, GAVE_UP, DAMAGED = range(4)


class Hits(NamedTuple):
    """Query i owns the slots from starts[i] to starts[i + 1]: once full, a max-heap until sorted.

    When ALL are wanted, the count goes on past the slots, and so tells how many are needed.
    """

    rows: np.ndarray
    distances: np.ndarray
    starts: np.ndarray
    stats: np.ndarray


class Ranker(Struct):
    metric: Distance
    points: Rows
    queries: Rows
    request: Request
    rows: np.ndarray
    distances: np.ndarray
    starts: np.ndarray
    stats: np.ndarray

    def bind(self, data: np.ndarray, offsets: np.ndarray, hits: Hits) -> None:
        """Take up a batch. This is ten times as fast in a kernel as in Python."""
        self.queries.data, self.queries.offsets = data, offsets
        self.rows, self.distances, self.starts, self.stats = hits

    def is_full(self, query: int) -> bool:
        return self.stats[query].count >= self.starts[query + 1] - self.starts[query]

    def bound(self, query: int) -> float:
        """No row further than this can join the answer."""
        if self.request.wanted != ALL and self.is_full(query):
            return self.distances[self.starts[query]]
        return self.request.limit_for(query)

    @step
    def _sink(self, start: int, size: int, place: int, row: int, distance: float) -> None:
        rows, distances = self.rows[start:], self.distances[start:]
        while 2 * place + 1 < size:
            child = 2 * place + 1
            other = min(child + 1, size - 1)
            child += is_after(distances[other], rows[other], distances[child], rows[child])
            if not is_after(distances[child], rows[child], distance, row):
                break
            rows[place], distances[place] = rows[child], distances[child]
            place = child
        rows[place], distances[place] = row, distance

    @step
    def offer(self, query: int, row: int, distance: float) -> None:
        """Add a row that is within the query's bound."""
        start, stats = self.starts[query], self.stats[query]
        rows, distances = self.rows[start:], self.distances[start:]
        slots = self.starts[query + 1] - start
        if stats.count >= slots:
            stats.count += self.request.wanted == ALL
            if slots and is_after(distances[0], rows[0], distance, row):
                self._sink(start, slots, 0, row, distance)
            return
        rows[stats.count], distances[stats.count] = row, distance
        stats.count += 1
        for place in range(slots // 2 - 1 if stats.count == slots else -1, -1, -1):
            self._sink(start, slots, place, rows[place], distances[place])

    def sort(self, query: int) -> None:
        start = self.starts[query]
        count = min(self.stats[query].count, self.starts[query + 1] - start)
        sort_by_distance(self.rows[start:], self.distances[start:], count)
