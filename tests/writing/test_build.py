"""Refusals, overwriting, what other programs can read, and one index for one seed."""

import shutil
import struct
import zlib
from hashlib import blake2b
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import google_crc32c
import lmdb
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from store.faulty_disk import runs_of, unsynced, watched
from store.specimens import (
    FAMILIES,
    contents,
    leftovers,
    manifest_of,
    names,
    parts_of,
    points_for,
    stored_bytes,
)

import bigLSH
from bigLSH.errors import AlreadyExists, Damaged, NotEnoughMemory, NotFound, StorageError
from bigLSH.families.base import Hashed
from bigLSH.writing import tables
from bigLSH.writing.sorting import Run, merge

POINTS = points_for("e2lsh", 3000)
PROVED = FAMILIES["e2lsh"]


@pytest.fixture
def folder(tmp_path):
    with unsynced():
        yield tmp_path / "index"


def free_space(size):
    return patch.object(shutil, "disk_usage", lambda path: SimpleNamespace(free=size))


def test_too_little_disk_is_refused_before_copying_with_scratch_counted(folder):
    points, options = points_for("e2lsh", 40_000), PROVED | {"n_tables": 40, "memory": "48MB"}
    planned, written = bigLSH.plan(points, **options), []
    assert planned["scratch_bytes"] == 40 * 8 * len(points)
    with (
        free_space(planned["disk_bytes"] + planned["scratch_bytes"] // 2),
        watched(lambda step, arguments: written.append(arguments[0].name)),
    ):
        with pytest.raises(StorageError, match=r"needs .* free; free some, put scratch"):
            bigLSH.build(points, folder, **options)
        assert not folder.exists()
        assert "biglsh.marker" in written and not any(name.startswith("c.") for name in written)
    with free_space(planned["disk_bytes"] + planned["scratch_bytes"] // 2):
        assert len(bigLSH.build(points, folder, **options | {"memory": "1GB"})) == len(points)


def test_a_source_of_unknown_size_is_refused_before_its_tables(folder):
    with free_space(1000), pytest.raises(StorageError, match="free some"):
        bigLSH.build(iter([POINTS]), folder, **PROVED)
    assert not folder.exists()


def test_too_little_memory_is_refused_with_an_amount_that_works(folder):
    with pytest.raises(NotEnoughMemory, match="raise memory"):
        bigLSH.build(POINTS, folder, memory="1MB")
    wide = np.random.default_rng(0).standard_normal((20, 2048), np.float32)
    options = {"radius": 1, "n_tables": 32, "hashes_per_table": 16}
    with pytest.raises(NotEnoughMemory, match="this plan needs memory=") as refusal:
        bigLSH.build(wide, folder, memory="48MB", **options)
    assert not folder.exists()
    enough = str(refusal.value).split("memory=")[1].split()[0]
    assert len(bigLSH.build(wide, folder, memory=enough, **options)) == 20


def test_compact_states_its_need_and_refuses_without_it(folder, capsys):
    bigLSH.build(POINTS, folder, **PROVED)
    index, before = bigLSH.open(folder, "r+"), manifest_of(folder)
    with free_space(POINTS.nbytes), pytest.raises(StorageError, match="free some"):
        index.compact(progress=True)
    assert "compacting needs about" in capsys.readouterr().err
    assert manifest_of(folder) == before


def test_the_plan_is_shown_before_tables_are_written(folder, capsys):
    bigLSH.build(POINTS, folder, progress=True, **PROVED)
    shown = capsys.readouterr().err
    stages = ["loading", "plan: e2lsh, 3 tables", "beside the points", "hashing", "writing tables"]
    assert sorted(stages, key=shown.index) == stages


def test_an_unfinished_build_is_no_index_and_a_failed_rebuild_leaves_the_old(folder):
    def failing(check):
        yield POINTS[:100]
        check()
        raise KeyboardInterrupt

    def is_no_index():
        with pytest.raises(NotFound, match="has not finished"):
            bigLSH.open(folder)

    with pytest.raises(KeyboardInterrupt):
        bigLSH.build(failing(is_no_index), folder)
    assert not folder.exists()
    old = bigLSH.build(POINTS[:7], folder)
    with pytest.raises(KeyboardInterrupt):
        bigLSH.build(failing(old.verify), folder, overwrite=True)
    assert len(contents(folder)) == 7
    assert not leftovers(folder)


@pytest.mark.parametrize("name", ["", "notes.txt", "manifest.json", "points-000001.zarr"])
def test_what_is_not_an_index_is_never_overwritten(folder, name):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("{}")
    with pytest.raises(AlreadyExists, match="not a bigLSH index"):
        bigLSH.build(POINTS[:5], folder, overwrite=True)
    with pytest.raises(bigLSH.Error):
        bigLSH.open(folder, "r+").compact()
    assert [path.read_text() for path in folder.parent.rglob("*") if path.is_file()] == ["{}"]


@pytest.mark.parametrize(
    "harm", [lambda path: None, lambda p: p.unlink(), lambda p: p.write_text("")]
)
def test_an_index_is_overwritten_only_when_asked_even_without_its_manifest(folder, harm):
    folder.mkdir()
    index = bigLSH.build(POINTS[:5], folder)
    with pytest.raises(AlreadyExists, match="back up to a new path"):
        index.backup(folder)
    (folder / "embeddings-202401.zarr").mkdir()
    harm(folder / "manifest.json")
    before = sorted(folder.rglob("*"))
    with pytest.raises(AlreadyExists, match="overwrite=True"):
        bigLSH.build(POINTS[:9], folder)
    with pytest.raises(bigLSH.Error, match="row 0"):
        bigLSH.build(POINTS[:9] * np.nan, folder, overwrite=True)
    assert sorted(folder.rglob("*")) == before
    bigLSH.build(POINTS[:9], folder, overwrite=True)
    assert len(index) == 9
    assert leftovers(folder) == {"embeddings-202401.zarr"}


def test_a_lost_manifest_is_reported_as_damage(folder):
    bigLSH.build(POINTS[:5], folder)
    (folder / "manifest.json").unlink()
    with pytest.raises(Damaged, match=r"manifest\.json is missing"):
        bigLSH.open(folder)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8"])
def test_stock_zarr_reads_the_points_after_each_commit(folder, dtype):
    points = np.random.default_rng(0).uniform(0, 100, (900, 256)).astype(dtype)
    bigLSH.build(points[:500], folder, chunk_rows=256)
    bigLSH.open(folder, "r+").add(points[500:])
    stored = zarr.open_array(folder / parts_of(folder)["points"]["name"], mode="r")
    assert stored.dtype == dtype
    assert np.array_equal(stored[:], points)
    assert np.array_equal(bigLSH.open(folder).points[:], points)


@pytest.mark.parametrize("chunk_rows", [None, 1, 1000])
@pytest.mark.parametrize("family", ["e2lsh", "bitsampling", "minhash"])
def test_chunks_fill_whole_pages_of_64_kib(folder, family, chunk_rows):
    points = points_for(family, 3000)
    points = points if family == "minhash" else points[:, :-3]
    bigLSH.build(points, folder, ids=names(0, 3000), chunk_rows=chunk_rows, **FAMILIES[family])
    bigLSH.open(folder, "r+").delete(names(0, 1))
    sizes = [chunk.stat().st_size for chunk in folder.glob("*.zarr/c.*")]
    assert len(sizes) >= 4 and all(size and size % 65536 == 0 for size in sizes)


def test_outgrown_chunks_are_gone_before_the_tables_need_the_disk(folder, monkeypatch):
    seen, update = [], tables.update

    def watched(draft, job):
        seen.extend(own.name for own in folder.glob("points-*"))
        update(draft, job)

    monkeypatch.setattr(tables, "update", watched)
    blocks = (np.full((2**power, 64), power, np.float32) for power in range(14))
    bigLSH.build(blocks, folder, radius=1, memory="48MB")
    assert len(seen) == 1 and seen != ["points-000001.zarr"]


def records(folder, segment, table):
    path = str(folder / segment["name"])
    with lmdb.open(path, readonly=True, lock=False, max_dbs=1) as environment:
        database = environment.open_db(b"table-%d" % table, create=False)
        with environment.begin(database) as transaction:
            return [(int.from_bytes(key, "big"), value) for key, value in transaction.cursor()]


def postings(folder, segment, table):
    """Decoded as docs/format.md says."""
    for filed_under, record in records(folder, segment, table):
        first_key, first_row, count, width, row_bits = struct.unpack_from("<IIHBB", record)
        bits = int.from_bytes(record[12:], "little")
        for place in range(count):
            key, row = divmod(bits >> place * width & (1 << width) - 1, 1 << row_bits)
            yield first_key + key, first_row + row
        assert filed_under == first_key + key << 32 | first_row + row


def test_stock_lmdb_reads_the_tables_as_documented(folder):
    bits, ids = points_for("bitsampling", 3000), names(0, 3000)
    bigLSH.build(bits, folder, ids=ids, **FAMILIES["bitsampling"])
    parts = parts_of(folder)
    positions, words = (
        np.load(folder / parts[f"model {r}"]["name"]) for r in ("positions", "words")
    )
    for table in range(3):
        keys = np.bitwise_xor.reduce(bits[:, positions[table]] * words[table], axis=1) >> 33
        expected = sorted(zip(keys.tolist(), range(3000), strict=True))
        assert list(postings(folder, parts["tables 0"], table)) == expected
    assert bigLSH.open(folder).info()["postings"] == 3 * 3000
    found = list(postings(folder, parts["id_tables 0"], 0))
    assert len(found) == 3000
    for key, row in found:
        word = int.from_bytes(blake2b(ids[row].encode(), digest_size=8).digest(), "little")
        word = word * 0x9E3779B97F4A7C15 % 2**64
        assert key == (word ^ word >> 32) * 0xD6E8FEB86659FD93 % 2**64 >> 33
    stored = stored_bytes(folder)
    for role, part in parts.items():
        assert zlib.crc32(stored[role]) == part["checksum"]
        if "model" not in role:
            starts = range(0, len(stored[role]) + 1, 4096)
            *whole, tail = (google_crc32c.value(stored[role][at : at + 4096]) for at in starts)
            assert np.frombuffer(stored[f"{role} sums"], "<u4").tolist() == whole
            assert part.get("tail_sum", 0) == tail


def test_the_example_in_the_format_document_runs(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    bigLSH.build(POINTS, "my.lsh", **PROVED)
    document, made = Path(__file__).parents[2] / "docs" / "format.md", {}
    exec(document.read_text("utf-8").split("```python")[1].split("```")[0], made)
    made["segment"].close()
    assert np.array_equal(made["points"][:], POINTS)
    assert (len(made["key"]), len(made["record"]) > 12) == (8, True)


def test_learned_buckets_hold_each_row_once_at_home_and_at_most_once_more_as_documented(folder):
    bigLSH.build(POINTS, folder)
    dim, homes, seconds = 64, [], []
    for filed_under, record in records(folder, parts_of(folder)["tables 0"], 0):
        count, at_home = struct.unpack_from("<II", record)
        first = 48 + -(-at_home // 64) * 64 + -(-count // 16) * (64 + 2 * dim)
        entries = np.frombuffer(record, "<u4", count * (3 + 3 * dim // 32), first)
        rows = entries.reshape(count, -1)[:, 0].tolist()
        assert filed_under & 0xFFFFFFFF == 0xFFFFFFFF and len(set(rows)) == count
        homes += rows[:at_home]
        seconds += rows[at_home:]
    assert sorted(homes) == list(range(len(POINTS)))
    assert seconds and len(set(seconds) & set(homes)) == len(seconds)


@pytest.mark.parametrize("family", FAMILIES)
def test_one_seed_gives_the_same_bytes_whatever_the_threads_and_memory(folder, family):
    points, spills = points_for(family, 3000), set()
    options = FAMILIES[family] | {"ids": names(0, 3000)}
    bigLSH.build(points, folder, threads=3, **options)
    in_memory = stored_bytes(folder)
    scratch = folder.parent / "scratch"
    options |= {"overwrite": True, "threads": 1, "memory": "48MB", "scratch": scratch}
    blocks = (points[start : start + 70] for start in range(0, 3000, 70))
    with runs_of(97), watched(lambda step, arguments: spills.add(str(arguments[0]))):
        bigLSH.build(blocks, folder, **options)
    assert sum(".runs/" in path for path in spills) == 31
    assert not any(scratch.iterdir())
    assert stored_bytes(folder) == in_memory
    bigLSH.build(points, folder, seed=1, **options)
    assert stored_bytes(folder)["tables 0"] != in_memory["tables 0"]


@pytest.mark.parametrize("copies", [1, 2])
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 200), min_size=1, max_size=9), st.sampled_from([1, 5, 2**31]))
def test_merged_runs_are_in_order_with_their_payloads(tmp_path_factory, copies, sizes, distinct):
    keys = np.random.default_rng(0).integers(distinct, size=(copies, sum(sizes)))
    keys[1:][keys[1:] == keys[0]] = -1  # a copy that is not made
    keys[1:, ::3] = -1
    payloads = np.arange(keys.size).reshape(keys.shape)
    scratch, runs, start = tmp_path_factory.mktemp("runs"), [], 0
    for size in sizes:
        rows = range(start, start := start + size)
        run = Run(rows, 1, copies, 1)
        run.fill(rows, Hashed(keys[:, rows], payloads[:, rows, None]))
        run.sort(1)
        runs.append(run.spill(scratch / str(start))[0])
    merged, found = map(np.concatenate, zip(*merge(runs, 0, budget=1), strict=True))
    postings = (keys << 32 | np.arange(sum(sizes)))[keys >= 0]
    assert np.array_equal(merged, np.sort(postings))
    assert np.array_equal(found[:, 0], payloads[keys >= 0][np.argsort(postings)])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("with_ids", [False, True])
def test_the_planned_disk_is_within_a_quarter(folder, family, with_ids):
    points = points_for(family, 20_000)
    options = FAMILIES[family] | {"ids": names(0, 20_000) if with_ids else None}
    if family != "learned" and with_ids:
        del options["n_tables"]
    planned = bigLSH.plan(points, **options)["disk_bytes"]
    assert not folder.exists()
    bigLSH.build(points, folder, **options)
    real = sum(len(data) for data in stored_bytes(folder).values() if isinstance(data, bytes))
    assert planned == pytest.approx(real, rel=0.25)
