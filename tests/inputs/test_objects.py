import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from tqdm import tqdm

from bigLSH import Error
from bigLSH.inputs import MAX_DIM, Reading, as_lossless, open_source


def test_importing_needs_only_numpy():
    code = "import sys, bigLSH.inputs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "zarr", "pyarrow", "h5py", "pandas", "natsort"} & set(loaded)


class Protocol:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(">f4"),
        lambda x: x.tolist(),
        list,
        iter,
        Protocol,
        scipy.sparse.coo_matrix,
        pd.DataFrame,
        lambda x: pd.Series(list(x)),
        lambda x: pd.DataFrame({"note": "a", "vector": list(x)}),
        lambda x: pa.table({"vector": list(x)}),
        lambda x: pa.table({"vector": list(x)}).to_reader(30),
        lambda x: pa.array(list(x)),
        lambda x: [x[:30], x[:0], x[30:]],
        lambda x: (pd.DataFrame(part) for part in np.split(x, 4)),
    ],
)
def test_any_layout_reads_as_a_plain_copy(load, points, disguise):
    points.flags.writeable = False
    assert load(disguise(points), max_bytes=1500).rows == points.tolist()
    assert load(disguise(points), max_bytes=1500, start=41).rows == points[41:].tolist()


@pytest.mark.parametrize(
    ("given", "stored"),
    [("f2", "f2"), ("u1", "u1"), ("i1", "i1"), ("?", "f4"), ("i2", "f4"), ("i8", "f8")],
)
def test_stored_types(load, given, stored):
    assert load(np.ones((2, 3), given)).source.dtype == stored
    empty = load(np.ones((0, 3), given)).source
    assert (empty.rows, empty.dim, empty.dtype) == (0, 3, stored)


@pytest.mark.parametrize("value", [2**53 + 1, 2**63 - 1])
def test_integers_that_no_float_holds_are_refused(load, value):
    with pytest.raises(Error, match=f"row 1: float64 cannot hold {value}"):
        load(np.array([[2**60], [value]]))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(t, v) for t in ("f2", "f4", ">f8") for v in (np.nan, -np.nan, np.inf, -np.inf)]
    + [("f8", -1e61)],
)
def test_bad_rows_are_named_or_counted(load, points, dtype, value):
    points = points.astype(dtype)
    points[[17, 99], 3] = value
    with pytest.raises(Error, match="row 17: "):
        load(points, max_bytes=500)
    got = load(points, range(1000, 1100), max_bytes=500, skip_bad_rows=True)
    assert got.positions == [row for row in range(100) if row not in (17, 99)]
    assert got.ids == [1000 + row for row in got.positions]
    assert (got.source.skipped, got.source.consumed) == (2, 100)
    located = [block.locate(n) for block in got.blocks for n in range(len(block))]
    assert located == [f"input, row {row}" for row in got.positions]


def test_progress_stops_at_the_block_that_was_yielded(points):
    points[::7] = np.nan
    source = open_source(iter(np.split(points, 50)), Reading(skip_bad_rows=True))
    for block in source.blocks(10_000):
        assert source.consumed == block.positions[-1] + 1
        assert source.skipped == len(range(0, source.consumed, 7))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([[1, 2], [3], [4, 5]], "row 1: it has 1 values where the other rows have 2"),
        ([[1, 2], [3, None]], "row 1: None is not"),
        ([[1, 2], [3, "4"]], "row 1: '4' is not"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 4), "row 1: .*missing"),
        (pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [1, 2]}), "row 1: .*missing"),
        (np.ones((2, 2), complex), "real numbers"),
        (np.ones((2, 2, 2)), "3 axes"),
        (np.ones((2, 0)), "no values"),
        (np.ones((1, MAX_DIM + 1)), "limit"),
        (np.broadcast_to(1.0, (2**32, 1)), "limit"),
        ([{1, 2}], "jaccard"),
        ([np.ones((2, 2)), np.ones((2, 3))], "dimension 3, but .* has 2"),
        ([(np.ones((2, 2)), [1, 2, 3])], "2 rows and 3 ids"),
        ([(np.ones((1, 2)), [1]), np.ones((1, 2))], "some rows have ids"),
        ([(np.ones((1, 2)), [1]), (np.ones((1, 2)), ["a"])], "mix integers and strings"),
        (None, "NoneType"),
        ({"a": [1]}, "dict"),
    ],
)
def test_refusals(load, source, message):
    with pytest.raises(Error, match=message):
        load(source)


