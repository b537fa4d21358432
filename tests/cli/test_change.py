import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import bigLSH


@pytest.fixture
def index(small):
    return shutil.copytree(small.index, "i")


def test_add_reports_the_new_ids(biglsh, small, index):
    outcome = biglsh("add", index, small.queries_file, "-o", "new.csv")
    assert outcome.records == [{"added": 40, "skipped": 0, "rows": 340}]
    assert Path("new.csv").read_text().split() == ["id", *map(str, range(300, 340))]
    assert biglsh("get", index, 301).records == [{"id": 301, "point": small.queries[1].tolist()}]


def test_a_bad_output_name_stops_the_change(refusal, small, index):
    refusal("add", index, small.queries_file, "-o", "missing/new.csv")
    assert len(bigLSH.open(index)) == 300


def test_rounding_must_be_asked_for(biglsh, refusal, index):
    np.save("fine.npy", np.full((1, 16), 0.1))
    assert "--lossy" in refusal("add", index, "fine.npy")
    assert biglsh("add", index, "fine.npy", "--lossy").records[0]["rows"] == 301


def test_upsert_replaces_and_deletes(biglsh, refusal, small, index):
    np.save("two.npy", small.queries[:2])
    Path("ids.txt").write_text("5\n1000\n")
    Path("gone.txt").write_text("6\n7\n")
    outcome = biglsh("upsert", index, "two.npy", "--ids", "ids.txt", "--delete", "gone.txt")
    assert outcome.records == [{"upserted": 2, "skipped": 0, "rows": 299}]
    assert np.array_equal(bigLSH.open(index).get([5, 1000]), small.queries[:2])
    assert "id 6" in refusal("get", index, 6)


def test_delete_then_compact(biglsh, refusal, index):
    np.save("ids.npy", np.arange(200))
    outcome = biglsh("delete", index, 250, 9999, "--ids", "ids.npy")
    assert outcome.records == [{"deleted": 201, "rows": 99}]
    assert "--ids" in refusal("delete", index, "ids.npy")
    assert "compacting would pay" in biglsh("info", index).out
    [sizes] = biglsh("compact", index).records
    info = bigLSH.open(index).info()
    assert (info["deleted_rows"], info["disk_bytes"]) == (0, sizes["disk_bytes"])


def test_string_ids_that_look_like_numbers(biglsh):
    Path("rows.csv").write_text("id,x,y\n007,1,2\n7,3,4\nNA,5,6\n")
    Path("ids.txt").write_text("7\n")
    biglsh("build", "rows.csv", "i")
    records = biglsh("get", "i", "007", "--ids", "ids.txt").records
    assert records == [{"id": "007", "point": [1, 2]}, {"id": "7", "point": [3, 4]}]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "npz", "parquet"])
def test_what_get_writes_can_be_built_from(biglsh, small, suffix):
    biglsh("get", small.index, 9, 4, "-o", f"points.{suffix}")
    biglsh("build", f"points.{suffix}", "i")
    assert np.array_equal(bigLSH.open("i").get([9, 4]), small.points[[9, 4]])


def test_get_sets(biglsh):
    Path("sets.jsonl").write_text("[3, 1]\n[]\n[2]\n")
    biglsh("build", "sets.jsonl", "i", "--metric", "jaccard")
    assert [r["point"] for r in biglsh("get", "i", 0, 1, 2).records] == [[1, 3], [], [2]]
    biglsh("get", "i", 0, "-o", "out.csv")
    assert Path("out.csv").read_text() == 'id,point\n0,"[1, 3]"\n'


def test_backup_verify_and_restore(biglsh, refusal, index):
    biglsh("backup", index, "copy")
    chunk = max(Path(index).glob("points-*/**/*"), key=lambda path: path.stat().st_size)
    chunk.write_bytes(b"x" + chunk.read_bytes()[1:])
    assert "checksum" in refusal("verify", index)
    assert json.loads(biglsh("verify", "copy").out).items() >= {"intact": True, "rows": 300}.items()
    assert "checksum" in refusal("restore", index, "copy")  # the wrong way round
    biglsh("restore", "copy", index)
    assert json.loads(biglsh("verify", index).out)["rows"] == 300


def test_add_takes_the_new_ids_in_blocks(biglsh, monkeypatch):
    monkeypatch.delattr("bigLSH.writing.id_tables.ids_from")  # which gathers them all
    monkeypatch.setattr("bigLSH.writing.id_tables._ID_BLOCK_BYTES", 1000)
    np.save("many.npy", np.random.default_rng(0).random((50, 4)))
    biglsh("build", "many.npy", "many.lsh")
    written = biglsh("add", "many.lsh", "many.npy", "-o", "-").records
    assert written == [{"id": row} for row in range(50, 100)]
    assert biglsh("add", "many.lsh", "many.npy").records[0]["added"] == 50
