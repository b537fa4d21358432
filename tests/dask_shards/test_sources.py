import os
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr

import bigLSH
from bigLSH.dask import splitting, unique_ids
from bigLSH.errors import InvalidInput, NotFound, WrongType
from bigLSH.inputs import Reading


def own_ids(index, points):
    hits = index.search(points, 1)
    assert not hits.distances.any() and len(index) == len(points)
    return hits.ids[:, 0].tolist()


def save_csv(path, points, ids=None):
    head = ([] if ids is None else ["id"]) + [f"x{i}" for i in range(points.shape[1])]
    rows = points.tolist() if ids is None else [[i, *p] for i, p in zip(ids, points, strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [head, *rows]))
    return path


@pytest.fixture
def csvs(tmp_path, points):
    parts = zip((1, 2, 10), np.split(points, [7, 60]), strict=True)
    return [save_csv(tmp_path / f"{number}.csv", part) for number, part in parts]


@pytest.mark.parametrize("kind", ["zarr", "zarr in memory", "persisted", "unknown chunks"])
def test_arrays_get_global_row_numbers(client, name, folders, tmp_path, points, kind):
    source = da.from_array(points, chunks=(13, 3))
    if kind.startswith("zarr"):
        store = tmp_path / "points.zarr" if kind == "zarr" else {}
        source = zarr.create_array(store, name="inner", data=points, chunks=(13, 3))
    elif kind == "persisted":
        source = client.persist(source)
    else:
        source, points = source[source[:, 0] > 0], points[points[:, 0] > 0]
    index = bigLSH.dask.build(source, name, client=client, shards=4)
    assert own_ids(index, points) == list(range(len(points)))
    assert len(folders()) == 4 and len({folder.parent for folder in folders()}) == 2


@pytest.mark.parametrize("shards", [2, 7])
def test_files_of_unknown_length_get_global_row_numbers(client, name, csvs, points, shards):
    index = bigLSH.dask.build(csvs[0].with_name("*.csv"), name, client=client, shards=shards)
    assert own_ids(index, points) == list(range(90))
    assert index.info()["sources"] == ["1.csv", "2.csv", "10.csv"]


@pytest.mark.parametrize("rows", [0, 2])
def test_more_shards_than_rows(client, name, points, rows):
    index = bigLSH.dask.build(points[:rows], name, client=client, shards=3)
    assert index.search(points[0]).ids.tolist() == list(range(rows))
    assert index.search(points[:5]).ids.shape == (5, rows)
    assert index.within(points[0], 99).ids.tolist() == list(range(rows))


@pytest.mark.parametrize("kind", ["strings", "range", "file"])
def test_given_ids_follow_their_rows(client, name, csvs, points, tmp_path, kind):
    ids = [f"00{i}" for i in range(90)] if kind == "strings" else range(2**63 - 1, 2**63 - 91, -1)
    (tmp_path / "ids.txt").write_text("\n".join(map(str, ids)))
    given = tmp_path / "ids.txt" if kind == "file" else ids
    index = bigLSH.dask.build(csvs, name, client=client, ids=given)
    assert own_ids(index, points) == list(ids)
    assert index.search(points[0], only=[ids[0], ids[80]], exclude=ids[0]).ids.tolist() == [ids[80]]


def test_ids_in_files_are_integers_only_if_all_are(client, name, tmp_path, points):
    files = [save_csv(tmp_path / "a.csv", points[:2], [5, 6]), tmp_path / "b.csv"]
    save_csv(files[1], points[2:4], ["x", 6])
    with pytest.raises(InvalidInput, match="shard 1 repeats the id '6' of shard 0"):
        bigLSH.dask.build(files, name, client=client)
    save_csv(files[1], points[2:4])
    with pytest.raises(InvalidInput, match=r"only one of .*a\.csv.*b\.csv.* has ids"):
        bigLSH.dask.build(files, name, client=client)
    save_csv(files[1], points[2:4], ["x", 7])
    assert own_ids(bigLSH.dask.build(files, name, client=client), points[:4]) == list("56x7")


@pytest.mark.parametrize("repeated", [3, 11, 20])
def test_an_id_in_two_shards_is_refused(client, name, points, monkeypatch, repeated):
    monkeypatch.setattr(unique_ids, "IDS_AT_ONCE", 30)
    with pytest.raises(InvalidInput, match=f"shard 2 repeats the id {repeated} of shard 0"):
        bigLSH.dask.build(points, name, client=client, shards=3, ids=[*range(89), repeated])
    with pytest.raises(NotFound, match="has not finished"):
        bigLSH.dask.open(name, client=client)


