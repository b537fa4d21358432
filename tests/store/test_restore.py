"""A backup put in place of an index that is being read."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from store.specimens import contents, leftovers, released_copy

import bigLSH
from bigLSH.errors import AlreadyExists, Damaged, InvalidInput, Locked, NotFound
from bigLSH.store.lock import writer_lock

POINTS = np.random.default_rng(0).normal(size=(3000, 8)).astype(np.float32)


@pytest.fixture
def index(tmp_path):
    """Its backup has the first half, under file names that the index uses too."""
    bigLSH.build(POINTS[:1500], tmp_path / "index", fields={"n": range(1500)})
    index = bigLSH.open(tmp_path / "index", "r+")
    shutil.copytree(index.path, tmp_path / "backup")
    index.upsert(POINTS[1500:], range(1500), fields={"n": range(1500, 3000)})
    return index


def test_readers_see_one_index_or_the_other_throughout(index, tmp_path):
    index.backup(tmp_path / "later")
    stop, begun = Event(), index.items()

    def read():
        seen = set()
        while not stop.is_set():
            hits = index.search(POINTS[[7, 1507]], 1, fields="n")
            [place] = np.flatnonzero(hits.distances == 0)
            assert (hits.ids[place, 0], hits.fields["n"][place, 0]) == (7, 7 + 1500 * place)
            seen.add(place)
        return seen

    index.search(POINTS[:2], 1, fields="n")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for name, first in [("backup", 0), ("later", 1500), ("backup", 0)]:
                bigLSH.restore(tmp_path / name, index.path)
                assert index.read([7])["n"].to_pylist() == [first + 7]
        finally:
            stop.set()
        assert reading.result() == {0, 1}
    assert np.array_equal(np.vstack([points for _, points in begun]), POINTS[1500:])
    assert index.add(POINTS[:1]).tolist() == [1500] and index.verify()["rows"] == 1501
    assert not leftovers(index.path) and len(bigLSH.open(tmp_path / "backup")) == 1500


@pytest.mark.parametrize("lost", ["manifest.json", "points-*", "."])
def test_a_damaged_or_missing_index_is_replaced(index, tmp_path, lost):
    for path in [index.path] if lost == "." else index.path.glob(lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    bigLSH.restore(tmp_path / "backup", index.path)
    assert np.array_equal(index.get(range(1500)), POINTS[:1500]) and not leftovers(index.path)


def test_a_backup_of_format_1_comes_back_as_it_was(index, tmp_path):
    old = released_copy("format-1/e2lsh", tmp_path)
    bigLSH.restore(old, index.path)
    assert contents(index.path) == contents(old) and index.info()["format_version"] == 1


def test_a_refused_restore_changes_nothing(index, tmp_path):
    backup, before = tmp_path / "backup", contents(index.path)
    with pytest.raises(NotFound):
        bigLSH.restore(tmp_path / "absent", index.path)
    with pytest.raises(InvalidInput, match="given twice"):
        bigLSH.restore(index.path, index.path)
    with pytest.raises(AlreadyExists, match="not a bigLSH index"):
        bigLSH.restore(backup, tmp_path)
    with writer_lock(index.path, 0), pytest.raises(Locked):
        bigLSH.restore(backup, index.path, lock_timeout=0)
    chunk = next(backup.glob("points-*/c.0.0"))
    chunk.write_bytes(b"four" + chunk.read_bytes()[4:])
    with pytest.raises(Damaged, match=r"backup/points-.* fails its checksum"):
        bigLSH.restore(backup, index.path)
    assert contents(index.path) == before and not leftovers(index.path)
