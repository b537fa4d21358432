import shutil

import dask.array as da
import numpy as np
import pytest

import bigLSH
from bigLSH.dask import Unreachable, building
from bigLSH.errors import AlreadyExists, Damaged, InvalidInput, NotFound


def written(folder):
    return (folder / "manifest.json").stat().st_mtime_ns


def test_an_absolute_path_is_one_folder_for_all_workers(client, tmp_path, points):
    bigLSH.dask.build(points, tmp_path / "shared", client=client, shards=4)
    shards = bigLSH.dask.open(tmp_path / "shared", client=client).info()["shards"]
    assert len({shard["worker"] for shard in shards}) == 2
    stored = [bigLSH.open(folder).points[:] for folder in sorted((tmp_path / "shared").iterdir())]
    np.testing.assert_array_equal(np.concatenate(stored), points)


def test_nothing_is_overwritten_unasked(client, name, tmp_path, points):
    with pytest.raises(NotFound, match="no worker holds"):
        bigLSH.dask.open(name, client=client)
    bigLSH.dask.build(points, name, client=client)
    with pytest.raises(AlreadyExists, match="overwrite=True"):
        bigLSH.dask.build(points, name, client=client)
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(AlreadyExists, match="not a sharded index"):
            bigLSH.dask.build(points, path, client=client, overwrite=True)


def test_a_rebuild_replaces_all_shards_or_none(client, name, folders, points):
    index = bigLSH.dask.build(points, name, client=client, shards=3)
    other = bigLSH.dask.open(name, client=client)
    broken = np.vstack([points[::-1], np.full((1, 4), np.nan)])
    with pytest.raises(InvalidInput, match="row 90"):
        bigLSH.dask.build(broken, name, client=client, shards=3, overwrite=True)
    for reader in (index, bigLSH.dask.open(name, client=client)):
        assert reader.search(points, 1).ids.ravel().tolist() == list(range(90))
    bigLSH.dask.build(points[::-1], name, client=client, shards=2, overwrite=True)
    assert index.search(points[0], 1).ids.tolist() == [89] and len(folders()) == 2
    bigLSH.dask.build(points[:1, :2], name, client=client, shards=2, overwrite=True)
    assert other.search([0, 0]).ids.tolist() == [0]


@pytest.mark.parametrize("kind", ["files", "array"])
def test_a_rerun_keeps_the_finished_shards_whose_input_is_unchanged(
    client, name, folders, tmp_path, points, monkeypatch, kind
):
    def interrupt(*_):
        raise KeyboardInterrupt

    files = [tmp_path / f"{i}.npy" for i in range(3)]
    for file, part in zip(files, np.split(points, 3), strict=True):
        np.save(file, part)
    # The graph of this array stays the same when its files change.
    lazy = da.map_blocks(
        lambda block_id: np.load(files[block_id[0]]), chunks=((30,) * 3, 4), meta=points[:0]
    )
    source = files if kind == "files" else lazy
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(building, "_commit", interrupt)
        bigLSH.dask.build(source, name, client=client, shards=3)
    with pytest.raises(NotFound, match="has not finished"):
        bigLSH.dask.open(name, client=client)
    before = list(map(written, folders()))
    np.save(files[1], points[30:60] + 100)
    index = bigLSH.dask.build(source, name, client=client)
    kept = [written(folder) == time for folder, time in zip(folders(), before, strict=True)]
    assert kept == [True, False, True]
    assert index.search(points[31] + 100, 1).ids.tolist() == [31]


def test_a_commit_that_reached_one_shard_stands(client, name, folders, points):
    bigLSH.dask.build(points, name, client=client)
    (folders()[0] / "build.json").unlink()
    assert len(bigLSH.dask.open(name, client=client)) == 90


def test_missing_stale_and_duplicate_shards_are_named(client, name, folders, tmp_path, points):
    bigLSH.dask.build(points, name, client=client)
    old = folders()[1]
    shutil.copytree(old, tmp_path / "old")
    index = bigLSH.dask.build(points[::-1], name, client=client, overwrite=True)
    index.search(points[0])
    first, second = folders()
    second.rename(tmp_path / "new")
    with pytest.raises(Unreachable, match="no worker holds shard 1 of the 2"):
        index.search(points[0])
    (tmp_path / "old").rename(old)
    with pytest.raises(Unreachable, match="has a stale shard 1"):
        bigLSH.dask.open(name, client=client)
    shutil.copytree(tmp_path / "new", first.parent / second.name)  # moved to the other worker
    assert index.search(points[0], 1).ids.tolist() == [89]
    (tmp_path / "new").rename(second)
    with pytest.raises(InvalidInput, match=r"shard 1 of .* is there twice"):
        bigLSH.dask.open(name, client=client)


def test_shards_of_separate_builds_do_not_mix(client, name, folders, tmp_path, points):
    bigLSH.dask.build(points, name, client=client)
    bigLSH.dask.build(points[::-1], tmp_path / "other", client=client)
    second = folders()[1]
    shutil.rmtree(second)
    max((tmp_path / "other").iterdir()).rename(second)
    with pytest.raises(InvalidInput, match="mixes shards of separate builds") as raised:
        bigLSH.dask.open(name, client=client)
    assert "shard 0 of" in str(raised.value) and "shard 1 of" in str(raised.value)
    assert len(bigLSH.dask.build(points, name, client=client, overwrite=True)) == 90
    assert len(folders()) == 2


def test_a_damaged_shard_is_an_error(client, name, folders, points):
    index = bigLSH.dask.build(points, name, client=client)
    next(folders()[0].glob("points-*/c.0.0")).unlink()
    with pytest.raises(Damaged, match=r"on worker .*shard-0000.* is missing"):
        index.search(points[0])


@pytest.mark.parametrize("has_state", [True, False], ids=["", "as first released"])
def test_a_shard_changed_on_its_own_is_an_error_until_accepted(
    client, name, folders, points, has_state
):
    index = bigLSH.dask.build(points, name, client=client, fields={"n": range(90)})
    shard = bigLSH.open(folders()[1], "r+")
    if not has_state:
        (shard.path / "state.json").unlink()
    shard.compact()  # which changes no row
    assert len(index) == 90
    changes = [lambda: shard.upsert(points[:1] + 9, [0]), shard.compact]
    for change in [*changes, lambda: shard.update([1], {"n": 7})]:
        change()
        for call in (lambda: index.search(points[0]), lambda: index.delete(3)):
            with pytest.raises(Damaged, match=r"shard 1 .* was changed on its own"):
                call()
        bigLSH.dask.accept(name, client=client)
        assert index.search(points[0] + 9, 1).ids.tolist() == [45] and len(index) == 90
    shard.add(points[:1], [-1])  # the whole index calls it 44
    with pytest.raises(InvalidInput, match="shard 1 repeats the id 44 of shard 0"):
        bigLSH.dask.accept(name, client=client)
