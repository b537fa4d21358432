"""The scan's filters: neither may lose a row at the very bound, and both must drop far ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import DTYPES, as_sets, generators, quick, random_points

from bigLSH.kernels.rows import as_rows
from bigLSH.kernels.simd.compiler import kernel
from bigLSH.metrics import METRICS

VECTORS = ["euclidean", "cosine", "dot", "manhattan"]


@kernel
def filtered(metric, sieve, queries, points, rows, bounds, sifted, kept):
    """Whether each pair passes, when the query has that pair's bound."""
    sieve.take_rows(points, rows)
    for query in range(len(bounds)):
        sieve.take_query(query, queries, query)
        for row in rows:
            bound = bounds[query, row]
            sieve.aim(query, bound)
            sieve.group[query & 3] = query
            sieve.passing(0)
            sifted[query, row] = sieve.masks[query & 3] >> row & 1
            kept[query, row] = not metric.far_rows(
                queries.address(query), points, rows[row:], bound
            )


def passing(name, queries, points, bounds_for=lambda distances: distances):
    metric, dim = METRICS[name], points.shape[1] if name in VECTORS else None
    bounds = bounds_for(metric.between(queries, points, dim))
    sieve = metric.sieve(queries if name == "jaccard" else points[:15], len(queries))
    passed, sides = np.zeros((2, *bounds.shape), bool), (metric.as_queries(queries), points)
    rows = np.arange(len(points))
    filtered(metric.distance(dim), sieve, *map(as_rows, sides), rows, bounds, *passed)
    return passed


@pytest.mark.parametrize("name", VECTORS)
@quick
@given(generators, st.sampled_from(DTYPES), st.integers(2, 300))
def test_a_row_passes_at_its_own_distance_and_not_well_below(name, rng, dtype, dim):
    queries, points = (random_points(rng, dtype, dim) for _ in range(2))
    assert passing(name, queries, points).all()
    sifted, kept = passing(name, queries, points, lambda own: own - 0.05 * np.abs(own).max())
    far = METRICS[name].between(queries, points, dim)
    far = far > 0.1 * np.abs(far).max()
    assert not sifted[far].any() and (name == "dot" or not kept[far].any())


@pytest.mark.parametrize("name", VECTORS)
@pytest.mark.parametrize("dim", [1, 3, 40, 5000])
def test_no_scale_offset_or_outlier_loses_a_row(name, dim):
    rng = np.random.default_rng(dim)
    for size in (1e-200, 1e-100, 1e-20, 1, 1e20, 1e45):
        for offset in (0, 1e4, 1e13):
            rows = size * (rng.normal(size=(64, dim)) + offset * rng.normal(size=dim))
            rows[40:50] = rows[:10] * (1 + 1e-9 * rng.normal(size=(10, dim)))
            rows[50:60] = rng.normal(size=(10, dim)) * 10.0 ** rng.integers(-140, 58, (10, 1))
            rows[60], rows[61], rows[62] = 0, -rows[0], rows[1]
            assert passing(name, rows[rng.permutation(64)[:24]], rows).all(), (size, offset)


@pytest.mark.parametrize("name", ["euclidean", "dot"])
def test_rounding_that_all_goes_one_way_loses_no_row(name):
    """As int16, equal values err alike, which is the worst that Cauchy-Schwarz allows."""
    for dim in range(1000, 1040):
        rows = np.ones((15, dim)) * np.arange(-7, 8)[:, None]
        assert passing(name, rows, rows).all()


@quick
@given(generators, st.integers(1, 700))
def test_bits_pass_exactly_within_the_bound(rng, dim):
    queries, points = (np.packbits(rng.random((n, dim)) < 0.5, axis=1) for n in (7, 50))
    assert passing("hamming", queries, points).all()
    assert not passing("hamming", queries, points, lambda own: own - 0.5)[0].any()


@pytest.mark.parametrize("dim", [64, 128, 256])
def test_a_lone_query_passes_over_short_rows_of_bits_beyond_the_bound(dim):
    rng = np.random.default_rng(dim)
    queries, points = (np.packbits(rng.random((n, dim)) < 0.5, axis=1) for n in (7, 50))
    assert passing("hamming", queries, points).all()
    assert not passing("hamming", queries, points, lambda own: own - 0.5).any()


@quick
@given(generators, st.integers(30, 300))
def test_sets_pass_within_the_bound(rng, spread):
    sets = [set(rng.integers(-spread, spread, n).tolist()) for n in rng.integers(spread, size=57)]
    queries, points = as_sets([set(), *sets[:6]]), as_sets([set(), *sets])
    assert passing("jaccard", queries, points).all()
    assert passing("jaccard", queries, points, lambda own: own - 0.05)[0, 1:].mean() < 0.2
