import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick, scanned

from bigLSH.codecs.packed import Packed
from bigLSH.codecs.row_nibbles import RowNibbles, RowNibbleScanner
from bigLSH.kernels.probers.random import MissBound
from bigLSH.kernels.rows import as_rows

TRAILER_BYTES = 12
dims = st.sampled_from([32, 64, 160])


def encoded(vectors, power):
    return RowNibbles(vectors.shape[1], power).encode(vectors)


def decoded(codes):
    """The vectors, their steps and their errors."""
    lowest, steps, errors = codes[:, -TRAILER_BYTES:].copy().view(np.float32).T.astype(float)
    lines = codes[:, :-TRAILER_BYTES].reshape(len(codes), -1, 16)
    levels = np.concatenate([lines & 15, lines >> 4], axis=2).reshape(len(codes), -1)
    return lowest[:, None] + steps[:, None] * levels, steps, errors


def filtered(codes, query, power, reach, rows, **rule):
    """The least reaches and numbers of the rows that pass, or None for a damaged record."""
    ((_, record),) = Packed().records([(np.array(rows), None)], range(2**32 - 1), 4096)
    scanner = RowNibbleScanner(as_rows(codes), power)
    read, *passed = scanned(scanner, query, record, (0, 0), reach, MissBound(0, 0, **rule))
    assert read in (len(rows), -1)
    return passed if read >= 0 else None


@pytest.mark.parametrize("power", [1, 2])
@quick
@given(generators, dims)
def test_codes_and_filter_against_numpy(power, rng, dim):
    vectors, query = rng.standard_normal((60, dim), np.float32), rng.random(dim, np.float32)
    codes = encoded(vectors, power)
    rounded, steps, errors = decoded(codes)
    np.testing.assert_allclose(steps, np.ptp(vectors, axis=1) / 15, rtol=1e-5)
    assert (np.abs(rounded - vectors) <= 0.5001 * steps[:, None]).all()
    np.testing.assert_allclose(errors, np.linalg.norm(rounded - vectors, power, 1), rtol=1e-3)
    least, order = (
        np.linalg.norm(rounded - query, power, 1) - errors,
        np.sort(rng.permutation(60)[:40]),
    )
    bounds, rows = filtered(codes, query, power, np.inf, order)
    assert rows.tolist() == order.tolist()
    np.testing.assert_allclose(bounds, least[order], rtol=1e-3)
    reach = float(np.median(bounds.astype(float)))
    assert filtered(codes, query, power, reach, order)[1].tolist() == rows[bounds < reach].tolist()
    stretched, _ = filtered(codes, query, power, np.inf, order, stretch=2)
    assert stretched.tolist() == (bounds / 2).tolist()
    assert filtered(codes, query, power, 0, order, adaptive=False)[1].tolist() == order.tolist()


@pytest.mark.parametrize("power", [1, 2])
@quick
@given(generators, dims, st.integers(-8, 14), st.integers(-8, 0), st.booleans())
def test_the_filter_never_drops_a_row_in_reach(power, rng, dim, size, spread, constant):
    """The triangle inequality is tight for a query behind the row, in line with its code."""
    vectors = 10.0**size * (1 + 10.0**spread * rng.standard_normal((8, 1 if constant else dim)))
    vectors = np.broadcast_to(vectors, (8, dim)).astype(np.float32, order="C")
    codes = encoded(vectors, power)
    for row, (vector, rounded) in enumerate(zip(vectors, decoded(codes)[0], strict=True)):
        for behind in (0, 1e-3, 1, 1e3):
            query = (vector + behind * (vector - rounded)).astype(np.float32)
            distance = np.linalg.norm(query.astype(float) - vector, power)
            bounds, rows = filtered(codes, query, power, distance, [row])
            assert rows.tolist() == [row] and bounds[0] <= distance


@pytest.mark.parametrize("row", [3, 2**31])
def test_a_row_past_the_codes_is_damage(row):
    codes, query = encoded(np.ones((3, 32), np.float32), 2), np.ones(32, np.float32)
    assert filtered(codes, query, 2, 1.0, [1, 2])[1].tolist() == [1, 2]
    assert filtered(codes, query, 2, 1.0, [1, row]) is None