def test_one_vector_is_one_row(load):
    assert load([1, 2]).rows == load(np.array([1, 2])).rows == [[1, 2]]
    assert load([1, 2], ids="name").ids == ["name"]
    assert load(([1, 2], [3, 4])).rows == [[1, 2], [3, 4]]


@pytest.mark.parametrize("shape", [(8,), (1, 8)])
def test_a_generator_may_reuse_its_buffers(load, points, shape):
    def rows():
        buffer, label = np.empty(shape, np.float32), np.empty(1, np.int64)
        for number, row in enumerate(points):
            buffer[:], label[:] = row, -number
            yield buffer, label if len(shape) == 2 else -number

    got = load(rows())
    assert (got.rows, got.ids, len(got.blocks)) == (points.tolist(), list(range(0, -100, -1)), 1)
    with pytest.raises(Error, match="only once"):
        list(got.source.blocks(1000))


def test_a_later_block_must_fit_the_first_type(load):
    first = np.ones((1, 1), np.uint8)
    assert load(iter([first, np.array([[7.0]])])).rows == [[1], [7]]
    assert load([first, np.array([[0.1]])]).rows == [[1], [0.1]]
    with pytest.raises(Error, match=r"row 1: uint8 cannot hold 0\.1"):
        load(iter([first, np.array([[0.1]])]), skip_bad_rows=True)


def test_frames_give_their_ids(load):
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [3, 4]}, index=["007", "NA"])
    assert load(frame).ids == ["007", "NA"]
    got = load(frame.assign(id=[2**53 + 1, 2**63 - 1]))
    assert (got.ids, got.rows) == ([2**53 + 1, 2**63 - 1], [[1, 3], [2, 4]])
    assert load(frame, id_column="none").ids is None


def test_bits(load):
    got = load([[1, 0, 1, 0, 0, 0, 0, 0, 1]], kind="bits")
    assert (got.rows, got.source.dim) == ([[0b10100000, 0b10000000]], 9)
    with pytest.raises(Error, match=r"119 is not 0 or 1.*packed=True"):
        load([[119, 97, 108]], kind="bits")
    got = load([[119, 97, 108]], kind="bits", packed=True)
    assert (got.rows, got.source.dim) == ([[119, 97, 108]], 24)
    with pytest.raises(Error, match="0 to 255"):
        load([[256]], kind="bits", packed=True)


def test_dtype_rounds_on_request(load):
    assert load([[0.1]], dtype=np.float32).rows == [[float(np.float32(0.1))]]
    with pytest.raises(Error, match="outside the range of float16"):
        load([[1e5]], dtype="float16")


def test_as_lossless(load):
    def added(value, dtype, lossy=False):
        (block,) = load(np.array([[1.0], [value]])).blocks
        return as_lossless(block.points, dtype, block, lossy)[1, 0]

    assert added(0.5, np.float16) == 0.5
    assert added(254.6, np.uint8, lossy=True) == 255
    with pytest.raises(Error, match=r"row 1: .*lossy=True"):
        added(0.1, np.float32)
    for value, dtype in [(255.6, np.uint8), (-1, np.uint8), (128, np.int8), (1e39, np.float32)]:
        with pytest.raises(Error, match=r"row 1: .*outside the range"):
            added(value, dtype, lossy=True)


