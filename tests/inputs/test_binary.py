import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from bigLSH import Error
from bigLSH.inputs import Reading, open_source

quick = settings(derandomize=True, deadline=None, max_examples=150)
CODES = {"fvecs": "f", "bvecs": "B", "ivecs": "i", "fbin": "f", "u8bin": "B", "i8bin": "b"}
CODES |= {"f16bin": "e", "ibin": "i", "npy": "d"}


def encode(form, array):
    if form == "npy":
        np.save(stream := io.BytesIO(), array)
        return stream.getvalue()
    rows = [struct.pack(f"<{len(row)}{CODES[form]}", *row) for row in array.tolist()]
    if form.endswith("vecs"):
        return b"".join(struct.pack("<i", array.shape[1]) + row for row in rows)
    return struct.pack("<II", *array.shape) + b"".join(rows)


@st.composite
def files(draw):
    form = draw(st.sampled_from(sorted(CODES)))
    dtype = np.dtype(CODES[form])
    elements = {"min_value": -1000, "max_value": 1000} if dtype.kind == "f" else None
    shapes = array_shapes(min_dims=2, max_dims=2, max_side=9)
    array = draw(arrays(dtype, shapes, elements=elements))
    if form == "npy":
        array = array.astype(draw(st.sampled_from(["<f8", ">f8"])), draw(st.sampled_from("CF")))
    return form, array


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("binary")

    def saved(form, data, zipped):
        path = folder / f"data.{form}{'.gz' * zipped}"
        path.write_bytes(gzip.compress(data) if zipped else data)
        return path

    return saved


@quick
@given(files(), st.booleans(), st.integers(1, 400), st.integers(0, 10))
def test_round_trip_from_any_row(load, save, file, zipped, max_bytes, start):
    form, array = file
    got = load(save(form, encode(form, array), zipped), max_bytes=max_bytes, start=start)
    assert got.rows == array[start:].tolist()
    assert got.positions == list(range(start, len(array)))


@quick
@given(files(), st.booleans(), st.data())
def test_a_cut_file_is_refused(load, save, file, zipped, data):
    form, array = file
    whole = encode(form, array)
    kept = data.draw(st.integers(1, len(whole) - 1))
    if form.endswith("vecs") and kept % (len(whole) // len(array)) == 0:
        kept -= 1  # whole rows are a valid file
    with pytest.raises(Error, match=f"data.{form}"):
        load(save(form, whole[:kept], zipped))


@quick
@given(files(), st.booleans(), st.data())
def test_a_changed_byte_is_refused_or_keeps_the_shape(load, save, file, zipped, data):
    form, array = file
    damaged = bytearray(encode(form, array))
    damaged[data.draw(st.integers(0, min(len(damaged), 80) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        rows = load(save(form, bytes(damaged), zipped)).rows
    except Error as error:
        assert f"data.{form}" in str(error) and "\n" not in str(error)
    else:
        assert np.shape(rows) == array.shape or (form.endswith("vecs") and len(rows) < len(array))


@pytest.mark.parametrize("form", ["npy", "fvecs", "fbin"])
def test_standard_input(load, pipe, form):
    array = np.random.default_rng(0).random((3000, 50), np.float32)
    got = load(pipe(encode(form, array)), format=None if form == "npy" else form, max_bytes=99_999)
    assert got.rows == array.tolist() and got.source.fingerprint is None


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.fbin", struct.pack("<II", 2**32 - 1, 1000), "cut short"),
        ("a.fbin.gz", gzip.compress(struct.pack("<II", 1, 10**6)), "limit"),
        ("a.fvecs", struct.pack("<i", 2**31 - 1), "limit"),
        ("a.fvecs", struct.pack("<i2fi3f", 2, 0, 0, 3, 0, 0, 0), "row 1: the length prefix is 3"),
        ("a.npy", encode("npy", np.ones((4, 2)))[:-3], "cut short"),
        ("a.npy", 2 * encode("npy", np.ones((4, 2))), "after its last row"),
        ("a.npy", encode("npy", np.array([[1], [2, 3]], object)), "pickled"),
        ("a.npy", b"\x93NUMPY\2\0\xff\xff\xff\xff", "cannot be read"),
        ("a.pkl", b"\x80\x04", "--format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_before_loading(write, name, data, message):
    with pytest.raises(Error, match=f"{name}.*{message}"):
        open_source(write(name, data), Reading())


def test_a_row_count_that_looks_like_gzip(write):
    rows = 0x088B1F
    path = write("a.u8bin", struct.pack("<II", rows, 1) + bytes(rows))
    assert open_source(path, Reading()).rows == rows
