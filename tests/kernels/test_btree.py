"""The page walker against the lmdb library."""

import ctypes
from typing import NamedTuple

import lmdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels.calling import exposed, generators, probes_for, quick

from bigLSH.kernels.btree import BROKEN, EMPTY, FOUND, PAST_END, Tables, list_records
from bigLSH.kernels.keys import LAST_KEY, LAST_ROW
from bigLSH.store import segments, sums
from bigLSH.store.manifest import Segment

DEEP, LARGE, SINGLE, NUMBERED = range(4)
BUCKETS = 3000


class Trees(NamedTuple):
    library: lmdb.Environment
    segment: Segment
    mapped: np.ndarray
    keys: list
    path: object

    def tables(self, data=None, checked=False, numbered_keys=0):
        """Unless `checked`, as in a large index of format 1."""
        data, own = self.mapped if data is None else data, self.segment
        part = sums.Guarded.at_once(self.path, data, None)
        if checked:
            part = sums.Guarded.by_blocks(self.path, data, 0, 4096, sums.new_marks(own.size, 4096))
        figures = map(np.array, ([own.size], [own.page_size], [own.roots]))
        directory = np.zeros(numbered_keys, np.int64)
        tables = Tables(part.guard, *figures, np.array([directory.ctypes.data]), numbered_keys)
        tables.part, tables.directory = part, directory
        return tables

    def items(self, table):
        with self.library.begin(self.library.open_db(b"table-%d" % table)) as reading:
            return list(reading.cursor())


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    folder, rng, keys = tmp_path_factory.mktemp("btree"), np.random.default_rng(0), []

    def records(table, page):
        count, least, most = [(page, page // 5, page // 4), (200, 1, 3 * page), (1, 5, 6)][
            table % 3
        ]
        buckets = rng.integers(1, BUCKETS if table == NUMBERED else LAST_KEY, count)
        postings = buckets << 32 | rng.choice([0, 7, LAST_ROW], count)
        if table == NUMBERED:  # some buckets are absent, some are one record, and some several
            postings, least, most = np.r_[postings, buckets << 32 | LAST_ROW], 1, 99
        keys.append(np.unique(buckets))
        return [(int(key), rng.bytes(rng.integers(least, most))) for key in np.unique(postings)]

    segment = segments.write(folder / "s", range(1), 4, 4096, records)
    with lmdb.open(str(folder / "s"), max_dbs=4, readonly=True, lock=False) as library:
        yield Trees(library, segment, segments.map_segment(folder, segment), keys, folder / "s")


def seek(tables, table, keys):
    exposed(Tables.seek)(tables, 0, probes := probes_for(keys, table))
    return probes


def record(probe):
    assert probe["state"] in (FOUND, PAST_END)
    if probe["state"] == PAST_END:
        return None
    value = ctypes.string_at(int(probe["address"]), probe["length"])
    return int(probe["filed_under"]).to_bytes(8, "big"), value


def listed(tables, table, batch=7):
    """None if the tree is broken."""
    probes, found = probes_for([LAST_KEY] * (1 + batch), table), []
    probes[0]["filed_under"] = -1
    while (count := list_records(tables, 0, probes)) > 0:
        found += map(record, probes[1 : 1 + count])
    return None if count else found


@pytest.mark.parametrize("table", [DEEP, LARGE, SINGLE, NUMBERED])
def test_seeking_and_listing_agree_with_the_library(trees, table):
    database = trees.library.open_db(f"table-{table}".encode())
    own, tables = trees.keys[table], trees.tables(checked=True)
    wanted = np.concatenate([[0, LAST_KEY], own - 1, own, own + 1]).tolist()
    with trees.library.begin(database) as reading:
        assert table != DEEP or reading.stat(database)["depth"] >= 3
        assert table != LARGE or reading.stat(database)["overflow_pages"] > 100
        theirs = reading.cursor()
        for key, probe in zip(wanted, seek(tables, table, wanted), strict=True):
            found = theirs.set_range((key << 32).to_bytes(8, "big"))
            assert record(probe) == (theirs.item() if found else None)
    assert listed(tables, table) == listed(tables, table, 1) == trees.items(table)


def test_a_probe_ends_with_the_last_record_of_its_keys(trees):
    tables, items = trees.tables(), trees.items(NUMBERED)
    for key in trees.keys[NUMBERED][:100].tolist():
        probes, found = seek(tables, NUMBERED, [key]), []
        while probes[0]["state"] == FOUND:
            found.append(record(probes[0]))
            exposed(Tables.advance)(tables, 0, probes)
        assert found == [item for item in items if item[0][:4] == key.to_bytes(4, "big")]


@pytest.mark.parametrize("fill", [0, 255])
def test_a_wiped_root_is_broken(trees, fill):
    data, page = trees.mapped.copy(), trees.segment.page_size
    data[trees.segment.roots[DEEP] * page :][:page] = fill
    assert (seek(trees.tables(data), DEEP, trees.keys[DEEP][::99])["state"] == BROKEN).all()


@pytest.mark.parametrize("child", ["itself", "a meta page", "past the end"])
def test_a_wrong_child_is_broken(trees, child):
    data, page, root = trees.mapped.copy(), trees.segment.page_size, trees.segment.roots[DEEP]
    number = {"itself": root, "a meta page": 1, "past the end": trees.segment.size // page}[child]
    first_node = root * page + int(data[root * page + 16 :][:2].view("<u2")[0])
    data[first_node:][:4] = np.array([number], "<u4").view(np.uint8)
    first, last = (seek(trees.tables(data), DEEP, [trees.keys[DEEP][i]])[0] for i in (0, -1))
    assert (first["state"], last["state"]) == (BROKEN, FOUND)
    assert listed(trees.tables(data), DEEP) is None


@settings(quick, max_examples=20)
@given(generators, st.sampled_from([DEEP, LARGE, NUMBERED]), st.integers(100, 200_000))
def test_random_damage_never_leads_outside_the_file_or_backwards(trees, rng, table, changes):
    data, size = np.pad(trees.mapped, (0, 16)), trees.segment.size
    data[rng.integers(size, size=changes)] = rng.integers(256, size=changes)
    wanted, tables = trees.keys[table], trees.tables(data, False, BUCKETS * (table == NUMBERED))
    for _ in range(2):  # the second time through the directory
        probes = seek(tables, table, wanted)
        assert np.isin(probes["state"], [FOUND, PAST_END, BROKEN]).all()
        found = probes[probes["state"] == FOUND]
        starts = found["address"] - data.ctypes.data
        assert (starts >= 0).all() and (starts + found["length"] <= size).all()
        assert (found["filed_under"] >= found["first_key"] << 32).all()


@settings(quick, max_examples=20)
@given(generators, st.sampled_from([DEEP, LARGE]))
def test_with_checksums_damage_is_broken_or_changes_nothing(trees, rng, table):
    data = trees.mapped.copy()
    data[rng.integers(len(data), size=3)] ^= 1 << rng.integers(8, size=3, dtype=np.uint8)
    tables = trees.tables(data, checked=True)
    assert listed(tables, table, 256) == (None if tables.part.has_failed else trees.items(table))


@settings(quick, max_examples=10)
@given(generators)
def test_the_directory_learns_the_buckets_of_one_record_and_answers_without_the_tree(trees, rng):
    data, wanted = trees.mapped.copy(), rng.permutation(BUCKETS)
    tables = trees.tables(data, numbered_keys=BUCKETS)

    def own_record(probe):
        found = record(probe)
        return found if found and int.from_bytes(found[0][:4]) == probe["first_key"] else None

    expected = list(map(own_record, seek(trees.tables(), NUMBERED, wanted)))
    for _ in range(2):
        probes = np.concatenate([seek(tables, NUMBERED, own) for own in np.split(wanted, 100)])
        assert list(map(own_record, probes)) == expected
    buckets = [int.from_bytes(key[:4], "big") for key, _ in trees.items(NUMBERED)]
    counts = np.bincount(buckets, minlength=BUCKETS)
    single, empty = counts == 1, tables.directory == EMPTY
    assert single.any() and np.array_equal(tables.directory > 0, single)
    assert not counts[empty].any() and empty.sum() > 0.9 * np.sum(counts == 0)
    data[trees.segment.roots[NUMBERED] * trees.segment.page_size :][:16] = 0
    states = seek(tables, NUMBERED, np.arange(BUCKETS))["state"]
    assert np.array_equal(states, np.select([single, empty], [FOUND, PAST_END], BROKEN))
