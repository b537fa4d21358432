import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick

from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.distances import Euclidean
from bigLSH.kernels.ranking import STATS, Hits, Ranker
from bigLSH.kernels.request import ALL, NEAREST, Request, Selection
from bigLSH.kernels.rows import as_rows
from bigLSH.kernels.simd.compiler import kernel


@kernel
def rank(ranker, query, rows, distances, bounds):
    for i in range(len(rows)):
        bounds[i] = ranker.bound(query)
        if distances[i] <= bounds[i]:
            ranker.offer(query, rows[i], distances[i])
    ranker.sort(query)


@pytest.mark.parametrize("wanted", [NEAREST, ALL])
@quick
@given(generators, st.integers(0, 200), st.integers(1, 70))
def test_rows_in_any_order_are_ranked_by_distance_and_then_row(wanted, rng, count, slots):
    rows, distances, limit = rng.permutation(count), rng.integers(-5, 9, count).astype(float), 6
    starts = np.array([0, 2, 2 + slots, 4 + slots])
    hits = Hits(np.full(starts[-1], -1), np.zeros(starts[-1]), starts, np.zeros(3, STATS))
    request = Request(wanted, Selection(RowBitmap.empty(0)), 1, k=slots, limit=limit)
    unused, bounds = as_rows(np.zeros((0, 1))), np.empty(count)
    rank(Ranker(Euclidean(1), unused, unused, request, *hits), 1, rows, distances, bounds)

    near = sorted(pair for pair in zip(distances, rows, strict=True) if pair[0] <= limit)
    held = slice(2, 2 + min(slots, len(near)))
    assert list(zip(hits.distances[held], hits.rows[held], strict=True)) == near[:slots]
    assert hits.stats["count"].tolist() == [0, len(near if wanted == ALL else near[:slots]), 0]
    assert (np.delete(hits.rows, held) == -1).all()
    for seen, bound in enumerate(bounds):
        kth = sorted([*distances[:seen], *[limit] * slots])[slots - 1]
        assert bound == (limit if wanted == ALL else kth)
