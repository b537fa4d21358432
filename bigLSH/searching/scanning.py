"""The exact scan of a batch, a block of rows at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bigLSH import costs
from bigLSH.kernels import scan as kernels
from bigLSH.kernels.ranking import ANSWERED, GAVE_UP, Hits, Ranker
from bigLSH.kernels.request import NEAREST, Request
from bigLSH.kernels.sieves import Sieve
from bigLSH.kernels.simd.compiler import specialised
from bigLSH.kernels.simd.lanes import LANES
from bigLSH.resources import map_ahead, now
from bigLSH.searching.view import View
from bigLSH.searching.workspace import Queries, new_ranker
from bigLSH.sets import Sets

_BLOCK_BYTES = 8 << 20
_TILE_BYTES, _MOST_TILE_ROWS = 128 << 10, 1024  # it stays in cache while the queries pass over it
MOST_SIFTED_VALUES = 1 << 15  # in a row, as a sieve holds 64 of them
_SAMPLED_ROWS = 15


def borrow_ranker(view: View, request: Request) -> Ranker:
    """Append it to `view.idle_scans` after use."""
    try:
        ranker = view.idle_scans.pop()
    except IndexError:
        return new_ranker(view, request)
    ranker.request = request
    return ranker


def _places(view: View, request: Request, chosen: np.ndarray) -> range:
    """The rows that some query may accept: places in the list, if only those count."""
    selection = request.selection
    first = int(selection.first_rows[chosen].min()) if len(selection.first_rows) else 0
    if selection.only_listed:
        return range(
            int(selection.listed.searchsorted(first)) if first else 0, len(selection.listed)
        )
    return range(first, view.manifest.rows)


def _sieves(
    view: View, request: Request, queries: Queries, places: range, parts: list[np.ndarray]
) -> list[Sieve]:
    if view.schema.kind == "sets":
        sets = Sets(queries[0].view(np.int64), queries[1])
        return [view.metric.sieve(sets[part], len(part)) for part in parts]
    rows = np.array(places[:: -(-len(places) // _SAMPLED_ROWS)])
    sample = view.take(request.selection.listed[rows] if request.selection.only_listed else rows)
    return [view.metric.sieve(sample, len(part)) for part in parts]


def scan(view: View, queries: Queries, chosen: np.ndarray, request: Request, hits: Hits) -> None:
    places, count = _places(view, request, chosen), len(chosen)
    threads = max(1, min(request.threads, count // 2))
    threads = threads if len(places) * count * view.row_cost > costs.ANOTHER_THREAD else 1
    parts = np.array_split(chosen, threads) if threads > 1 else [chosen]
    cost = plain = len(parts[0]) * view.row_cost  # of a row, for each thread
    sifted = costs.sifted_row(view.metric.name, view.schema.values, len(parts[0]))
    setup = costs.SIEVE_SETUP + costs.SIEVE_SETUP_VALUE * view.schema.values
    is_narrow = view.schema.kind == "sets" or view.schema.values <= MOST_SIFTED_VALUES
    kernel: Callable[..., bool] | None = None
    tile_rows = min(_MOST_TILE_ROWS, max(1, _TILE_BYTES // view.schema.row_bytes))
    extras: list[tuple[Any, ...]] = [()] * threads
    if is_narrow and len(places) * (plain - sifted) > threads * setup:
        sieves = _sieves(view, request, queries, places, parts)
        kernel, tile_rows, extras = kernels.sift, LANES * len(sieves[0].panels), list(zip(sieves))
        cost = max(sifted, plain / 8)  # many rows may pass
    size = max(1, min(_BLOCK_BYTES // view.schema.row_bytes, int(costs.LONGEST_CALL / 4 / cost)))
    rankers = [borrow_ranker(view, request) for _ in parts]
    tiles = np.empty((threads, tile_rows), np.int64)
    kernel = kernel or specialised(kernels.scan, rankers[0], *queries, hits, chosen, 0, 0, tiles[0])

    def scan_part(block: range, i: int) -> None:
        span = block.start, block.stop
        if not kernel(rankers[i], *queries, hits, parts[i], *span, tiles[i], *extras[i]):
            raise view.snapshot.damage()

    outcome = ANSWERED
    for start in places[::size]:
        is_first = start == places.start
        late = not is_first and now() > request.deadline
        if late and (request.wanted != NEAREST or hits.stats["count"][chosen].min() == request.k):
            outcome = GAVE_UP
            break
        if not request.selection.only_listed:
            view.points.read_ahead(range(start if is_first else start + size, start + 2 * size))
        block = range(start, min(places.stop, start + size))
        list(map_ahead(partial(scan_part, block), range(threads), threads))
    for i in range(threads):
        scan_part(range(0), i)
    hits.stats["outcome"][chosen] = outcome
    view.idle_scans.extend(rankers)
