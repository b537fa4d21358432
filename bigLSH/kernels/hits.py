"""What a batch of queries asks, which rows may answer, and the answers so far."""

from typing import NamedTuple

import numpy as np

from bigLSH.kernels.compiler import inline, kernel, step, with_methods

# The columns of Hits.tally.
COUNT, OUTCOME, PROBES, POSTINGS, FETCHED, FAR = range(6)
TALLY_FIELDS = 6
# Outcomes. UNANSWERED leaves the query to a scan.
UNANSWERED, STOPPED, SCANNED, GAVE_UP, DAMAGED = range(5)
# What is wanted: the nearest that fit the slots, all within the limit, or any one within it.
NEAREST, ALL, ANY = range(3)


class Ask(NamedTuple):
    wanted: int
    limit: float  # nothing further is returned
    c: float  # only rows within (the current bound) / c are promised
    most_far: int  # give up after this many rows beyond the limit
    deadline: int  # on CLOCK_MONOTONIC, in nanoseconds
    scan_cost: float  # estimated nanoseconds; infinite forbids a scan
    indexed_rows: int  # later rows are in no table
    rows: int


@with_methods
class Allowed(NamedTuple):
    dead: np.ndarray  # a little-endian bitmap, which may be shorter than the rows
    listed: np.ndarray  # sorted rows
    only_listed: bool  # otherwise the listed rows are excluded
    first_rows: np.ndarray  # empty, or the least row that each query accepts

    def admits(self, query: int, row: int) -> bool:
        if len(self.first_rows) and row < self.first_rows[query]:
            return False
        if row >> 3 < len(self.dead) and self.dead[row >> 3] >> (row & 7) & 1:
            return False
        low, high = 0, len(self.listed)
        while low < high:
            middle = (low + high) >> 1
            if self.listed[middle] < row:
                low = middle + 1
            else:
                high = middle
        return (low < len(self.listed) and self.listed[low] == row) == self.only_listed


@with_methods
class Hits(NamedTuple):
    """Query i owns the slots from starts[i] to starts[i + 1]: a max-heap until it is sorted.

    When ALL are wanted, the count goes on past the slots, and so tells how many are needed.
    """

    rows: np.ndarray
    distances: np.ndarray
    starts: np.ndarray
    tally: np.ndarray

    def is_full(self, query: int) -> bool:
        return self.tally[query, COUNT] >= self.starts[query + 1] - self.starts[query]

    def bound(self, query: int, ask: Ask) -> float:
        """No row further than this can join the answer."""
        if ask.wanted != ALL and self.is_full(query):
            return self.distances[self.starts[query]]
        return ask.limit


@inline
def _after(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return distance > other_distance or (distance == other_distance and row > other_row)


@inline
def _sink(rows: np.ndarray, distances: np.ndarray, size: int, row: int, distance: float) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _after(distances[child + 1], rows[child + 1], distances[child], rows[child])
        if not _after(distances[child], rows[child], distance, row):
            break
        rows[place], distances[place] = rows[child], distances[child]
        place = child
    rows[place], distances[place] = row, distance


@step
def offer(hits: Hits, query: int, wanted: int, row: int, distance: float) -> None:
    """Add a row that is within the query's bound."""
    rows, distances = hits.rows[hits.starts[query] :], hits.distances[hits.starts[query] :]
    place = hits.tally[query, COUNT]
    if not hits.is_full(query):
        while place:
            parent = (place - 1) >> 1
            if not _after(distance, row, distances[parent], rows[parent]):
                break
            rows[place], distances[place] = rows[parent], distances[parent]
            place = parent
        rows[place], distances[place] = row, distance
        hits.tally[query, COUNT] += 1
    else:
        slots = hits.starts[query + 1] - hits.starts[query]
        hits.tally[query, COUNT] += wanted == ALL
        if slots and _after(distances[0], rows[0], distance, row):
            _sink(rows, distances, slots, row, distance)


@step
def sort_one(hits: Hits, query: int) -> None:
    """Turn a query's heap into ascending order, ties in row order."""
    start = hits.starts[query]
    rows, distances = hits.rows[start:], hits.distances[start:]
    for last in range(min(hits.tally[query, COUNT], hits.starts[query + 1] - start) - 1, 0, -1):
        row, distance = rows[last], distances[last]
        rows[last], distances[last] = rows[0], distances[0]
        _sink(rows, distances, last, row, distance)


@kernel
def sort_hits(hits: Hits, queries: np.ndarray) -> None:
    for query in queries:
        sort_one(hits, query)
