import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import exposed, generators, quick

from bigLSH.families.packed import packed_records
from bigLSH.kernels.btree import CURSOR_FIELDS
from bigLSH.kernels.postings import MOST_IN_RECORD, ROW_MASK, look_up, read_rows
from bigLSH.store import segments

NO_PAYLOAD = np.zeros((0, 0), np.uint32)


def decoded(record):
    first_key, first_row, count, width, row_bits = struct.unpack_from("<IIHBB", record)
    assert len(record) == 12 + -(-count * width // 8)
    bits = np.unpackbits(np.frombuffer(record, np.uint8, offset=12), bitorder="little")
    values = bits[: count * width].reshape(count, width) @ (1 << np.arange(width))
    return (first_key + (values >> row_bits)) << 32 | first_row + values % (1 << row_bits)


def rows_in(record, low, high):
    data, out = np.frombuffer(record + bytes(8), np.uint8), np.zeros(MOST_IN_RECORD, np.int64)
    count = exposed(read_rows)(data.ctypes.data, len(record), low << 32, high << 32 | ROW_MASK, out)
    return out[:count].tolist() if count >= 0 else None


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
        low, high = np.sort(rng.choice(own >> 32, 2) + rng.integers(-1, 2, 2)).clip(0, 2**31 - 1)
        expected = own[(low <= own >> 32) & (own >> 32 <= high)] & ROW_MASK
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
    segment = segments.write(tmp_path / "s", rows, 1, lambda _, p: packed_records(blocks, rows, p))
    mapped = segments.map_segment(tmp_path, segment)
    wanted = [*rng.permutation(200), keys.max(), 2**31 - 1]
    targets, counts = np.array([(0, key << 32) for key in wanted]), np.zeros(len(wanted), np.int64)

    def collect(out):
        scratch = np.zeros((16, CURSOR_FIELDS), np.int64), np.zeros(1, np.int64)
        return look_up(np.array(segments.describe(segment, mapped)), targets, *scratch, out, counts)

    out, expected = np.zeros(2 * len(rows), np.int64), [np.flatnonzero(keys == k) for k in wanted]
    assert np.array_equal(out[: collect(out)], np.concatenate(expected))
    assert counts.tolist() == [len(bucket) for bucket in expected]
    assert MOST_IN_RECORD < collect(out[: 2 * MOST_IN_RECORD]) <= 2 * MOST_IN_RECORD
