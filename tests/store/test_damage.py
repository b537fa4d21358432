"""Missing, short and changed files. Sweeps run in a child, so that a signal fails one test."""

import json
import shutil
import zlib
from contextlib import suppress

import numpy as np
import pytest
from store.faulty_disk import unsynced
from store.specimens import (
    FAMILIES,
    contents,
    exit_code,
    files_of,
    flip,
    flipped,
    manifest_of,
    names,
    parts_of,
    points_for,
    released_copy,
    start_child,
)

import bigLSH
from bigLSH.errors import Damaged
from bigLSH.store import sums

ROWS = 20_000
SOURCES = ("points", "offsets", "ids", "id_offsets", "deleted")


@pytest.fixture(scope="module", autouse=True)
def _without_syncs():
    with unsynced():
        yield


def make(folder, family, rows):
    points = points_for(family, rows + 200)
    bigLSH.build(points[:rows], folder, ids=names(0, rows), chunk_rows=8192, **FAMILIES[family])
    index = bigLSH.open(folder, "r+")
    index.add(points[rows:], names(rows, rows + 200))
    index.delete(names(1, 4))
    return points


@pytest.fixture(scope="module", params=["learned", "e2lsh", "bitsampling", "minhash"])
def large(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param) / "index"
    queries = make(folder, request.param, ROWS)[100:ROWS:500]
    assert set(bigLSH.open(folder).search(queries, 1).promise) != {"exact"}
    ask(folder, queries)  # compiled once, before any fork
    return folder, queries


def ask(folder, queries):
    index = bigLSH.open(folder, threads=1)
    found = index.search(queries, 1), index.search(queries[:2], 3, recall=1)
    index.near(queries, 0.01)
    index.within(queries[:4], 0.01)
    return [hits.ids.tolist() for hits in found], [*map(list, index.get(names(4, 100)))]


def first_file(folder, role):
    return next(path for own, path, _ in files_of(folder) if own == role)


