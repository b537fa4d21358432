import numpy as np
import pandas as pd
import pytest

from bigLSH import Error
from bigLSH.inputs import Reading, as_queries

VECTORS, BITS, PACKED = Reading(), Reading("bits"), Reading("bits", packed=True)


@pytest.mark.parametrize(
    ("q", "single"),
    [
        (np.array([1.0, 2.0]), True),
        (np.array([1, 2], ">i2"), True),
        ([1, 2], True),
        ((1, 2), True),
        (pd.Series([1, 2]), True),
        ([[1, 2]], False),
        (np.array([[1.0, 2.0]]), False),
        (pd.DataFrame({"x": [1], "y": [2]}), False),
    ],
)
def test_vectors_are_fresh_doubles(q, single):
    batch, was_single = as_queries(q, VECTORS, 2)
    assert (batch.tolist(), batch.dtype, was_single) == ([[1, 2]], np.float64, single)
    assert batch.flags.writeable and not np.shares_memory(batch, np.asarray(q))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e61, 1e300])
def test_bad_queries_are_never_skipped(value):
    with pytest.raises(Error, match="row 1"):
        as_queries(np.array([[1, 1], [1, value]]), Reading(skip_bad_rows=True), 2)


def test_the_limit_is_on_values_not_norms():
    assert as_queries(np.full(4, 1e60), VECTORS, 4)[0].tolist() == [[1e60] * 4]


@pytest.mark.parametrize("reading", [VECTORS, BITS])
def test_a_wrong_dimension_names_both(reading):
    with pytest.raises(Error, match=r"dimension 3, .* dimension 40"):
        as_queries(np.ones(3), reading, 40)


def test_paths_and_empty_batches(write):
    batch, single = as_queries(str(write("q.csv", "id,x,y\na,1,2\n")), VECTORS, 2)
    assert (batch.tolist(), single) == ([[1, 2]], False)
    assert as_queries([], VECTORS, 2)[0].shape == (0, 2)
    assert as_queries(np.zeros((0, 9)), BITS, 9)[0].shape == (0, 2)


@pytest.mark.parametrize("form", [list, lambda row: np.array(row, np.uint8)])
def test_bits_are_told_from_bytes_by_width(form):
    bits, packed = [1, 0, 0, 0, 0, 0, 0, 1, 1], [129, 128]
    for row, reading in [(bits, BITS), (bits, PACKED), (packed, PACKED)]:
        batch, single = as_queries(form(row), reading, 9)
        assert (batch.tolist(), batch.dtype, single) == ([packed], np.uint8, True)
    for row, reading, message in [
        (packed, BITS, "packed=True"),
        ([129, 1], PACKED, "past the index's 9"),
        ([2] * 9, BITS, "not 0 or 1"),
    ]:
        with pytest.raises(Error, match=message):
            as_queries(form(row), reading, 9)


def test_sets(load, write):
    sets, texts = Reading("sets"), Reading("sets", shingle=3)
    for q, count, single in [({2, 1}, 1, True), ([2, 1], 1, True), ([[2], [1]], 2, False)]:
        batch, was_single = as_queries(q, sets, None)
        assert (sorted(batch.values), len(batch), was_single) == ([1, 2], count, single)
    assert as_queries(set(), sets, None)[0].offsets.tolist() == [0, 0]
    path = write("q.txt", "one\ntwo\n")
    assert len(as_queries(path, texts, None)[0]) == 2
    (expected,) = load(iter([str(path)]), kind="sets", shingle=3).rows
    for q in (str(path), [str(path)]):
        assert as_queries(q, texts, None)[0].values.tolist() == expected
    with pytest.raises(Error, match="--shingle"):
        as_queries("text", sets, None)
