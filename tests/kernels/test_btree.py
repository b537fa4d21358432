"""The page walker against the lmdb library."""

import ctypes
from typing import NamedTuple

import lmdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels.calling import exposed, generators, quick

from bigLSH.kernels import btree
from bigLSH.kernels.btree import ADDRESS, BROKEN, FOUND, KEY, PAST_END, SIZE, STATE
from bigLSH.store import segments
from bigLSH.store.manifest import Segment

DEEP, LARGE, SINGLE = range(3)


class Trees(NamedTuple):
    library: lmdb.Environment
    segment: Segment
    mapped: np.ndarray
    keys: list

    def description(self, data=None):
        return np.array(segments.describe(self.segment, self.mapped if data is None else data))

    def copy(self):
        """With the readable page past its end that a mapping has."""
        return np.concatenate([self.mapped, np.zeros(self.segment.page_size, np.uint8)])


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    folder, rng, keys = tmp_path_factory.mktemp("btree"), np.random.default_rng(0), []

    def records(table, page):
        count, least, most = [(page, page // 5, page // 4), (200, 1, 3 * page), (1, 5, 6)][table]
        keys.append(np.unique(rng.integers(1, 2**62, count)))
        return [(int(key), rng.bytes(rng.integers(least, most))) for key in keys[-1]]

    segment = segments.write(folder / "s", range(1), 3, records)
    with lmdb.open(str(folder / "s"), max_dbs=3, readonly=True, lock=False) as library:
        yield Trees(library, segment, segments.map_segment(folder, segment), keys)


def seek(description, table, keys, memo=None):
    targets = np.array([(table, key) for key in keys], np.int64)
    cursors = np.zeros((len(targets), btree.CURSOR_FIELDS), np.int64)
    memo = cursors[:0] if memo is None else memo
    exposed(btree.seek)(description, targets, len(targets), cursors, memo, np.zeros(1, np.int64))
    return cursors


def record(cursor):
    assert cursor[STATE] in (FOUND, PAST_END)
    if cursor[STATE] == PAST_END:
        return None
    return int(cursor[KEY]).to_bytes(8, "big"), ctypes.string_at(int(cursor[ADDRESS]), cursor[SIZE])


@pytest.mark.parametrize("table", [DEEP, LARGE, SINGLE])
def test_seek_and_advance_agree_with_the_library(trees, table):
    database = trees.library.open_db(f"table-{table}".encode())
    own, description = trees.keys[table], trees.description()
    wanted = np.concatenate([[0, 2**63 - 1], own - 1, own, own + 1]).tolist()
    with trees.library.begin(database) as reading:
        assert table != DEEP or reading.stat(database)["depth"] >= 3
        assert table != LARGE or reading.stat(database)["overflow_pages"] > 100
        theirs = reading.cursor()
        for key, cursor in zip(wanted, seek(description, table, wanted), strict=True):
            found = theirs.set_range(key.to_bytes(8, "big"))
            assert record(cursor) == (theirs.item() if found else None)
        (cursor,) = seek(description, table, [0])
        for item in reading.cursor():
            assert record(cursor) == item
            exposed(btree.advance)(description, table, cursor)
        assert cursor[STATE] == PAST_END


@pytest.mark.parametrize("fill", [0, 255])
def test_a_wiped_root_is_broken(trees, fill):
    data, page = trees.copy(), trees.segment.page_size
    data[trees.segment.roots[DEEP] * page :][:page] = fill
    assert (seek(trees.description(data), DEEP, trees.keys[DEEP][::99])[:, STATE] == BROKEN).all()


@pytest.mark.parametrize("child", ["itself", "a meta page", "past the end"])
def test_a_wrong_child_is_broken(trees, child):
    data, page, root = trees.copy(), trees.segment.page_size, trees.segment.roots[DEEP]
    number = {"itself": root, "a meta page": 1, "past the end": trees.segment.size // page}[child]
    first_node = root * page + int(data[root * page + 16 :][:2].view("<u2")[0])
    data[first_node:][:4] = np.array([number], "<u4").view(np.uint8)
    first, last = (seek(trees.description(data), DEEP, [trees.keys[DEEP][i]])[0] for i in (0, -1))
    assert (first[STATE], last[STATE]) == (BROKEN, FOUND)
    first[KEY] = 0
    exposed(btree.advance)(trees.description(data), DEEP, first)
    assert first[STATE] == BROKEN


@settings(quick, max_examples=20)
@given(generators, st.sampled_from([DEEP, LARGE]), st.integers(100, 200_000))
def test_random_damage_never_leads_outside_the_file_or_backwards(trees, rng, table, changes):
    data, size = trees.copy(), trees.segment.size
    data[rng.integers(size, size=changes)] = rng.integers(256, size=changes)
    wanted = trees.keys[table]
    cursors = seek(trees.description(data), table, wanted)
    assert np.isin(cursors[:, STATE], [FOUND, PAST_END, BROKEN]).all()
    found = cursors[:, STATE] == FOUND
    starts = cursors[found, ADDRESS] - data.ctypes.data
    assert (starts >= 0).all() and (starts + cursors[found, SIZE] <= size).all()
    assert (cursors[found, KEY] >= wanted[found]).all()


def test_a_memo_answers_without_the_tree(trees):
    keys, memo = [0, 1 << 32], np.zeros((2, 3), np.int64)
    expected = seek(trees.description(), DEEP, keys)[:, : STATE + 1]
    wiped = np.zeros_like(trees.copy())
    for data in (None, wiped):
        cursors = seek(trees.description(data), DEEP, keys, memo)
        np.testing.assert_array_equal(cursors[:, : STATE + 1], expected)
