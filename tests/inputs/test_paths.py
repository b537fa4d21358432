from pathlib import Path

import numpy as np
import pytest

from bigLSH import Error
from bigLSH.inputs import Reading, open_source
from bigLSH.inputs.paths import expand


@pytest.fixture
def shards(tmp_path):
    np.save(tmp_path / "10.npy", np.full((2, 2), -10, np.int8))
    np.save(tmp_path / "2.npy", np.full((2, 2), 200, np.uint8))
    np.save(tmp_path / "3.npy", np.zeros((0, 7)))
    for name in ("README.txt", "_SUCCESS", "._2.npy", "config.json"):
        (tmp_path / name).write_text("not data")
    return tmp_path


@pytest.mark.parametrize("pattern", ["", "*.npy"])
def test_natural_order_and_a_type_that_holds_all(load, shards, pattern):
    got = load(shards / pattern)
    assert [Path(name).name for name in got.source.files] == ["2.npy", "3.npy", "10.npy"]
    assert got.rows == [[200, 200]] * 2 + [[-10, -10]] * 2
    assert (got.source.rows, got.source.dtype) == (4, np.float32)
    assert got.blocks[0].locate(3).endswith("10.npy, row 1")
    assert load(shards / pattern, start=3).positions == [3]


def test_listed_files_keep_their_order(load, shards):
    assert load([str(shards / "10.npy"), shards / "2.npy"]).rows[0] == [-10, -10]


def test_another_width_is_refused_before_loading(shards):
    np.save(shards / "11.npy", np.ones((1, 3)))
    with pytest.raises(Error, match=r"11\.npy has dimension 3, but .*2\.npy has 2"):
        open_source(shards, Reading())


def test_another_column_order_is_refused(load, write):
    paths = [write("1.csv", "x,y\n1,2\n"), write("2.csv", "y,x\n4,3\n")]
    with pytest.raises(Error, match="another order"):
        load(paths)
    assert load(paths, column="x,y").rows == [[1, 2], [3, 4]]


def test_mixed_formats_need_the_flag(load, shards):
    (shards / "a.csv").write_text("1,2\n")
    with pytest.raises(Error, match="--format"):
        load(shards)
    assert load(shards, format="csv").rows == [[1, 2]]


def test_an_ids_file_is_no_shard_and_is_fingerprinted(load, shards):
    ids = shards / "ids.txt"
    ids.write_text("1\n2\n3\n4\n")
    first = load(shards, ids)
    assert first.ids == [1, 2, 3, 4]
    assert load(shards, ids).source.fingerprint == first.source.fingerprint
    ids.write_text("1\n2\n3\n007\n")
    second = load(shards, ids, start=2)
    assert second.ids == ["3", "007"] and second.source.fingerprint != first.source.fingerprint
    assert load(shards / "*.npy", [1, 2, 3, 4]).source.fingerprint is None


@pytest.mark.parametrize("name", ["absent.npy", "*.npy", ""])
def test_nothing_there(load, tmp_path, name):
    with pytest.raises(FileNotFoundError) as caught:
        load(tmp_path / name)
    assert isinstance(caught.value, Error)


def folder_of(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def test_a_hugging_face_folder_is_read_by_its_manifest(load, tmp_path):
    state = '{"_data_files": [{"filename": "b.jsonl"}, {"filename": "a.jsonl"}]}'
    files = {"state.json": state, "a.jsonl": "[1]", "b.jsonl": "[2]", "old.jsonl": "[3]"}
    folder_of(tmp_path / "train", files)
    folder_of(tmp_path, {"dataset_dict.json": '{"splits": ["train"]}'})
    assert load(tmp_path).rows == load(tmp_path / "train").rows == [[2], [1]]
    (tmp_path / "train/a.jsonl").unlink()
    with pytest.raises(Error, match=r"a\.jsonl is listed in state\.json"):
        load(tmp_path)
    folder_of(tmp_path, {"dataset_dict.json": '{"splits": ["train", "test"]}'})
    with pytest.raises(Error, match="splits 'train', 'test'"):
        load(tmp_path)


@pytest.mark.parametrize("pattern", ["", "*.arrow"])
def test_what_map_leaves_beside_a_dataset_is_no_shard(tmp_path, pattern):
    folder_of(tmp_path, {"a-train.arrow": "", "cache-1f2e.arrow": ""})
    assert expand([tmp_path / pattern], None, None) == [tmp_path / "a-train.arrow"]


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta Lake"), ("metadata/1-a.metadata.json", "Iceberg")],
)
@pytest.mark.parametrize("part", ["", "data", "data/year=1", "**/*.csv"])
def test_a_table_that_keeps_deleted_rows_is_refused(load, tmp_path, marker, kind, part):
    folder_of(tmp_path, {marker: "{}", "data/year=1/a.csv": "1,2"})
    with pytest.raises(Error, match=kind):
        load(tmp_path / part)


@pytest.mark.parametrize("name", ["b.jsonl.lz4", "part-2", "b.orc", "more/deep/b.jsonl"])
def test_what_may_be_a_shard_is_not_left_out(load, tmp_path, name):
    folder_of(tmp_path, {"a.jsonl": "[1]", name: "[2]"})
    with pytest.raises(Error, match=name):
        load(tmp_path)
    assert load(tmp_path / "*.jsonl").rows == [[1]]


def test_shards_under_other_names_are_read_and_the_rest_named(load, tmp_path, caplog):
    files = {"a.jsonl": "[1]", "b.json": "[2]\n[3]", "license_plates.jsonl": "[4]"}
    others = {"config.json": "{}", "notes.xyz": "", "_old.jsonl": "[9]"}
    folder_of(tmp_path, files | others | {"README.md": "", "_SUCCESS": "", ".a.jsonl.crc": ""})
    assert load(tmp_path).rows == [[1], [2], [3], [4]]
    (record,) = caplog.records
    named = record.getMessage().split("passed over ")[1].split(", ")
    assert (record.levelname, {Path(name).name for name in named}) == ("WARNING", set(others))
