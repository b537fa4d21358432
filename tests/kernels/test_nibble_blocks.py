import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick, scanned
from kernels.centres import at_the_origin
from scipy import stats

from bigLSH.codecs.nibble_blocks import NibbleBlocks
from bigLSH.codecs.residuals import CodeFilter
from bigLSH.kernels.keys import LAST_ROW

FIGURE_WORDS, BUCKET = 3, 5
dims = st.sampled_from([32, 64, 160])


def codec_for(dim):
    return NibbleBlocks(dim, 16, at_the_origin(dim))


def encoded(residuals):
    codec = codec_for(residuals.shape[1])
    payloads = np.empty((len(residuals), codec.payload_words), np.uint32)
    codec.encode(residuals.astype(np.float32), payloads)
    return payloads


def decoded(payloads):
    """The residuals, their lengths and their errors."""
    norms, scales, errors = payloads[:, :FIGURE_WORDS].copy().view(np.float32).T.astype(float)
    words = payloads[:, FIGURE_WORDS:].copy().view(np.uint8).reshape(len(payloads), -1, 4)
    levels = np.concatenate([words & 15, words >> 4], axis=2).reshape(len(payloads), -1)
    return scales[:, None] * (levels - 7.5), norms, errors


def in_blocks(payloads):
    codec = codec_for(8 * (payloads.shape[1] - FIGURE_WORDS))
    record = codec.record(BUCKET << 32 | np.arange(len(payloads)), payloads)
    return np.frombuffer(record, np.uint32).reshape(-1, 1 + payloads.shape[1], 16)


def filtered(blocks, query, reach, deviations):
    scanner, rule = codec_for(len(query)).scanner(None, 1), CodeFilter(0, 0, deviations=deviations)
    keys = BUCKET, BUCKET
    read, *passed = scanned(
        scanner, query, blocks.tobytes(), keys, reach, rule, filed_under=BUCKET << 32
    )
    assert read == (blocks[:, 0] != LAST_ROW).sum()
    return passed


@quick
@given(generators, dims, st.integers(1, 50))
def test_codes_and_blocks_against_numpy(rng, dim, rows):
    residuals = rng.standard_normal((rows, dim))
    payloads = encoded(residuals)
    rounded, norms, errors = decoded(payloads)
    np.testing.assert_allclose(norms, np.linalg.norm(residuals, axis=1), rtol=1e-5)
    np.testing.assert_allclose(errors, np.linalg.norm(rounded - residuals, axis=1), rtol=1e-3)
    np.testing.assert_allclose(((rounded - residuals) * residuals).sum(axis=1), 0, atol=1e-3)
    assert np.median(errors / norms) < 0.15
    by_row = in_blocks(payloads).transpose(0, 2, 1).reshape(-1, 1 + payloads.shape[1])
    assert np.array_equal(by_row[:rows], np.column_stack([np.arange(rows), payloads]))
    assert (by_row[rows:, 0] == LAST_ROW).all()
    found = codec_for(dim).postings(BUCKET << 32, in_blocks(payloads).ravel().view(np.uint8))
    assert found.tolist() == (BUCKET << 32 | np.arange(rows)).tolist()


@quick
@given(generators, dims, st.integers(1, 50))
def test_a_rows_priority_is_the_least_reach_at_which_it_passes(rng, dim, rows):
    payloads, query = encoded(rng.standard_normal((rows, dim))), rng.standard_normal(dim)
    (rounded, norms, errors), blocks = decoded(payloads), in_blocks(payloads)
    size = np.abs(query).max() / 127
    estimates = query @ query + norms**2 - 2 * size * rounded @ np.rint(query / size)
    bounds, kept = filtered(blocks, query, np.inf, 3.0)
    assert kept.tolist() == list(range(rows))
    margins = np.maximum(2 * 3 * bounds * errors / np.sqrt(dim), 2 * 6 * size * norms / np.sqrt(12))
    np.testing.assert_allclose(bounds.astype(float) ** 2 + margins, estimates, rtol=1e-4)
    reach = float(bounds[0]) * 1.0001
    assert filtered(blocks, query, reach, 3.0)[1].tolist() == kept[bounds <= reach].tolist()


@quick
@given(generators, dims, st.integers(-1, 6))
def test_a_row_passes_for_itself(rng, dim, size):
    residuals = 10.0**size * rng.standard_normal((20, dim))
    blocks = in_blocks(encoded(residuals))
    for row, residual in enumerate(residuals):
        assert filtered(blocks, residual, 0.0, 3.0)[1].tolist() == [row]


@pytest.mark.parametrize("deviations", [1.0, 2.0])
def test_rows_at_the_reach_are_lost_less_often_than_the_normal_tail(deviations):
    rng, rows, dim = np.random.default_rng(0), 8000, 128
    query, away = rng.standard_normal(dim), rng.standard_normal((rows, dim))
    away *= 8 / np.linalg.norm(away, axis=1, keepdims=True)
    kept = filtered(in_blocks(encoded(query + away)), query, 8.0, deviations)[1]
    # The margin is generous here, because part of each row's way from the query lies along it.
    assert stats.norm.sf(1.6 * deviations) < 1 - len(kept) / rows < stats.norm.sf(deviations)
