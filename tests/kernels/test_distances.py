import ctypes
import mmap
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import DTYPES, as_sets, generators, quick, random_points
from scipy.spatial.distance import cdist
from store.specimens import exit_code, start_child

from bigLSH.kernels.rows import as_rows
from bigLSH.kernels.simd.compiler import kernel
from bigLSH.kernels.simd.lanes import store_wide
from bigLSH.kernels.simd.machine import address_of
from bigLSH.kernels.simd.wide import load_wide
from bigLSH.metrics import METRICS

IN_SCIPY = {"euclidean": "euclidean", "manhattan": "cityblock", "cosine": "cosine"}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("metric", IN_SCIPY)
@quick
@given(generators, st.integers(2, 140))
def test_vector_distances(metric, dtype, rng, dim):
    points = random_points(rng, dtype, dim)
    wide, got = points.astype(np.float64), METRICS[metric].between(points, points, dim)
    np.testing.assert_allclose(got, cdist(wide, wide, IN_SCIPY[metric]), rtol=1e-12, atol=1e-14)
    assert not got.diagonal().any()


def test_every_finite_float16_is_widened_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves), None]
    got = METRICS["manhattan"].between(np.array([[0.0], [1e5]]), halves, 1)
    assert (got == np.abs(halves.astype(np.float64).T - [[0], [1e5]])).all()


def test_points_far_from_the_origin_keep_their_detail():
    points = 1e9 + np.array([[0, 0], [3, 4], [6, 8]]) / 8
    assert METRICS["euclidean"].between(points[:1], points, 2).tolist() == [[0, 5 / 8, 10 / 8]]


def test_cosine_of_zero_tiny_and_opposite_vectors():
    points = np.array([[0, 0], [1e-100, 0], [-2, 0], [0, 1e-90]])
    expected = [[0, 1, 1, 1], [1, 0, 2, 1], [1, 2, 0, 1], [1, 1, 1, 0]]
    np.testing.assert_allclose(METRICS["cosine"].between(points, points, 2), expected, atol=1e-15)


def exact_cosine_distance(a, b):
    with localcontext(prec=80):
        a, b = (np.array([Decimal(value) for value in row.tolist()]) for row in (a, b))
        return float(1 - a @ b / (a @ a * (b @ b)).sqrt())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@quick
@given(generators, st.integers(3, 140), st.integers(-10, -1), st.integers(-20, 20))
def test_cosine_between_nearly_parallel_rows(dtype, rng, dim, angle, size):
    directions = rng.standard_normal(dim) + 10.0**angle * rng.standard_normal((6, dim))
    points = (directions * 10.0**size * rng.uniform(0.1, 10, (6, 1))).astype(dtype)
    expected = [exact_cosine_distance(points[0], row) for row in points[1:]]
    got = METRICS["cosine"].between(points[:1], points[1:], dim)[0]
    np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-14 * max(expected) ** 0.5)


@quick
@given(generators, st.integers(1, 2000))
def test_a_multiple_of_a_row_is_at_cosine_distance_zero(rng, dim):
    points = rng.standard_normal(dim) * rng.uniform(0.01, 100, (5, 1))
    assert not METRICS["cosine"].between(points, points, dim).any()


def test_strided_and_read_only_arrays_are_read_as_plain_ones():
    points = np.asfortranarray(np.arange(48.0).reshape(6, 8) ** 2)[:, ::2]
    points.flags.writeable = False
    got = METRICS["euclidean"].between(points, points, 4)
    np.testing.assert_allclose(got, cdist(points, points))


@quick
@given(generators, st.integers(1, 300))
def test_hamming(rng, dim):
    bits = rng.random((6, dim)) < 0.5
    packed = np.packbits(bits, axis=1)
    assert (METRICS["hamming"].between(packed, packed, dim) == (bits[:, None] != bits).sum(2)).all()


@quick
@given(st.lists(st.sets(st.integers(-9, 9) | st.sampled_from([-(2**63), 2**63 - 1])), min_size=1))
def test_jaccard(sets):
    expected = [[len(a ^ b) / max(1, len(a | b)) for b in sets] for a in sets]
    assert METRICS["jaccard"].between(as_sets(sets), as_sets(sets), None).tolist() == expected


@quick
@given(generators)
def test_jaccard_of_sets_that_span_many_blocks(rng):
    sets = [set(rng.integers(-60, 60, size).tolist()) for size in rng.integers(8, 200, 6)]
    expected = [[len(a ^ b) / len(a | b) for b in sets] for a in sets]
    assert METRICS["jaccard"].between(as_sets(sets), as_sets(sets), None).tolist() == expected


@kernel
def widen(rows, row, first, count, out):
    store_wide(address_of(out), load_wide(rows.kind, rows.address(row), first, count))


@pytest.mark.parametrize("dtype", DTYPES)
@quick
@given(generators, st.integers(1, 70))
def test_sixteen_values_of_any_type_are_widened_and_padded_with_zeros(dtype, rng, dim):
    points, out = random_points(rng, dtype, dim), np.empty(16)
    for first in range(0, dim, 16):
        widen(as_rows(points), 3, first, dim, out)
        assert out.tolist() == np.pad(points[3], (0, 16))[first : first + 16].tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_widening_reads_nothing_past_the_last_row(dtype):
    pages, out = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype), np.empty(16)
    row, forbidden = pages[: len(pages) // 2][None, -3:], pages[len(pages) // 2 :]
    row[:] = 1, 2, 3
    widen(as_rows(row), 0, 0, 3, out)

    def at_the_edge():
        assert ctypes.CDLL(None).mprotect(forbidden.ctypes, mmap.PAGESIZE, 0) == 0
        widen(as_rows(row), 0, 0, 3, out)

    assert out.sum() == 6 and exit_code(start_child(at_the_edge)) == 0
