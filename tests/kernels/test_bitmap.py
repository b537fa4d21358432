import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import exposed, generators, quick

from bigLSH.kernels.bitmap import RowBitmap


@quick
@given(generators, st.integers(0, 300) | st.just(300_000), st.sampled_from(["u4", "i8"]))
def test_a_bitmap_agrees_with_an_array_of_booleans(rng, rows, dtype):
    bitmap, held = RowBitmap.empty(rows), rng.random(rows) < 0.6
    for part in np.array_split(rng.permutation(np.flatnonzero(held)), 2):
        bitmap.add(part.astype(dtype))
    assert np.array_equal(bitmap.bits, np.packbits(held, bitorder="little"))
    assert np.array_equal(bitmap.lacks(np.arange(rows, dtype=dtype)), ~held)
    assert np.array_equal(bitmap.others(), np.flatnonzero(~np.r_[held, np.zeros(-rows % 8, bool)]))
    for row in (*range(min(rows, 300) + 20), 2**32 - 1):
        assert exposed(RowBitmap.has)(bitmap, row) == (row < rows and held[row])


def test_a_bitmap_without_bytes_lacks_every_row():
    assert RowBitmap.empty(0).lacks(np.array([0, 2**32 - 1])).all()
