"""The exact scan."""

import numpy as np

from bigLSH.kernels.ranking import Hits, Ranker
from bigLSH.kernels.simd.compiler import kernel

TILE_ROWS = 1024
_TILE_BYTES = 32 << 10  # a tile stays in the first cache while every query passes over it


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
    points, selection = ranker.points, ranker.request.selection
    for i in range(len(chosen) if start == stop else 0):
        ranker.sort(chosen[i])
    while start < stop:
        count = size = 0
        while start < stop and count < len(tile) and size < _TILE_BYTES:
            tile[count] = selection.listed[start] if selection.only_listed else start
            size += points.length(tile[count])
            count += 1
            start += 1
        if selection.only_listed:
            points.announce(tile[:count], 1)
        run = 1 if selection.only_listed else count
        for i in range(0, count, run):
            if not points.are_intact(tile[i], tile[i] + run):
                return False
        for query in chosen:
            if len(selection.first_rows) and tile[count - 1] < selection.first_rows[query]:
                continue
            bound = ranker.bound(query)
            for i in range(count):
                distance = ranker.distance(query, tile[i])
                if distance <= bound and selection.admits(query, tile[i]):
                    ranker.offer(query, tile[i], distance)
                    bound = ranker.bound(query)
            ranker.stats[query].fetched += count
    return True
