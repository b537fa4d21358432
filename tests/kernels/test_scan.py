"""The scan, and with it the filter on rows and the ranking of hits."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick
from scipy.spatial.distance import cdist

from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.distances import Euclidean
from bigLSH.kernels.ranking import STATS, Hits, Ranker
from bigLSH.kernels.request import ALL, NEAREST, NO_ROWS, Request, Selection
from bigLSH.kernels.rows import as_buffers, as_rows
from bigLSH.kernels.scan import scan, sift
from bigLSH.metrics import METRICS


def scanned(points, queries, allowed, wanted, limit, slots, sieved):
    count, chosen = len(queries), np.arange(len(queries))
    stats, starts = np.zeros(count, STATS), np.arange(count + 1) * slots
    hits = Hits(np.full(count * slots, -1), np.zeros(count * slots), starts, stats)
    request = Request(wanted, allowed, 1.0, k=slots, limit=limit)
    ranker = Ranker(
        Euclidean(points.shape[1]), as_rows(points), as_rows(queries[:0]), request, *hits
    )
    rows = len(allowed.listed) if allowed.only_listed else len(points)
    kernel, tile = scan, (np.empty(200, np.int64),)
    if sieved:
        kernel, tile = sift, (*tile, METRICS["euclidean"].sieve(points[:5], count))
    for start, stop in pairwise([*sorted({0, rows // 3, rows}), rows]):  # the empty range sorts
        assert kernel(ranker, *as_buffers(queries), hits, chosen, start, stop, *tile)
    return hits


@pytest.mark.parametrize("sieved", [False, True])
@pytest.mark.parametrize("wanted", [NEAREST, ALL])
@quick
@given(generators, st.integers(1, 4000), st.integers(1, 300), st.booleans(), st.booleans())
def test_a_scan_is_a_stable_sort_of_the_rows_allowed(
    wanted, sieved, rng, rows, slots, only, staggered
):
    points = rng.integers(0, 9, (rows, 3)).astype(np.float32)  # many ties
    queries = rng.integers(0, 9, (6, 3)).astype(np.float64)
    dead = rng.random(rng.integers(rows + 1)) < 0.3
    listed = np.flatnonzero(rng.random(rows) < 0.4)
    first_rows = rng.integers(rows, size=len(queries)) if staggered else NO_ROWS
    allowed = Selection(RowBitmap(np.packbits(dead, bitorder="little")), listed, only, first_rows)
    limit = 3.0 if wanted == ALL else np.inf
    hits = scanned(points, queries, allowed, wanted, limit, slots, sieved)
    for query, distances in enumerate(cdist(queries, points)):
        admitted = (np.isin(np.arange(rows), listed) == only) & (distances <= limit)
        admitted[: len(dead)] &= ~dead
        admitted[: first_rows[query] if staggered else 0] = False
        expected = np.flatnonzero(admitted)[np.argsort(distances[admitted], kind="stable")]
        count = len(expected) if wanted == ALL else min(slots, len(expected))
        assert hits.stats[query]["count"] == count
        measured = np.setdiff1d(listed if only else np.arange(rows), np.flatnonzero(dead))
        assert staggered or hits.stats[query]["fetched"] == len(measured)
        own = slice(query * slots, query * slots + min(count, slots))
        assert hits.rows[own].tolist() == expected[:slots].tolist()
        assert hits.distances[own].tolist() == distances[expected[:slots]].tolist()
