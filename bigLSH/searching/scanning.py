"""The exact scan of a batch, a block of rows at a time."""

import numpy as np

from bigLSH import costs
from bigLSH.kernels.ranking import ANSWERED, GAVE_UP, Hits
from bigLSH.kernels.request import NEAREST, Request
from bigLSH.kernels.scan import TILE_ROWS
from bigLSH.kernels.scan import scan as scan_rows
from bigLSH.resources import map_ahead, now
from bigLSH.searching.view import View
from bigLSH.searching.workspace import Queries, new_ranker

_BLOCK_BYTES = 8 << 20


class _Scan:
    """One thread's scratch for one view."""

    def __init__(self, view: View, request: Request) -> None:
        self.ranker = new_ranker(view, request)
        self.tile = np.empty(TILE_ROWS, np.int64), np.empty((TILE_ROWS, 2), np.int64)


def _borrow(view: View, request: Request) -> _Scan:
    """Append it to `view.idle_scans` after use."""
    try:
        own = view.idle_scans.pop()
    except IndexError:
        return _Scan(view, request)
    own.ranker.request = request
    return own


def scan(view: View, queries: Queries, chosen: np.ndarray, request: Request, hits: Hits) -> None:
    selection, row_cost = request.selection, len(chosen) * view.row_cost
    rows = len(selection.listed) if selection.only_listed else view.manifest.rows
    threads = max(1, min(request.threads, len(chosen) // 2))
    threads = threads if rows * row_cost > costs.ANOTHER_THREAD else 1
    in_time = int(costs.LONGEST_CALL / 4 * threads / row_cost)
    size = max(1, min(_BLOCK_BYTES // view.schema.row_bytes, in_time))
    parts = [(_borrow(view, request), part) for part in np.array_split(chosen, threads)]
    outcome, block = ANSWERED, range(0)

    def scan_block(part: tuple[_Scan, np.ndarray]) -> None:
        own, some = part
        if not scan_rows(own.ranker, *queries, hits, some, block.start, block.stop, *own.tile):
            raise view.snapshot.damage()

    for start in range(0, rows, size):
        late = start and now() > request.deadline
        if late and (request.wanted != NEAREST or hits.stats["count"][chosen].min() == request.k):
            outcome = GAVE_UP
            break
        if not selection.only_listed:
            view.points.read_ahead(range(start + size if start else 0, start + 2 * size))
        block = range(start, min(rows, start + size))
        list(map_ahead(scan_block, parts, threads))
    block = range(0)
    scan_block((parts[0][0], chosen))
    hits.stats["outcome"][chosen] = outcome
    view.idle_scans.extend(own for own, _ in parts)
