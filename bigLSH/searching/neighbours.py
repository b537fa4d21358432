"""The neighbour graph: each row's k nearest, but for itself."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice

import numpy as np

from bigLSH.kernels.ranking import Hits
from bigLSH.resources import map_ahead
from bigLSH.searching import bucket_join, engine, ragged
from bigLSH.searching.bucket_join import BucketJoin
from bigLSH.searching.engine import Plan
from bigLSH.searching.join import MOST_BATCH, Blocks, Join

Neighbours = tuple[np.ndarray, np.ndarray, np.ndarray]  # ids; and (rows, k) ids and distances


def neighbours(join: Join) -> Iterator[Neighbours]:
    view, k = join.view, min(join.request.k, join.rows - 1)
    methods = None if k < join.rows - 1 else list[engine.Method]()
    planned = engine.plan(view, join.request.replace(k=max(k, 1)), methods)._replace(
        is_ordered=True
    )
    with ExitStack() as stack:
        if bucket_join.suits(join, planned) and (by_bucket := BucketJoin(join)).calibrate():
            by_bucket.recode()
            answers = _by_bucket(join, by_bucket, planned)
        else:
            answers = _by_row(join, stack.enter_context(join.by_bucket(planned)), planned)
        advance = stack.enter_context(join.progress.phase("finding neighbours", join.rows))
        for rows, hits in answers:
            shape, edges = (len(rows), k), len(rows) * k
            found = rows, hits.rows[:edges].reshape(shape), hits.distances[:edges].reshape(shape)
            for own, nearest, distances in join.in_pieces(k + 1, *found):
                ids = view.ids.of(nearest.ravel()).reshape(nearest.shape)
                yield view.ids.of(own), ids, distances
            advance(len(rows))


def _by_row(join: Join, blocks: Blocks, planned: Plan) -> Iterator[tuple[np.ndarray, Hits]]:
    size = max(1, min(MOST_BATCH, join.budget.pairs // planned.request.k))
    for block, points in blocks:
        for start in range(0, len(block), size):
            rows, own = block[start : start + size], points[start : start + size]
            queries = join.view.metric.as_queries(own)
            yield rows, engine.answer(join.view, queries, join.apart_from(rows, planned))


def _by_bucket(join: Join, own: BucketJoin, planned: Plan) -> Iterator[tuple[np.ndarray, Hits]]:
    view, threads = join.view, join.budget.threads(planned.request.threads)
    size = max(1, join.budget.query_block_bytes // view.schema.row_bytes)
    for rows, hits in _answered_windows(own, threads):
        if len(answered := np.flatnonzero(hits.stats["count"])):
            yield rows[answered], ragged.taken(hits, answered)
        left = rows[hits.stats["count"] == 0]
        blocks = (left[start : start + size] for start in range(0, len(left), size))
        yield from _by_row(join, ((block, view.take(block)) for block in blocks), planned)


def _answered_windows(own: BucketJoin, threads: int) -> Iterator[tuple[np.ndarray, Hits]]:
    """No thread is left running while the caller has a block."""
    windows = own.windows(threads)
    while together := list(islice(windows, bucket_join.WINDOWS_A_THREAD * threads)):
        yield from zip(together, list(map_ahead(own.nearest, together, threads)), strict=True)
