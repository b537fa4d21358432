"""Reading stored ids, against NumPy's indexing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick

from bigLSH.kernels.rows import READ_TOGETHER, as_rows, read_ids, read_spans
from bigLSH.sets import Sets


@quick
@given(generators, st.sampled_from([0, 1, 50]), st.sampled_from([0, 10, READ_TOGETHER + 3]))
def test_ids_are_those_stored_or_else_the_rows_themselves(rng, first, count):
    stored = rng.integers(-(2**63), 2**63, 100)
    rows, out = rng.integers(first + len(stored), size=count), np.empty(count, np.int64)
    assert read_ids(as_rows(stored), first, rows, out)
    assert np.array_equal(out, np.r_[np.arange(first), stored][rows])
    assert not read_ids(as_rows(stored), first, np.array([first + 100]), np.empty(1, np.int64))


@quick
@given(generators, st.sampled_from([0, 10, READ_TOGETHER + 3]))
def test_spans_are_the_offsets_of_their_rows(rng, count):
    offsets = np.r_[0, rng.integers(9, size=100).cumsum()]
    stored = as_rows(Sets(np.zeros(offsets[-1], np.int64), offsets))
    rows, spans = rng.integers(100, size=count), np.empty((count, 2), np.int64)
    assert read_spans(stored, rows, spans)
    assert np.array_equal(spans, np.c_[offsets[rows], offsets[rows + 1]])
    stored.offsets[5] = 10**9
    for row in (-1, 4, 5, 100):
        assert not read_spans(stored, np.array([row]), np.empty((1, 2), np.int64))
