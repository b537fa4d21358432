"""Parts that are made from earlier ones: the bitmap of deleted rows, and unfinished segments."""

import zlib
from copy import deepcopy
from unittest.mock import patch

import lmdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from store.specimens import flip

from bigLSH.errors import Damaged
from bigLSH.store import integrity, segments, sums
from bigLSH.store.manifest import Column
from bigLSH.store.tombstones import Tombstones


@given(st.binary(max_size=300), st.binary(max_size=5000))
def test_checksums_join(first, second):
    joined = sums.joined_crc32(zlib.crc32(first), zlib.crc32(second), len(second))
    assert joined == zlib.crc32(first + second)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 500), st.integers(500, 50_000))))
def test_the_bitmap_is_that_of_the_column_whatever_was_asked_before(tmp_path_factory, asked):
    folder, tombstones, made = tmp_path_factory.getbasetemp(), Tombstones(), []
    for seed, count, rows in asked:  # another seed is another index under the same names
        deleted = np.random.default_rng(seed).permutation(500).astype(np.uint32)[:count]
        column = Column("deleted-000001.zarr", "uint32", [], 1, count, zlib.crc32(deleted))
        made.append((tombstones.bitmap(folder, column, deleted, rows), deleted, rows))
    for bitmap, deleted, rows in made:
        assert len(bitmap.bits) == -(-rows // 8)
        assert np.flatnonzero(~bitmap.lacks(np.arange(rows))).tolist() == sorted(deleted)


def test_a_segment_goes_on_from_any_state_whatever_came_after_it(tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "tables-000001.lmdb"
    records = [(key, rng.bytes(rng.choice([9, 900, 9000]))) for key in range(900)]
    state = segments.Unfinished(folder.name)

    def extend(state, table, own):
        segments.extend(folder, state, range(table, table + 1), 4096, lambda *_: own)

    with patch.object(segments, "_TRANSACTION_BYTES", 200_000):
        for table, start in np.ndindex(2, 3):
            own = records[300 * start :][:300]
            if state.metas:  # a write that was never committed
                extend(deepcopy(state), table, [(key, b"lost" * 999) for key, _ in own])
            extend(state, table, own)
    segment = segments.finish(folder, state, range(1), 4096)
    integrity.check(
        tmp_path, segment, integrity.pin(tmp_path, segment), sums.load(folder, segment.size, 4096)
    )
    with lmdb.open(str(folder), max_dbs=2, readonly=True, lock=False) as library:
        for name in (b"table-0", b"table-1"):
            with library.begin(library.open_db(name)) as reading:
                assert [(int.from_bytes(key), own) for key, own in reading.cursor()] == records
    flip(folder / segments.DATA, state.size - 1)
    with pytest.raises(Damaged, match=folder.name):
        extend(state, 1, [(900, b"more")])