@pytest.mark.parametrize("kind", ["array", "cut file", "whole files"])
def test_a_bad_row_is_named_or_skipped_without_moving_ids(client, name, tmp_path, points, kind):
    points[[40, 44], 1] = np.nan
    source, shards = points, 4
    if kind == "cut file":
        source = save_csv(tmp_path / "all.csv", points)
    elif kind == "whole files":
        source, shards = [save_csv(tmp_path / f"{i}.csv", points[i : i + 45]) for i in (0, 45)], 2
    with pytest.raises(InvalidInput, match=r"row 40\b"):
        bigLSH.dask.build(source, name, client=client, shards=shards)
    index = bigLSH.dask.build(source, name, client=client, shards=shards, skip_bad_rows=True)
    good = [row for row in range(90) if row not in (40, 44)]
    assert own_ids(index, points[good]) == good and index.info()["skipped_rows"] == 2


def test_unusable_sources_are_refused_before_any_is_loaded(client, name, folders, tmp_path, points):
    np.save(tmp_path / "1.npy", points)
    np.save(tmp_path / "2.npy", points[:, :3])
    for source, options, error, message in [
        (tmp_path, {}, InvalidInput, r"2\.npy has dimension 3"),
        (tmp_path / "3.npy", {}, NotFound, r"no worker finds points at .*3\.npy"),
        ("-", {}, InvalidInput, "standard input"),
        (iter([points]), {}, WrongType, "give a Dask array"),
        (points, {"ids": range(3)}, InvalidInput, "3 ids for 90 rows"),
        (points, {"shards": 0}, InvalidInput, "shards=0"),
        (points, {"metrik": "cosine"}, WrongType, "did you mean metric"),
        (da.zeros((10**10, 1), chunks=10**9), {}, InvalidInput, "more shards"),
    ]:
        with pytest.raises(error, match=message):
            bigLSH.dask.build(source, name, client=client, **options)
    assert not folders()


def test_a_zarr_array_may_have_more_rows_than_one_index(client, tmp_path):
    array = zarr.create_array(tmp_path / "big.zarr", shape=(10**10, 2), chunks=(10, 2), dtype="f4")
    array[75 * 10**8] = 1, 2
    last, *_ = splitting.split(client, array, None, None, Reading(), 4)[-1]
    (part,) = last.parts(Reading())
    assert part.rows == 25 * 10**8
    assert next(part.chunks(1000, 0)).values[:2].tolist() == [[1, 2], [0, 0]]


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="needs a path that varies")
def test_a_file_on_one_machine_is_read_there(client, name, folders, homes, tmp_path, points):
    # Through this link each worker sees its own working folder, as if on its own machine.
    before = client.run(os.getcwd)
    client.run(lambda: os.chdir(os.environ["BIGLSH_DATA"]))
    try:
        np.save(homes[1] / "local-0.npy", points[:30])
        np.save(homes[0] / "local-1.npy", points[30:])
        index = bigLSH.dask.build("/proc/self/cwd/local-*.npy", name, client=client)
        assert own_ids(index, points) == list(range(90))
        assert [folder.parent.parent for folder in folders()] == homes[::-1]
        with pytest.raises(InvalidInput, match="no one worker has all the files of shard 0"):
            bigLSH.dask.build("/proc/self/cwd/local-*", tmp_path, client=client, shards=1)
        np.save(homes[0] / "local-0.npy", points[30:60])
        with pytest.raises(InvalidInput, match=r"local-0\.npy is not the same file on"):
            bigLSH.dask.build("/proc/self/cwd/local-*", tmp_path, client=client)
    finally:
        client.run(os.chdir, before.popitem()[1])


def test_queries_are_matched_to_columns_by_name(client, name, points, tmp_path):
    frame = pd.DataFrame(points, columns=list("abcd"))
    frame.to_csv(tmp_path / "points.csv", index=False)
    index = bigLSH.dask.build([tmp_path / "points.csv"], name, client=client)
    assert index.search(frame[list("dcba")], 1).ids.ravel().tolist() == list(range(90))


@pytest.mark.parametrize("view", [np.s_[:], np.s_[70:9:-2, ::-1]], ids=["whole", "strided"])
@pytest.mark.parametrize("state", ["as saved", "changed in memory", "replaced", "removed"])
def test_a_memmap_gives_the_rows_that_the_client_sees(client, name, tmp_path, points, view, state):
    np.save(file := tmp_path / "points.npy", points)
    mapped = np.load(file, mmap_mode="c" if state == "changed in memory" else "r")
    if state == "changed in memory":
        mapped[20] += 100
    if state in ("replaced", "removed"):
        file.unlink()
    if state == "replaced":
        np.save(file, points + 100)
    index = bigLSH.dask.build(np.asarray(mapped)[view], name, client=client, shards=3)
    assert own_ids(index, np.array(mapped[view])) == list(range(len(mapped[view])))


def test_a_memmap_is_not_copied_into_the_client(client, name, tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "points.npy", "w+", np.float32, (1000, 8000))
    mapped[:, 0] = np.arange(1000)
    tracemalloc.start()
    try:
        index = bigLSH.dask.build(mapped, name, client=client)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < mapped.nbytes / 4
    assert own_ids(index, np.array(mapped)) == list(range(1000))
