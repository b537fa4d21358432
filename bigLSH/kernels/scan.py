"""The exact scan: a query at a time, or a batch through a sieve."""

import numpy as np

from bigLSH.kernels.ranking import Hits, Ranker
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.sieves import Sieve
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.machine import trailing_zeros
from bigLSH.kernels.simd.strips import STRIP_QUERIES, STRIP_ROWS

_DAMAGED = -1


@step
def fetch(points: Rows, rows: np.ndarray) -> bool:
    """Have scattered rows on their way from memory together. Return whether they are intact."""
    for row in rows:
        points.prefetch(row)
    for row in rows:  # noqa: SIM110
        if not points.are_intact(row, row + 1):
            return False
    return True


@step
def _fill_tile(ranker: Ranker, start: int, stop: int, tile: np.ndarray) -> tuple[int, int]:
    """Take unmasked rows, and check them. Return the place after the last, and their number."""
    points, selection, count = ranker.points, ranker.request.selection, 0
    if not (selection.only_listed or len(selection.masked.bits)):
        count = min(stop - start, len(tile))
        for i in range(count):
            tile[i] = start + i
        start += count
    while start < stop and count < len(tile):
        row = tile[count] = selection.listed[start] if selection.only_listed else start
        count, start = count + (not selection.masked.has(row)), start + 1
    if count == 0:
        return start, 0
    if selection.only_listed:
        points.read_ahead(tile[:count], 1)
    # Checking a few masked rows too is cheaper than checking the others one by one.
    if tile[count - 1] - tile[0] < (count if selection.only_listed else 2 * count):
        return start, count if points.are_intact(tile[0], tile[count - 1] + 1) else _DAMAGED
    return start, count if fetch(points, tile[:count]) else _DAMAGED


@step
def _next_within(ranker: Ranker, query: int, rows: np.ndarray, place: int) -> tuple[int, float]:
    """A loop with no store in it, so that all that it needs stays in registers."""
    metric, points, bound = ranker.metric, ranker.points, ranker.bound(query)
    address, length = ranker.queries.address(query), ranker.queries.length(query)
    while True:
        place += metric.far_rows(address, points, rows[place:], bound)
        if place >= len(rows):
            return place, bound
        row = rows[place]
        distance = metric.between(
            address, length, points.kind, points.address(row), points.length(row)
        )
        if distance <= bound:
            return place, distance
        place += 1


@kernel
def scan(
    ranker: Ranker,
    data: np.ndarray,
    offsets: np.ndarray,
    hits: Hits,
    chosen: np.ndarray,
    start: int,
    stop: int,
    tile: np.ndarray,
) -> bool:
    """Offer rows [start, stop) to the chosen queries: places in the list, if only those count.

    An empty range sorts the hits instead. Return whether the rows were intact.
    """
    ranker.bind(data, offsets, hits)
    selection = ranker.request.selection
    for i in range(len(chosen) if start == stop else 0):
        ranker.sort(chosen[i])
    while start < stop:
        start, count = _fill_tile(ranker, start, stop, tile)
        if count == _DAMAGED:
            return False
        for i in range(len(chosen) if count else 0):
            query = chosen[i]
            if len(selection.first_rows) and tile[count - 1] < selection.first_rows[query]:
                continue
            place, distance = _next_within(ranker, query, tile[:count], 0)
            while place < count:
                if selection.admits(query, tile[place]):
                    ranker.offer(query, tile[place], distance)
                place, distance = _next_within(ranker, query, tile[:count], place + 1)
            ranker.stats[query].fetched += count
    return True


@step
def _measure(ranker: Ranker, sieve: Sieve, query: int, place: int, rows: np.ndarray) -> None:
    """The rows of a strip that passed for the query at this place in the sieve's group."""
    mask = sieve.masks[place]
    while mask and trailing_zeros(mask) < len(rows):
        row, mask = rows[trailing_zeros(mask)], mask & mask - 1
        distance = ranker.metric.of_row(ranker.queries, query, ranker.points, row)
        if distance <= ranker.bound(query) and ranker.request.selection.admits(query, row):
            ranker.offer(query, row, distance)
    sieve.aim(sieve.group[place], ranker.bound(query))


@kernel
def sift(
    ranker: Ranker,
    data: np.ndarray,
    offsets: np.ndarray,
    hits: Hits,
    chosen: np.ndarray,
    start: int,
    stop: int,
    tile: np.ndarray,
    sieve: Sieve,
) -> bool:
    """As `scan`, with a sieve that serves these queries alone, and a tile that fits its panels."""
    ranker.bind(data, offsets, hits)
    for i in range(len(chosen) if start == stop else 0):
        ranker.sort(chosen[i])
    for slot in range(0 if sieve.has_queries else len(chosen)):
        sieve.take_query(slot, ranker.queries, chosen[slot])
        sieve.aim(slot, ranker.bound(chosen[slot]))
    sieve.has_queries, first_rows = True, ranker.request.selection.first_rows
    while start < stop:
        start, count = _fill_tile(ranker, start, stop, tile)
        if count == _DAMAGED:
            return False
        sieve.take_rows(ranker.points, tile[:count])
        for slot in range(0, len(chosen) if count else 0, STRIP_QUERIES):
            is_wanted, queries = False, chosen[slot : slot + STRIP_QUERIES]
            for i in range(STRIP_QUERIES):
                sieve.group[i] = min(slot + i, len(chosen) - 1)
            for query in queries:
                if not (len(first_rows) and tile[count - 1] < first_rows[query]):
                    is_wanted = True
                    ranker.stats[query].fetched += count
            for first in range(0, count if is_wanted else 0, STRIP_ROWS):
                for i in range(len(queries) if sieve.passing(first) else 0):
                    if sieve.masks[i]:
                        _measure(ranker, sieve, queries[i], i, tile[first:count])
    return True
