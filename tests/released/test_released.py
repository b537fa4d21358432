"""Every index that a release has stored opens whole. tools/make_fixtures.py wrote these."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bigLSH
from bigLSH.families import FAMILIES
from bigLSH.store.manifest import FORMAT_VERSION

HERE = Path(__file__).parent
CONTENTS = sorted(HERE.glob("format-*/*.json"))


def test_the_current_format_has_an_index_of_each_family():
    assert {path.stem for path in HERE.glob(f"format-{FORMAT_VERSION}/*.json")} == set(FAMILIES)


@pytest.mark.parametrize("contents", CONTENTS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_index_opens_whole(contents, tmp_path):
    stored = json.loads(contents.read_text())
    ids, points = stored["ids"], stored["points"]
    index = bigLSH.open(shutil.copytree(contents.with_suffix(""), tmp_path / "index"), "r+")
    index.verify()
    assert (index.info()["family"], index.info()["segments"]) == (contents.stem, 2)
    assert np.concatenate([own for own, _ in index.items()]).tolist() == ids
    if contents.stem != "minhash":
        np.testing.assert_array_equal(index.get(ids), points)
    # Through the stored tables and hash functions: a scan would hide a change to either.
    found = index.within(points, 0)
    assert [result.ids.tolist() for result in found] == [[own] for own in ids]
    assert "exact" not in {result.promise for result in found}
    index.upsert(points[:1], ids[1:2], delete=ids[:1])
    index.compact()
    assert index.search(points[:1], 1).ids.tolist() == [ids[1:2]]


@pytest.mark.parametrize("path", sorted(HERE.glob("format-*/filter")))
def test_a_released_filter_knows_its_rows(path):
    points = np.array(json.loads(path.with_name("learned.json").read_text())["points"])
    loaded = bigLSH.NearFilter.load(path)
    assert loaded.maybe_near(points).all()
    assert not loaded.maybe_near(points + 1000).any()
