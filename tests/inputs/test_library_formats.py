import json
import struct
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from safetensors.numpy import save_file

from bigLSH import Error
from bigLSH.inputs import Reading, open_source


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_zarr(path, version=3, **arrays):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for name, array in arrays.items():
        group.create_array(name, data=array, chunks=(30, 3)[: array.ndim])


def save_ipc(path, opener, **arrays):
    with opener(path, (table := as_table(arrays)).schema) as writer:
        writer.write_table(table, 30)


def as_table(arrays):
    return pa.table({name: list(array) for name, array in arrays.items()})


SAVERS = {
    "a.h5": save_hdf5,
    "a.npz": np.savez_compressed,
    "a.zarr": save_zarr,
    "version2": lambda path, **arrays: save_zarr(path, 2, **arrays),
    "a.safetensors": lambda path, **arrays: save_file(arrays, path),
    "a.parquet": lambda path, **arrays: pq.write_table(as_table(arrays), path, row_group_size=30),
    "a.feather": lambda path, **arrays: save_ipc(path, pa.ipc.new_file, **arrays),
    "a.arrow": lambda path, **arrays: save_ipc(path, pa.ipc.new_stream, **arrays),
}


@pytest.mark.parametrize("name", SAVERS)
def test_points_beside_ids_need_no_flag(load, tmp_path, points, name):
    ids = 2**63 - 1 - np.arange(100)
    SAVERS[name](tmp_path / name, id=ids, vector=points)
    for start in (0, 47):
        got = load(tmp_path / name, max_bytes=1000, start=start)
        assert (got.rows, got.ids) == (points[start:].tolist(), ids[start:].tolist())
        assert got.source.dtype == np.float32


@pytest.mark.parametrize("name", SAVERS)
def test_two_candidates_need_the_flag(load, tmp_path, points, name):
    SAVERS[name](tmp_path / name, one=points, two=-points, key=np.arange(100) + 5)
    with pytest.raises(Error, match=r"'one', 'two'.*--column"):
        load(tmp_path / name)
    got = load(tmp_path / name, column="two", id_column="key")
    assert (got.rows, got.ids[0]) == ((-points).tolist(), 5)


@pytest.mark.parametrize("name", ["a.h5", "a.npz", "a.safetensors", "a.parquet", "a.feather"])
def test_a_cut_file_is_refused(load, tmp_path, write, points, name):
    SAVERS[name](tmp_path / name, vector=points)
    with pytest.raises(Error, match=name):
        load(write(name, (tmp_path / name).read_bytes()[:-3]))


def test_ann_benchmarks_layout(load, tmp_path, points):
    save_hdf5(tmp_path / "a.hdf5", train=points, test=points[:3], neighbors=np.ones((3, 5), int))
    assert load(tmp_path / "a.hdf5").rows == points.tolist()
    assert load(tmp_path / "a.hdf5", role="queries").rows == points[:3].tolist()


def test_hdf5_string_ids(load, tmp_path, points):
    save_hdf5(tmp_path / "a.h5", x=points[:2], ids=["007", "é"])
    assert load(tmp_path / "a.h5").ids == ["007", "é"]


def test_zarr_without_a_chunk_reads_zeros_and_changes_fingerprint(load, tmp_path):
    array = zarr.create_array(tmp_path / "a", shape=(4, 1), chunks=(2, 1), dtype="f4")
    array[:2] = 1
    before = load(tmp_path / "a")
    assert before.rows == load(array).rows == [[1], [1], [0], [0]]
    array[2:] = 1
    assert load(tmp_path / "a").source.fingerprint != before.source.fingerprint