def test_a_missing_empty_or_short_file_is_an_error_that_names_it(large):
    folder, queries = large

    def sweep():
        for _, path, _ in list(files_of(folder)):
            intact = path.read_bytes()
            for left in (None, b"", intact[: len(intact) // 2], intact[:-3]):
                path.unlink() if left is None else path.write_bytes(left)
                named = path.relative_to(folder).parts[0]
                with pytest.raises(Damaged, match=named):
                    bigLSH.open(folder).verify()
                with pytest.raises(Damaged, match=named):
                    ask(folder, queries)
            path.write_bytes(intact)

    assert exit_code(start_child(sweep)) == 0


def test_verify_finds_any_changed_byte_and_no_query_crashes(large):
    folder, queries = large
    rng = np.random.default_rng(0)

    def sweep():
        for role, path, used in list(files_of(folder)):
            places = [0, used - 1, *rng.integers(used, size=0 if "model" in role else 2)]
            for place in places:
                with flipped(path, place, 1 << rng.integers(8)):
                    with pytest.raises(bigLSH.Error):
                        bigLSH.open(folder).verify()
                    with suppress(bigLSH.Error):
                        ask(folder, queries)

    assert exit_code(start_child(sweep)) == 0


@pytest.fixture
def unchecked(monkeypatch):
    """As a large index of format 1 is read: without checksums to keep damage from the kernels."""
    at_once = sums.Guarded.at_once
    monkeypatch.setattr(sums.Guarded, "by_blocks", lambda path, data, *_: at_once(path, data, None))


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("role", ["tables 0", "id_tables 0"])
def test_broken_pages_never_crash_a_query(large, role, tmp_path):
    folder = shutil.copytree(large[0], tmp_path / "copy")
    path, rng = first_file(folder, role), np.random.default_rng(1)
    page = parts_of(folder)[role]["page_size"]

    def sweep():
        pages, refused = np.fromfile(path, np.uint8).reshape(-1, page), 0
        # The same byte of every page: its header, its first record's header, or its last nodes.
        for place in [*range(8, 32), *range(page - 26, page)]:
            changed = pages.copy()
            changed[:, place] ^= rng.integers(1, 256, len(pages), np.uint8)
            changed.tofile(path)
            try:
                ask(folder, large[1])
            except bigLSH.Error:
                refused += 1
        assert refused

    assert exit_code(start_child(sweep)) == 0


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("role", ["offsets", "id_offsets"])
def test_changed_offsets_never_crash_a_query(tmp_path, role):
    folder = tmp_path / "index"
    queries = make(folder, "minhash", 500)[:20]
    ask(folder, queries)

    def sweep():
        for place in range(8 * 10, 8 * 11):
            with flipped(first_file(folder, role), place, 0x80):
                index = bigLSH.open(folder, "r+")
                for call in (index.verify, index.compact):
                    with pytest.raises(Damaged, match=role):
                        call()
                for call in (lambda: ask(folder, queries), lambda: contents(folder)):
                    with suppress(bigLSH.Error, AssertionError):
                        call()

    assert exit_code(start_child(sweep)) == 0


def test_points_with_a_missing_chunk_are_never_zeros(tmp_path):
    make(tmp_path / "index", "e2lsh", 500)
    first_file(tmp_path / "index", "points").unlink()
    with pytest.raises(Damaged, match="is missing"):
        _ = bigLSH.open(tmp_path / "index").points


@pytest.mark.parametrize("harm", [lambda path: flip(path, 3), lambda path: path.unlink()])
def test_compact_mends_what_is_derived_and_nothing_launders_the_rest(tmp_path, harm):
    points = make(tmp_path / "intact", "e2lsh", 500)
    held = contents(tmp_path / "intact")
    for role in parts_of(tmp_path / "intact"):
        folder = shutil.copytree(tmp_path / "intact", tmp_path / role)
        harm(first_file(folder, role))
        index = bigLSH.open(folder, "r+")
        advice = "from a backup" if role in SOURCES else "biglsh compact"
        with pytest.raises(Damaged, match=advice):
            index.backup(tmp_path / "backup")
        assert not (tmp_path / "backup").exists()
        with suppress(Damaged):  # enough rows to merge every segment, and too few for a new plan
            index.add(points[:290], names(1000, 1290))
            index.delete(names(1000, 1290))
        with pytest.raises(Damaged, match=advice):
            index.verify()
        if role in SOURCES:
            for call in (index.compact, index.verify):
                with pytest.raises(Damaged, match=advice):
                    call()
        else:
            index.compact()
            index.verify()
            assert contents(folder) == held


def test_a_new_plan_is_not_made_from_damaged_points(tmp_path):
    points = make(tmp_path / "index", "e2lsh", 500)
    flip(first_file(tmp_path / "index", "points"), 3)
    with pytest.raises(Damaged, match="points-"):
        bigLSH.open(tmp_path / "index", "r+").add(points, names(1000, 1700))


@pytest.mark.parametrize("harm", [lambda path: flip(path, 3), lambda path: path.unlink()])
def test_compact_mends_damaged_sums(tmp_path, harm):
    make(tmp_path / "intact", "e2lsh", 2000)
    held = contents(tmp_path / "intact")
    roles = [role for role, _, _ in files_of(tmp_path / "intact") if role.endswith("sums")]
    assert {"points sums", "ids sums", "codes sums", "tables 0 sums"} < set(roles)
    for role in roles:
        folder = shutil.copytree(tmp_path / "intact", tmp_path / role)
        harm(first_file(folder, role))
        index = bigLSH.open(folder, "r+")
        with pytest.raises(Damaged, match=r"/sums is (changed|missing); `biglsh compact`"):
            index.verify()
        index.compact()
        index.verify()
        assert contents(folder) == held


def test_compact_leaves_one_row_where_an_upsert_missed_its_id(tmp_path, monkeypatch):
    """Only in a large index of format 1, which cannot check what it reads."""
    monkeypatch.setattr(sums, "_LARGEST_CHECKED_WHOLE", 0)
    folder = released_copy("format-1/e2lsh", tmp_path)
    index, path = bigLSH.open(folder, "r+"), first_file(folder, "id_tables 0")
    point, rows = index.get(["né 8"]), len(index)
    header = path.read_bytes().index((360).to_bytes(2, "little") + bytes([40, 9]))
    flip(path, header - 7)  # the record's first key, to which all the others are added
    index.upsert(point, ["né 7"])
    assert len(index) == rows + 1
    index.compact()
    assert len(index) == rows
    assert (index.get(["né 7"]) == point).all()


def test_an_open_reader_follows_a_restored_backup(tmp_path):
    folder = tmp_path / "index"
    points = make(folder, "e2lsh", 5000)
    index = bigLSH.open(folder)
    index.backup(tmp_path / "backup")
    path = first_file(folder, "tables 0")
    path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(Damaged, match=r"tables-.* fails its checksum"):
        index.within(points[9], 0)
    folder.rename(tmp_path / "damaged")
    (tmp_path / "backup").rename(folder)
    assert index.within(points[9], 0).ids.tolist() == names(9, 10)


def reseal(folder, change, version=2):
    index = manifest_of(folder)
    change(index)
    body = json.dumps({"index": index}, separators=(",", ":"))
    head = f'"format": "bigLSH", "format_version": {version}'
    sealed = f'{{{head}, "checksum": {zlib.crc32(body.encode())}, "body": {body}}}\n'
    (folder / "manifest.json").write_text(sealed)


@pytest.mark.parametrize(
    "change",
    [
        lambda index: index.update(rows=index["rows"] + 1),
        lambda index: index["tables"][0].update(start=1),
        lambda index: index["tables"][0]["roots"].pop(),
        lambda index: index["id_tables"].pop(),
        lambda index: index["columns"]["codes"].update(rows=5),
        lambda index: index["columns"]["points"].update(name="../points-000001.zarr"),
        lambda index: index.update(unknown=1),
        lambda index: index.update(layout=None),
        lambda index: index["layout"].update(block_bytes=512),
        lambda index: index["columns"]["points"].pop("tail_sum"),
    ],
)
def test_a_manifest_that_contradicts_itself_is_refused(tmp_path, change):
    make(tmp_path / "index", "e2lsh", 500)
    reseal(tmp_path / "index", lambda index: None)
    bigLSH.open(tmp_path / "index").verify()
    reseal(tmp_path / "index", change)
    with pytest.raises(Damaged):
        bigLSH.open(tmp_path / "index").verify()


def test_a_newer_format_is_refused_by_name_and_left_alone(tmp_path):
    folder = tmp_path / "index"
    points = make(folder, "e2lsh", 500)
    writer, before = bigLSH.open(folder, "r+"), sorted(folder.rglob("*"))
    (tmp_path / "newer").write_text('{"format": "bigLSH", "format_version": 7, "else": 1}')
    (tmp_path / "newer").replace(folder / "manifest.json")
    for call in (
        lambda: bigLSH.open(folder),
        lambda: writer.search(points[0]),
        writer.compact,
        lambda: bigLSH.build(points, folder, overwrite=True),
    ):
        with pytest.raises(bigLSH.Error, match=r"format version 7.*up to version 2; upgrade"):
            call()
    assert sorted(folder.rglob("*")) == before
