"""The exact scan."""

import numpy as np

from bigLSH.kernels.ranking import Hits, Ranker
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.machine import prefetch

TILE_ROWS = 1024
_TILE_BYTES = 32 << 10  # a tile stays in the first cache while every query passes over it


@step
def _next_within(ranker: Ranker, query: int, spans: np.ndarray, first: int) -> tuple[int, float]:
    """A loop with no store in it, so that all that it needs stays in registers."""
    metric, kind, bound = ranker.metric, ranker.points.kind, ranker.bound(query)
    address, length = ranker.queries.address(query), ranker.queries.length(query)
    for place in range(first, len(spans)):
        distance = metric.between(address, length, kind, spans[place, 0], spans[place, 1])
        if distance <= bound:
            return place, distance
    return len(spans), bound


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
    spans: np.ndarray,
) -> bool:
    """Offer rows [start, stop) to the chosen queries: places in the list, if only those count.

    `tile` and `spans` are scratch, for rows and for their addresses and lengths.
    An empty range sorts the hits instead. Return whether the rows were intact.
    """
    ranker.bind(data, offsets, hits)
    points, selection = ranker.points, ranker.request.selection
    for i in range(len(chosen) if start == stop else 0):
        ranker.sort(chosen[i])
    while start < stop:
        count = size = 0
        while start < stop and count < len(tile) and size < _TILE_BYTES:
            tile[count] = selection.listed[start] if selection.only_listed else start
            if not selection.masked.has(tile[count]):
                size += points.length(tile[count])
                count += 1
            start += 1
        if count == 0:
            continue
        if selection.only_listed:
            points.read_ahead(tile[:count], 1)
        run = count if tile[count - 1] - tile[0] < count else 1
        for i in range(count if run == 1 else 0):
            for at in range(0, points.length(tile[i]), 64):
                prefetch(points.address(tile[i]) + at)
        for i in range(0, count, run):
            if not points.are_intact(tile[i], tile[i] + run):
                return False
        for i in range(count):
            spans[i, 0], spans[i, 1] = points.address(tile[i]), points.length(tile[i])
        for query in chosen:
            if len(selection.first_rows) and tile[count - 1] < selection.first_rows[query]:
                continue
            place, distance = _next_within(ranker, query, spans[:count], 0)
            while place < count:
                if selection.admits(query, tile[place]):
                    ranker.offer(query, tile[place], distance)
                place, distance = _next_within(ranker, query, spans[:count], place + 1)
            ranker.stats[query].fetched += count
    return True
