import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, probes_for, quick, scanned

from bigLSH.codecs.packed import Packed, PackedScanner, look_up
from bigLSH.kernels.keys import LAST_ROW
from bigLSH.kernels.stages import MOST_IN_RECORD, Rule
from bigLSH.store import segments
from bigLSH.store.manifest import Manifest
from bigLSH.store.snapshot import Snapshot

NO_PAYLOAD = np.zeros((0, 0), np.uint32)
packed_records = Packed().records


def decoded(record):
    first_key, first_row, count, width, row_bits = struct.unpack_from("<IIHBB", record)
    assert len(record) == 12 + -(-count * width // 8)
    bits = np.unpackbits(np.frombuffer(record, np.uint8, offset=12), bitorder="little")
    values = bits[: count * width].reshape(count, width) @ (1 << np.arange(width))
    return (first_key + (values >> row_bits)) << 32 | first_row + values % (1 << row_bits)


def rows_in(record, low, high):
    read, _, rows = scanned(PackedScanner(), [], record, (low, high), np.inf, Rule(0, 0))
    assert len(rows) == max(read, 0)
    return rows.tolist() if read >= 0 else None


def random_postings(rng, count, key_bits, rows):
    keys = 2**31 - 1 - rng.integers(2**key_bits, size=count)
    return np.unique(keys << 32 | rng.integers(rows.start, rows.stop, count))


@quick
@given(generators, st.integers(1, 20_000), st.integers(0, 31), st.integers(0, 31), st.booleans())
def test_records_hold_their_postings_and_give_back_any_range(rng, count, key_bits, row_bits, small):
    first, page = int(rng.integers(2**31)), 64 if small else 16384
    rows = range(first, first + 2**row_bits)
    postings = random_postings(rng, count // 10 + 1 if small else count, key_bits, rows)
    blocks = [(part, NO_PAYLOAD) for part in np.array_split(postings, min(3, len(postings)))]
    records = list(packed_records(blocks, rows, page))
    contents = [decoded(record) for _, record in records]
    assert np.array_equal(np.concatenate(contents), postings)
    for (key, record), own in zip(records, contents, strict=True):
        assert key == own[-1] and len(record) <= page - 16 and len(own) <= MOST_IN_RECORD
        assert np.array_equal(Packed().postings(key, np.frombuffer(record, np.uint8)), own)
        low, high = np.sort(rng.choice(own >> 32, 2) + rng.integers(-1, 2, 2)).clip(0, 2**31 - 1)
        expected = own[(low <= own >> 32) & (own >> 32 <= high)] & LAST_ROW
        assert rows_in(record, low, high) == expected.tolist()


@pytest.mark.parametrize(("at", "value"), [(8, 0), (8, 99), (9, 255), (10, 57), (11, 33)])
def test_a_damaged_header_is_noticed(at, value):
    postings = random_postings(np.random.default_rng(0), 50, 8, range(1000))
    ((_, record),) = packed_records([(postings, NO_PAYLOAD)], range(1000), 4096)
    assert len(rows_in(record, 0, 2**31 - 1)) == 50
    assert rows_in(record[:-1], 0, 2**31 - 1) is None
    assert rows_in(record[:at] + bytes([value]) + record[at + 1 :], 0, 2**31 - 1) is None


def test_look_up_finds_buckets_that_span_records(tmp_path):
    rng, rows = np.random.default_rng(0), range(100_000)
    keys = 3 * rng.zipf(1.5, len(rows)).clip(0, 2**29)
    blocks = [(np.sort(keys << 32 | np.arange(len(rows))), NO_PAYLOAD)]
    snapshot = Snapshot(tmp_path, Manifest({}))
    segment = segments.write(
        tmp_path / "s", rows, 1, 4096, lambda _, page: packed_records(blocks, rows, page)
    )
    wanted = [*rng.permutation(200), keys.max(), 2**31 - 1]
    expected = [np.flatnonzero(keys == key) for key in wanted]
    for room in (2 * MOST_IN_RECORD, 2 * len(rows)):
        out, counts = np.full(3 * len(rows), -1), np.zeros(len(wanted), np.int64)
        total = look_up(snapshot.tables([segment]), 0, probes_for(wanted), out[:room], counts)
        assert counts.tolist() == [len(bucket) for bucket in expected] and total == counts.sum()
        kept = min(total, room - MOST_IN_RECORD)
        assert np.array_equal(out[:kept], np.concatenate(expected)[:kept])
        assert (out[room:] == -1).all()
