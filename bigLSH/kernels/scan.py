"""The exact scan."""

import numpy as np

from bigLSH.kernels.compiler import kernel
from bigLSH.kernels.distances import Distance
from bigLSH.kernels.hits import FETCHED, Allowed, Ask, Hits, offer
from bigLSH.kernels.paging import announce
from bigLSH.kernels.rows import Rows

TILE_ROWS = 1024
_TILE_BYTES = 32 << 10  # a tile stays in the first cache while every query passes over it


@kernel
def scan(
    metric: Distance,
    points: Rows,
    allowed: Allowed,
    queries: Rows,
    chosen: np.ndarray,
    ask: Ask,
    start: int,
    stop: int,
    tile: np.ndarray,
    coldness: np.ndarray,
    hits: Hits,
) -> None:
    """Offer rows to the chosen queries: [start, stop) of the listed rows if only those count.

    `tile` is scratch of TILE_ROWS x 3.
    """
    while start < stop:
        count = size = 0
        while start < stop and count < TILE_ROWS and size < _TILE_BYTES:
            row = allowed.listed[start] if allowed.only_listed else start
            tile[count, 0], tile[count, 1] = points.address(row), points.length(row)
            tile[count, 2] = row
            size += tile[count, 1]
            count += 1
            start += 1
        if allowed.only_listed:
            announce(tile, count, 256, coldness)
        for query in chosen:
            if len(allowed.first_rows) and tile[count - 1, 2] < allowed.first_rows[query]:
                continue
            address, length = queries.address(query), queries.length(query)
            bound = hits.bound(query, ask)
            for i in range(count):
                distance = metric.between(address, length, points, tile[i, 2])
                if distance <= bound and allowed.admits(query, tile[i, 2]):
                    offer(hits, query, ask.wanted, tile[i, 2], distance)
                    bound = hits.bound(query, ask)
            hits.tally[query, FETCHED] += count
