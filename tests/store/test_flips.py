"""One flipped bit, anywhere in an index: each call raises an error or gives the right answer."""

import shutil
from collections import Counter

import numpy as np
import pytest
from store.faulty_disk import unsynced
from store.specimens import (
    FAMILIES,
    exit_code,
    files_of,
    flip,
    flipped,
    names,
    parts_of,
    points_for,
    released_copy,
    start_child,
)

import bigLSH
from bigLSH.errors import Damaged
from bigLSH.store.sums import Guarded

ROWS = 2200
POINTS = np.random.default_rng(0).normal(size=(5000, 16)).astype(np.float32)
IDS = np.arange(5000) + 10**6
REFUSED = object()


@pytest.fixture(autouse=True)
def _without_syncs():
    with unsynced():
        yield


def as_bytes(points):
    return points.tobytes() if isinstance(points, np.ndarray) else list(map(bytes, points))


def said(results):
    return [(own.ids.tolist(), own.distances.tolist(), own.promise) for own in results]


class Subject:
    """An index, and calls that between them rely on nearly all of it."""

    def __init__(self, kind, home):
        self.folder, self.copy = home / "index", home / "copy"
        if kind.startswith("format-1"):
            released_copy(kind, home).rename(self.folder)
        else:
            ids = IDS[:ROWS] if kind in ("learned", "bitsampling") else names(0, ROWS)
            points = points_for(kind, ROWS)
            bigLSH.build(points[:-900], self.folder, ids=ids[:-900], **FAMILIES[kind])
            index = bigLSH.open(self.folder, "r+")
            for rows in (slice(-900, -300), slice(-300, -20), slice(-20, None)):
                index.add(points[rows], ids[rows])
            index.delete(ids[::2])  # enough to fill a block
        ((self.ids, self.points),) = bigLSH.open(self.folder).items()
        self.new_ids = names(ROWS, ROWS + 20) if self.ids.dtype == object else -1 - np.arange(20)

    def reads(self):
        ids, points = self.ids, self.points
        return {
            "search": lambda index: index.search(points[::12], 1).ids.tolist(),
            "within": lambda index: said(index.within(points[::12], 0)),
            "near": lambda index: said(index.near(points[:9], 0, exclude=ids[:3])),
            "scan": lambda index: said([index.search(points[0], 50, recall=1)]),
            "only": lambda index: said([index.search(points[0], 50, only=ids[::50])]),
            "get": lambda index: as_bytes(index.get(ids)),
            "items": lambda index: [(own.tolist(), as_bytes(rows)) for own, rows in index.items()],
            "length": len,
        }

    def writes(self):
        ids, points = self.ids, self.points
        return [
            lambda index: index.delete(ids),
            lambda index: index.upsert(points[:20], ids[:: len(ids) // 20][:20]).tolist(),
            lambda index: index.add(points[:20], self.new_ids).tolist(),
            lambda index: index.add(points[:1], ids[-1:]),  # refused, since the id is taken
        ]

    def outcomes(self, write):
        """Of each read, of one write to a copy, and of each read of that copy after it."""
        found = {name: outcome(self.folder, read) for name, read in self.reads().items()}
        shutil.rmtree(self.copy, ignore_errors=True)
        found["write"] = outcome(shutil.copytree(self.folder, self.copy), self.writes()[write])
        if found["write"] is not REFUSED:
            reads = self.reads()
            found |= {f"{own} after": outcome(self.copy, reads[own]) for own in ("within", "items")}
        return found

    def sweep(self, rng, roles=None):
        """Return how often each call refused."""
        expected, refusals = [self.outcomes(write) for write in range(4)], Counter()
        assert REFUSED not in [answer for own in expected for answer in own.values()]
        assert any(promise != "exact" for *_, promise in expected[0]["within"])
        for role, path, used in list(files_of(self.folder, every_kind=True)):
            if roles and role not in roles:
                continue
            flips = 1 if "model" in role or path.name == "zarr.json" else 2
            for write in rng.permutation(4)[:flips]:
                place, bit = rng.integers(used), rng.integers(8)
                with flipped(path, place, 1 << bit):
                    found = self.outcomes(write)
                for call, answer in found.items():
                    is_right = answer is REFUSED or answer == expected[write][call]
                    assert is_right, f"{call} is wrong after bit {bit} of byte {place} in {path}"
                    refusals[call] += answer is REFUSED
        return refusals


def outcome(folder, call):
    try:
        return call(bigLSH.open(folder, "r+", threads=1))
    except bigLSH.Error as error:
        if isinstance(error, Damaged) or "upgrade bigLSH" in str(error):
            return REFUSED
        return str(error).replace(str(folder), "")


@pytest.mark.parametrize(
    "kind", ["learned", "e2lsh", "bitsampling", "minhash", "format-1/learned", "format-1/e2lsh"]
)
def test_a_flipped_bit_gives_an_error_or_the_right_answer(tmp_path, kind):
    def sweep():
        refusals = subject.sweep(np.random.default_rng(0))
        assert all(refusals[call] for call in (*subject.reads(), "write"))

    subject = Subject(kind, tmp_path)
    subject.outcomes(0)  # compiled once, before the fork
    assert exit_code(start_child(sweep)) == 0


@pytest.mark.parametrize("role", ["points", "ids", "id_tables 0"])
def test_the_sweep_notices_a_part_that_is_read_unchecked(tmp_path, monkeypatch, role):
    subject, by_blocks = Subject("e2lsh", tmp_path), Guarded.by_blocks
    name = parts_of(subject.folder)[role]["name"]

    def forgetful(path, data, *more):
        return (
            Guarded.at_once(path, data, None) if path.name == name else by_blocks(path, data, *more)
        )

    monkeypatch.setattr(Guarded, "by_blocks", forgetful)
    with pytest.raises(AssertionError, match="is wrong after"):
        for seed in range(5):
            subject.sweep(np.random.default_rng(seed), [role])


def test_a_flipped_bit_in_a_field_gives_an_error_or_the_right_answer(tmp_path):
    rows, rng, folder = range(5000), np.random.default_rng(0), tmp_path / "index"
    stored = {
        "year": [None if row % 9 == 0 else row for row in rows],
        "text": [f"row {row}" for row in rows],
        "tags": [["a", f"t{row}"][: row % 3] for row in rows],
    }
    bigLSH.build(POINTS, folder, fields=stored)
    condition = "year % 2 = 0 OR text LIKE '%7' OR 't5' IN tags"

    def after(write):
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        index = bigLSH.open(shutil.copytree(folder, tmp_path / "copy"), "r+")
        return write(index), index.read(rows)

    calls = {
        "read": lambda index: index.read(rows),
        "hits": lambda index: index.search(POINTS[0], 5000, fields="*").to_arrow(),
        "where": lambda index: index.select(condition).ids().tolist(),
        "update": lambda _: after(lambda index: index.update([7], {"new": 1})),
    }
    expected = {name: outcome(folder, call) for name, call in calls.items()}
    files = [own for own in files_of(folder) if own[0].startswith("field")]
    assert len(files) == 14  # seven columns, and the sums of each
    for role, path, used in files:
        with flipped(path, rng.integers(used), 1 << rng.integers(8)):
            found = {name: outcome(folder, call) for name, call in calls.items()}
            assert found == dict.fromkeys(expected, REFUSED), role
            assert bigLSH.open(folder).search(POINTS[3], 1).ids.tolist() == [3]
            with pytest.raises(Damaged, match=path.parent.name):
                bigLSH.open(folder).verify()
    assert REFUSED not in expected.values()
    with flipped(files[0][1], 9, 1), pytest.raises(Damaged, match=r"field0.*backup"):
        bigLSH.open(folder, "r+").compact()


def flip_within(folder, role, stored, at=0):
    path = next(path for own, path, _ in files_of(folder) if own == role)
    flip(path, path.read_bytes().index(stored) + at)


@pytest.mark.parametrize("row", [7, 4999], ids=["in a whole block", "in the last"])
@pytest.mark.parametrize(
    ("role", "column"), [("points", POINTS), ("ids", IDS)], ids=["point", "id"]
)
def test_a_changed_bit_is_an_error_and_not_an_exact_answer(tmp_path, role, column, row):
    bigLSH.build(POINTS, tmp_path, ids=IDS)
    flip_within(tmp_path, role, column[row].tobytes(), 3)
    with pytest.raises(Damaged, match=rf"{role}-\d+\.zarr fails its checksum"):
        bigLSH.open(tmp_path).search(POINTS[row], k=1, recall=1)


def test_a_damaged_id_table_does_not_hide_rows_from_delete(tmp_path):
    bigLSH.build(POINTS, tmp_path, ids=IDS)
    mixed = IDS.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    first_key = int(((mixed ^ mixed >> 32) * np.uint64(0xD6E8FEB86659FD93) >> 33).min())
    flip_within(tmp_path, "id_tables 0", first_key.to_bytes(8, "little"))  # a record's header
    index = bigLSH.open(tmp_path, "r+")
    with pytest.raises(Damaged, match=r"id_table-.*biglsh compact"):
        index.delete(IDS)
    assert len(index) == 5000
    index.compact()
    assert index.delete(IDS) == 5000


def test_a_reader_checks_the_block_that_an_append_completes(tmp_path):
    bigLSH.build(POINTS[:1000], tmp_path, **FAMILIES["e2lsh"])
    index = bigLSH.open(tmp_path, "r+")
    assert np.array_equal(index.get(999), POINTS[999])
    flip_within(tmp_path, "points", POINTS[999].tobytes())
    index.add(POINTS[1000:1100])
    with pytest.raises(Damaged, match="points-"):
        index.get(999)