def test_only_numbers_of_no_declared_type_are_rounded_unasked(load, write, tmp_path):
    def added(source, dtype=np.float32):
        blocks = load(source).blocks
        return [as_lossless(b.points, dtype, b, False).tolist() for b in blocks]

    text, rounded = write("a.csv", "0.1,2\n"), np.float32([[0.1, 2]]).tolist()
    for source in (text, write("a.jsonl", "[0.1, 2]"), [0.1, 2], pa.table({"v": ["[0.1, 2]"]})):
        assert added(source) == [rounded]
    np.save(tmp_path / "typed.npy", [[0.1, 2]])
    for source in ([np.array([0.1, 2])], [text, tmp_path / "typed.npy"], [[2**24 + 1]]):
        with pytest.raises(Error, match="lossy"):
            added(source)
    with pytest.raises(Error, match="lossy"):
        added(text, np.float16)
    with pytest.raises(Error, match="outside the range"):
        added([[1e39]])


X = [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]


def default_collate():
    """A DataLoader is known by this name."""


class Loader:
    collate_fn = staticmethod(default_collate)

    def __init__(self, *batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches)


@pytest.mark.parametrize(
    "source",
    [
        [[np.array(X), np.array([7, 8])]],
        [{"id": np.array([7, 8]), "embedding": np.array(X)}],
        [{"id": 7, "embedding": X[0]}, {"id": 8, "embedding": np.array(X[1])}],
        [[np.array(X[0]), np.array(7)], [np.array(X[1]), np.array(8)]],
        tqdm(Loader([list(np.array(X).T), np.array([7, 8])]), disable=True),
        Loader([list(np.array(X).T), np.array([7, 8])]),
        Loader({"id": np.array([7, 8]), "embedding": list(np.array(X).T)}),
    ],
)
def test_batches_and_records(load, source):
    got = load(source)
    assert (got.rows, got.ids) == (X, [7, 8])


def test_a_square_block_and_a_vector_are_not_guessed(load):
    with pytest.raises(Error, match=r"the tuple \(points, ids\)"):
        load(iter([[np.eye(2), np.array([7.0, 8.0])]]))
    assert load([np.array(X), np.array(X[0])]).rows == [*X, X[0]]


def test_an_arrow_cell_is_one_point(load):
    column = pa.array(X)
    assert load(column[1]).rows == load(column[1].values).rows == [X[1]]
    assert load(iter(column)).rows == load(list(column)).rows == X


def test_a_pyarrow_dataset(load, tmp_path):
    pq.write_table(pa.table({"id": [7, 8], "year": [1, 2], "v": X}), tmp_path / "a.parquet")
    data = pyarrow.dataset.dataset(tmp_path)
    assert (load(data).rows, load(data.scanner()).ids) == (X, [7, 8])
    assert load(data.filter(pyarrow.dataset.field("year") > 1)).ids == [8]


def test_tensors_that_may_be_coordinates_are_not_read_as_points(load):
    class Tensor(np.ndarray):
        detach = None

    batch = list(np.array(X).T.view(Tensor))
    assert load(Loader(batch)).rows == X
    for item in (batch, {"v": batch}, [batch, np.array([7, 8])]):
        with pytest.raises(Error, match="a point or a coordinate"):
            load(iter([item]))


def test_a_loader_with_ids_first_is_refused(load):
    with pytest.raises(Error, match=r"\(points, ids\)"):
        load(Loader([np.array([7, 8]), np.array(X)]))


def test_datasets_that_compute_their_rows(load):
    batch = {"id": [7, 8], "v": X}
    transformed = SimpleNamespace(
        with_format=None, with_transform=None, format={"type": "custom"}, iter=lambda _: [batch]
    )
    for source in (transformed, SimpleNamespace(collect_batches=lambda: iter([pa.table(batch)]))):
        got = load(source)
        assert (got.rows, got.ids) == (X, [7, 8])