def test_bfloat16(load, write):
    header = json.dumps({"x": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    data = struct.pack("<Q", len(header)) + header + struct.pack("<2H", 0x3FC0, 0xC120)
    assert load(write("a.safetensors", data)).rows == [[1.5, -10]]


def test_null_and_ragged_rows(load, tmp_path):
    rows = [[1, 2], None, [3], [4, None], [], [5, 6]]
    pq.write_table(pa.table({"id": list("abcdef"), "v": rows}), tmp_path / "a.parquet")
    with pytest.raises(Error, match=r"a\.parquet, row 1: the list is null"):
        load(tmp_path / "a.parquet")
    got = load(tmp_path / "a.parquet", skip_bad_rows=True)
    assert (got.rows, got.ids, got.source.skipped) == ([[1, 2], [5, 6]], ["a", "f"], 4)


@pytest.mark.parametrize(
    "type_", [pa.list_(pa.float16(), 2), pa.large_list(pa.int8()), pa.list_(pa.float64())]
)
def test_list_types_and_slices(load, type_):
    column = pa.array([[1, 2], [3, 4], [5, 6]]).cast(type_)
    assert load(pa.table({"v": column}).slice(1)).rows == [[3, 4], [5, 6]]


def test_tensor_and_scalar_columns(load, points):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(points)
    assert load(pa.table({"v": tensors})).rows == points.tolist()
    got = load(pa.table({"name": pa.array(["a"]).dictionary_encode(), "x": [1], "y": [0.5]}))
    assert (got.rows, got.ids) == ([[1, 0.5]], ["a"])


def test_one_huge_row_group_streams(tmp_path):
    values = np.random.default_rng(0).random(16_000_000, np.float32)
    table = pa.table({"v": pa.FixedSizeListArray.from_arrays(values, 64)})
    path = tmp_path / "a.parquet"
    pq.write_table(table, path, row_group_size=len(table), use_dictionary=False)
    before, peak, total = pa.total_allocated_bytes(), 0, 0.0
    for block in open_source(path, Reading()).blocks(1_000_000):
        peak = max(peak, pa.total_allocated_bytes() - before)
        total += block.points.sum(dtype=float)
    assert total == pytest.approx(values.sum(dtype=float))
    assert peak < values.nbytes / 4


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("a.parquet", "pyarrow.parquet", "arrow"),
        ("a.h5", "h5py", "hdf5"),
        ("a.safetensors", "safetensors", "safetensors"),
    ],
)
def test_a_missing_extra_gives_the_command(load, write, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(
        ImportError, match=f"{extra} extra; run: pip install {module.split('.')[0]}$"
    ):
        load(write(name, "x"))


@pytest.mark.parametrize("name", [name for name in SAVERS if name not in ("a.zarr", "version2")])
def test_any_file_may_be_piped(load, tmp_path, pipe, points, name):
    SAVERS[name](tmp_path / name, vector=points)
    assert load(pipe((tmp_path / name).read_bytes())).rows == points.tolist()


def test_hdf5_links_are_followed(load, tmp_path, points):
    save_hdf5(tmp_path / "far.h5", rows=points)
    link = h5py.ExternalLink("far.h5", "rows")
    save_hdf5(tmp_path / "a.h5", x=link, again=h5py.SoftLink("/x"), loop=h5py.SoftLink("/"))
    before = load(tmp_path / "a.h5")
    assert before.rows == points.tolist()
    save_hdf5(tmp_path / "far.h5", rows=points[:5])
    assert load(tmp_path / "a.h5").source.fingerprint != before.source.fingerprint
    save_hdf5(tmp_path / "a.h5", train=h5py.ExternalLink("gone.h5", "rows"), test=points)
    with pytest.raises(Error, match="'train' leads nowhere"):
        load(tmp_path / "a.h5")


@pytest.mark.parametrize("rows", [slice(None), slice(0, 50)])
def test_a_virtual_dataset_needs_all_its_sources(load, tmp_path, points, rows):
    layout = h5py.VirtualLayout(points.shape, points.dtype)
    for n, half in enumerate(np.split(points, 2)):
        save_hdf5(tmp_path / f"{n}.h5", x=half)
        layout[50 * n : 50 * n + 50] = h5py.VirtualSource(f"{n}.h5", "x", half.shape)[rows]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert load(tmp_path / "a.h5").rows == points.tolist()
    for arrays in ({"x": points[:10]}, {"y": points[:50]}, None):
        save_hdf5(tmp_path / "1.h5", **arrays) if arrays else (tmp_path / "1.h5").unlink()
        with pytest.raises(Error, match=r"1\.h5, which is missing or too short"):
            load(tmp_path / "a.h5")
        with h5py.File(tmp_path / "a.h5") as file, pytest.raises(Error, match="or too short"):
            load(file["x"])


def test_ann_benchmarks_sets(load, tmp_path):
    path = tmp_path / "a.hdf5"
    save_hdf5(path, train=[4, 2, 9, 1], size_train=[2, 0, 2], test=[3], size_test=[1])
    assert load(path, kind="sets").rows == [[2, 4], [], [1, 9]]
    assert load(path, kind="sets", start=2).rows == [[1, 9]]
    assert load(path, kind="sets", role="queries").rows == [[3]]
    with pytest.raises(Error, match="--metric jaccard"):
        load(path)
    save_hdf5(path, train=range(3000), size_train=[1] * 3000, ids=range(3000))
    got = load(path, kind="sets", start=7)
    assert got.rows == [[n] for n in got.ids] == [[n] for n in range(7, 3000)]
    save_hdf5(path, train=[4, 2, 9, 1], size_train=[2, 1])
    with pytest.raises(Error, match="add up to 3"):
        load(path, kind="sets")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_stale_consolidated_metadata(load, tmp_path, points, version):
    path = tmp_path / "a.zarr"
    save_zarr(path, version, **{"inner/x": points})
    zarr.consolidate_metadata(path, "inner")
    zarr.consolidate_metadata(path)
    zarr.open_array(path / "inner/x").resize((40, 8))
    assert load(path).rows == points[:40].tolist()
    with pytest.raises(Error, match="has changed"):
        load(zarr.open_group(path, mode="r")["inner/x"])


def test_large_zarr_chunks_side_by_side(load):
    values = np.random.default_rng(0).random((70_000, 5))
    array = zarr.create_array({}, data=values, chunks=(70_000, 2), compressors=None)
    assert load(array).rows == values.tolist()


def test_a_failed_page_checksum(load, tmp_path, write, points):
    plainly = {"compression": None, "use_dictionary": False, "write_statistics": False}
    pq.write_table(as_table({"v": points}), tmp_path / "a.pq", write_page_checksum=True, **plainly)
    data = (tmp_path / "a.pq").read_bytes().replace(points[50].tobytes(), points[0].tobytes())
    with pytest.raises(Error, match="checksum"):
        load(write("a.pq", data), skip_bad_rows=True)


def test_a_library_that_lacks_something_is_not_the_files_fault(load, tmp_path, monkeypatch):
    pq.write_table(pa.table({"v": [[1.0]]}), tmp_path / "a.parquet")
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(Error, match="upgrade it"):
        load(tmp_path / "a.parquet")
