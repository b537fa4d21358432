"""Format 1 stays as it is through small changes, and is upgraded by those that plan afresh."""

import json

import numpy as np
import pytest
from store.faulty_disk import unsynced
from store.specimens import (
    FAMILIES,
    RELEASED,
    contents,
    files_of,
    flip,
    leftovers,
    manifest_of,
    parts_of,
    released_copy,
)

import bigLSH
from bigLSH.errors import Damaged


@pytest.fixture
def index(request, tmp_path):
    with unsynced():
        yield bigLSH.open(released_copy(f"format-1/{request.param}", tmp_path), "r+")


def rows_of(index):
    """Stored shingles are no input, so those are the texts that were released."""
    ((ids, points),) = index.items()
    if "shingle" not in index.info():
        return ids, points
    stored = json.loads((RELEASED / "format-1" / "minhash.json").read_text())
    return stored["ids"], stored["points"]


def add_copies(index, count):
    points = rows_of(index)[1]
    index.add([points[i % len(points)] for i in range(count)], len(index) * 1000 + np.arange(count))


def fields_of(folder):
    """All the names in the manifest, and the version on its envelope."""
    parts = {name for part in parts_of(folder).values() for name in part}
    found, envelope = manifest_of(folder), json.loads((folder / "manifest.json").read_bytes())
    return envelope["format_version"], {*found}, {*found["plan"]}, {*found["model"]}, parts


def assert_whole(index, version):
    assert index.info()["format_version"] == version
    assert ("compact upgrades it" in (index.info()["compact_advice"] or "")) == (version == 1)
    assert any(index.path.glob("*/sums")) == (version == 2) and not leftovers(index.path)
    assert index.verify()["rows"] == len(index)
    ids, points = rows_of(index)
    found = index.within(points[-300:], 0)
    assert all(own in result.ids for own, result in zip(ids[-300:], found, strict=True))
    assert any(result.promise != "exact" for result in found)


@pytest.mark.parametrize(
    "index", [own.replace("learned", "learned-cosine") for own in FAMILIES], indirect=True
)
def test_small_changes_write_nothing_that_format_1_lacks(index):
    before, tables = fields_of(index.path), manifest_of(index.path)["tables"]
    add_copies(index, 140)
    assert index.delete(next(index.items())[0][:5]) == 5
    assert manifest_of(index.path)["tables"] != tables
    assert fields_of(index.path) == before
    assert_whole(index, 1)
    index.backup(copy := index.path.with_name("copy"))
    assert_whole(bigLSH.open(copy), 1)


@pytest.mark.parametrize("index", FAMILIES, indirect=True)
@pytest.mark.parametrize("write", ["compact", "growth"])
def test_a_new_plan_upgrades_the_index_under_its_readers(index, write):
    reader, held = bigLSH.open(index.path), contents(index.path)
    assert_whole(reader, 1)
    index.compact() if write == "compact" else add_copies(index, len(index))
    assert_whole(reader, 2)
    assert contents(index.path).items() >= held.items()
    assert len(reader) == len(held) * (1 if write == "compact" else 2)
    for _, path, _ in files_of(index.path):
        assert not path.name.startswith("c.") or path.stat().st_size % 65536 == 0


@pytest.mark.parametrize("index", ["learned"], indirect=True)
def test_a_learned_index_is_upgraded_when_it_is_due_for_calibration(index):
    with pytest.raises(bigLSH.Error, match="compact it first"):
        index.calibrate(index.get(range(100, 200)))
    assert index.delete(range(100, 120)) == 20
    assert_whole(index, 1)
    assert index.delete(range(120, 180)) == 60
    assert_whole(index, 2)


@pytest.mark.parametrize("index", ["e2lsh"], indirect=True)
@pytest.mark.parametrize("role", ["points", "ids", "id_offsets", "deleted", "id_tables 0"])
def test_an_upgrade_does_not_give_damage_new_checksums(index, role, monkeypatch):
    ((_, points),) = index.items()
    monkeypatch.setattr("bigLSH.store.sums._LARGEST_CHECKED_WHOLE", 0)  # as if it were large
    flip(next(path for own, path, _ in files_of(index.path) if own == role), 9, 1)
    with pytest.raises(Damaged, match=parts_of(index.path)[role]["name"]):
        index.add(points, np.arange(len(points)))
    assert index.info()["format_version"] == 1 and not leftovers(index.path)
