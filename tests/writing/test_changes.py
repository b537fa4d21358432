"""Ids, types and sizes across add, upsert, delete and compact."""

from unittest.mock import patch

import numpy as np
import pytest
from store.faulty_disk import unsynced
from store.specimens import FAMILIES, contents, leftovers, manifest_of, names, parts_of, points_for

import bigLSH
from bigLSH.dataset import ids as id_lookup
from bigLSH.memory import Budget
from bigLSH.store import columns

POINTS = points_for("e2lsh", 500)


@pytest.fixture
def built(tmp_path):
    def build(points, **options):
        bigLSH.build(points, tmp_path / "index", **options)
        return bigLSH.open(tmp_path / "index", "r+")

    with unsynced():
        yield build


@pytest.mark.parametrize(
    "ids",
    [[0, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)], ["007", "NA", "7", " a\0", "😀" * 1000]],
)
def test_awkward_ids_come_back_exactly(built, ids):
    index = built(POINTS[:2], ids=ids[:2])
    assert index.add(POINTS[2:5], ids[2:]).tolist() == ids[2:]
    for _ in range(2):
        assert index.search(POINTS[:5], 1).ids.ravel().tolist() == ids
        assert np.array_equal(index.get(ids), POINTS[:5])
        index.compact()
    with pytest.raises(bigLSH.Error, match="give an id for each new row"):
        index.add(POINTS[5:6])


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("block_bytes", [640, 1 << 20])
def test_one_id_twice_is_refused_and_upsert_leaves_one_row(built, tmp_path, kind, block_bytes):
    twice = [kind(number) for number in [*range(100, 199), 103]]
    with patch.object(Budget, "block_bytes", block_bytes):
        with pytest.raises(bigLSH.Error, match=r"row 99.*103.*row 3"):
            built(POINTS[:100], ids=twice)
        assert not (tmp_path / "index").exists()
        index = built(POINTS[:10], ids=list(map(kind, range(10))))
        before = manifest_of(index.path)
        for write in (index.add, index.upsert):
            with pytest.raises(bigLSH.Error, match=r"row 99.*103.*row 3"):
                write(POINTS[:100], twice)
    with pytest.raises(bigLSH.Error, match=r"row 1 has the id '?4.*use upsert"):
        index.add(POINTS[:2], [kind(50), kind(4)])
    assert manifest_of(index.path) == before and not leftovers(index.path)
    index.upsert(POINTS[99:100], [kind(4)])
    assert len(contents(index.path)) == 10
    assert np.array_equal(index.get(kind(4)), POINTS[99])


def test_automatic_ids_never_repeat(built):
    index = built(POINTS[:0])
    assert index.add(POINTS[:100]).tolist() == list(range(100))
    assert index.delete(range(95, 100)) == 5
    assert index.add(POINTS[:5]).tolist() == list(range(100, 105))
    index.delete(range(105))
    index.compact()
    assert index.add(POINTS[:1]).tolist() == [105]


def test_ids_with_the_same_key_stay_apart(built):
    with patch.object(id_lookup, "KEY_BITS", 2):  # four keys for all the ids
        index = built(POINTS, ids=names(0, 500))
        assert index.delete(names(100, 110)) == 10
        assert np.array_equal(index.get(names(0, 100)), POINTS[:100])


def test_an_emptied_index_keeps_its_types(built):
    index = built(POINTS.astype(np.float16), ids=names(0, 500), **FAMILIES["e2lsh"])
    index.delete(names(0, 500))
    for _ in range(2):
        index.compact()
        assert [index.info()[key] for key in ("rows", "dtype", "ids")] == [0, "float16", "string"]
        assert index.verify()["rows"] == len(index.search(POINTS[0]).ids) == 0
    index.add(POINTS[:1].astype(np.float16), [7])
    assert index.search(POINTS[0]).ids.tolist() == ["7"]


@pytest.mark.parametrize("family", FAMILIES)
def test_an_empty_index_reopens_and_accepts_rows(built, family):
    points = points_for(family, 5)
    index = built(points[:0], **FAMILIES[family])
    index.compact()
    index.backup(index.path.with_name("copy"))
    copy = bigLSH.open(index.path.with_name("copy"), "r+")
    assert copy.add(points).tolist() == copy.search(points, 1).ids.ravel().tolist() == [*range(5)]
    assert len(index) == 0


def test_a_lossy_conversion_is_refused_unless_asked_for(built):
    index, fine = built(POINTS[:5]), POINTS[5:9].astype(np.float64)
    index.add(fine)
    with pytest.raises(bigLSH.Error, match="lossy"):
        index.add(fine + 1e-12)
    assert np.array_equal(index.get(index.add(fine + 1e-12, lossy=True)), POINTS[5:9])
    with pytest.raises(bigLSH.Error, match="3 dimensions, but the index has 16"):
        index.add(np.eye(3))


def test_compact_reclaims_space_when_info_advises_it(built):
    index = built(points_for("e2lsh", 8000), **FAMILIES["e2lsh"])
    assert index.info()["compact_advice"] is None
    index.delete(range(2400))
    before = index.info()
    assert "deleted" in before["compact_advice"]
    index.compact()
    assert index.info()["disk_bytes"] < 0.85 * before["disk_bytes"]
    assert index.info()["compact_advice"] is None and not leftovers(index.path)


def test_small_adds_leave_the_bulk_alone_and_few_segments(built):
    index = built(points_for("e2lsh", 20_000), **FAMILIES["e2lsh"])
    bulk, rewritten = parts_of(index.path)["tables 0"], 0
    for _ in range(32):
        index.add(POINTS[:150])
        tables = manifest_of(index.path)["tables"]
        assert tables[0] == bulk and len(tables) <= 6
        rewritten += tables[-1]["stop"] - tables[-1]["start"]
    assert rewritten <= 32 * 150 * 5


@pytest.mark.parametrize("chunk_rows", [None, 256])
@pytest.mark.parametrize("damaged", [False, True])
def test_a_column_that_outgrows_its_chunks_is_copied_to_larger_ones(built, chunk_rows, damaged):
    points = points_for("e2lsh", 20_000)
    with patch.multiple(columns, _USUAL_CHUNKS=1, _MOST_CHUNKS=8):
        index = built(points[:10], chunk_rows=chunk_rows, **FAMILIES["e2lsh"])
        index.search(points[0])
        old = parts_of(index.path)["points"]
        if damaged:
            with (index.path / old["name"] / "c.0.0").open("r+b") as file:
                file.write(b"abcd")
            with pytest.raises(bigLSH.Error, match=f"{old['name']} fails its checksum"):
                index.add(points[10:])
            return
        index.add(points[10:])
    assert parts_of(index.path)["points"]["chunk_rows"] >= 8 * old["chunk_rows"]
    assert np.array_equal(index.get(range(20_000)), points)
    assert index.verify()["rows"] == 20_000 and not leftovers(index.path)
