import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import exposed, generators, quick

from bigLSH.kernels.ordering import DIGITS, sort_by_distance, sort_by_key


@quick
@given(generators, st.sampled_from([1, 2, 48, 49, 3000]), st.integers(0, 30), st.integers(0, 2**30))
def test_probes_are_sorted_as_numpy_sorts_them(rng, count, bits, least):
    postings = least + rng.integers(2**bits, size=count) << 32 | np.arange(count)
    expected = np.sort(postings)
    exposed(sort_by_key)(postings, np.full(count + DIGITS, -1), 32)
    assert np.array_equal(postings, expected)


@quick
@given(generators, st.sampled_from([49, 3000]), st.integers(0, 31))
def test_a_rough_sort_is_a_stable_sort_by_the_leading_bits(rng, count, bits):
    keys = rng.integers(2**bits, size=count)
    postings = keys << 32 | rng.permutation(count)
    leading = keys - keys.min() >> max(0, int(np.ptp(keys)).bit_length() - 16)
    expected = postings[np.argsort(leading, kind="stable")]
    exposed(sort_by_key)(postings, np.full(count + DIGITS, -1), 16)
    assert np.array_equal(postings, expected)


@quick
@given(generators, st.sampled_from([0, 1, 12, 13, 14, 100, 3000]), st.sampled_from([1, 3, 10**9]))
def test_hits_are_sorted_by_distance_and_then_by_row(rng, count, values):
    rows, distances = rng.permutation(count + 2), rng.integers(values, size=count + 2) - 1.0
    order = np.r_[np.lexsort((rows[:count], distances[:count])), count, count + 1]
    expected = rows[order], distances[order]
    exposed(sort_by_distance)(rows, distances, count)
    assert np.array_equal(rows, expected[0]) and np.array_equal(distances, expected[1])
