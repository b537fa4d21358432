import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import exposed, generators, quick, unpacked

from bigLSH.kernels.row_codes import TRAILER_BYTES, announce_codes, encode_rows, filter_rows

dims = st.sampled_from([32, 64, 160])


def encoded(vectors, power):
    codes = np.empty((len(vectors), vectors.shape[1] // 2 + TRAILER_BYTES), np.uint8)
    encode_rows(vectors, power, codes)
    return codes


def decoded(codes):
    """The vectors, their steps and their errors."""
    lowest, steps, errors = codes[:, -TRAILER_BYTES:].copy().view(np.float32).T.astype(float)
    lines = codes[:, :-TRAILER_BYTES].reshape(len(codes), -1, 16)
    levels = np.concatenate([lines & 15, lines >> 4], axis=2).reshape(len(codes), -1)
    return lowest[:, None] + steps[:, None] * levels, steps, errors


def filtered(codes, query, power, reach, rows):
    rows = np.array(rows)
    return unpacked(rows[: exposed(filter_rows)(codes, query, power, reach, rows, len(rows))])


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
    least, order = np.linalg.norm(rounded - query, power, 1) - errors, rng.permutation(60)
    bounds, rows = filtered(codes, query, power, np.inf, order)
    assert rows.tolist() == order.tolist()
    np.testing.assert_allclose(bounds, least[order], rtol=1e-3)
    reach = float(np.median(bounds.astype(float)))
    assert filtered(codes, query, power, reach, order)[1].tolist() == rows[bounds < reach].tolist()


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


def test_a_row_past_the_codes_is_passed_on_unread():
    codes = encoded(np.ones((3, 32), np.float32), 2)
    assert filtered(codes, np.zeros(32, np.float32), 2, 1.0, [1, 2**31])[1].tolist() == [2**31]
    spans, width = np.zeros((2, 2), np.int64), codes.shape[1]
    exposed(announce_codes)(codes, np.array([1, 2**31]), spans, np.zeros(1, np.int64))
    assert (spans - [codes.ctypes.data, 0]).tolist() == [[width, width], [2 * width, width]]
