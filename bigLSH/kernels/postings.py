"""Records of bit-packed postings. A posting is a 31-bit key above a 32-bit row.

A record holds neighbouring postings, in order, and is filed under its last one. Its header is
the first key (4 bytes), the segment's first row (4), the count (2), the bits of a posting (1)
and of a row (1). Each posting follows as (key - first key) << row bits | (row - first row).
"""

import numpy as np

from bigLSH.kernels.btree import ADDRESS, BROKEN, FOUND, KEY, SIZE, STATE, advance, seek
from bigLSH.kernels.compiler import inline, kernel, step
from bigLSH.kernels.machine import leading_zeros, load8, load16, load32, load64

KEY_BITS = 31
ROW_MASK = 0xFFFFFFFF
MOST_IN_RECORD = 8192
_HEADER = 12
_WIDEST = 56  # so that one 8-byte load holds a posting at any bit offset


@inline
def key_of(mixed: np.uint64) -> int:
    """The table key of a well-mixed 64-bit word."""
    return int(np.int64(mixed >> np.uint64(64 - KEY_BITS)))


@inline
def _put(record: np.ndarray, at: int, size: int, value: int) -> None:
    for i in range(size):
        record[at + i] = (value >> 8 * i) & 0xFF


@kernel
def pack_records(
    postings: np.ndarray,
    first_row: int,
    row_bits: int,
    records: np.ndarray,
    extents: np.ndarray,
) -> int:
    """Fill `records` from sorted postings; `extents[i]` is (postings used so far, bytes)."""
    room = 8 * (records.shape[1] - _HEADER)
    start = made = 0
    while start < len(postings) and made < len(records):
        first_key = postings[start] >> 32
        count = width = 0
        while start + count < len(postings) and count < MOST_IN_RECORD:
            wider = row_bits + 64 - leading_zeros((postings[start + count] >> 32) - first_key)
            if wider > _WIDEST or (count + 1) * wider > room:
                break
            count, width = count + 1, wider
        record = records[made]
        _put(record, 0, 4, first_key)
        _put(record, 4, 4, first_row)
        _put(record, 8, 4, count | width << 16 | row_bits << 24)
        at, waiting, waiting_bits = _HEADER, 0, 0
        for i in range(start, start + count):
            key, row = (postings[i] >> 32) - first_key, (postings[i] & ROW_MASK) - first_row
            waiting |= (key << row_bits | row) << waiting_bits
            waiting_bits += width
            _put(record, at, waiting_bits >> 3, waiting)
            at += waiting_bits >> 3
            waiting >>= waiting_bits & ~7
            waiting_bits &= 7
        if waiting_bits:
            record[at] = waiting
            at += 1
        start += count
        extents[made, 0], extents[made, 1] = start, at
        made += 1
    return made


@inline
def _packed(address: int, index: int, width: int) -> int:
    bit = index * width
    return (load64(address + _HEADER + (bit >> 3)) >> (bit & 7)) & (1 << width) - 1


@step
def read_rows(address: int, size: int, low: int, high: int, out: np.ndarray) -> int:
    """Copy the rows of a record's postings in [low, high]. Return how many, or -1 if damaged."""
    first_key, first_row = load32(address), load32(address + 4)
    count, width, row_bits = load16(address + 8), load8(address + 10), load8(address + 11)
    if not (0 < count <= MOST_IN_RECORD and row_bits <= min(width, 32) and width <= _WIDEST):
        return -1
    if size != _HEADER + (count * width + 7 >> 3):
        return -1
    least, most = (low >> 32) - first_key, (high >> 32) - first_key
    start, end = 0, count
    while start < end:
        middle = (start + end) >> 1
        if _packed(address, middle, width) >> row_bits < least:
            start = middle + 1
        else:
            end = middle
    for i in range(start, count):
        packed = _packed(address, i, width)
        if packed >> row_bits > most:
            return i - start
        out[i - start] = first_row + (packed & (1 << row_bits) - 1)
    return count - start


@kernel
def look_up(
    segment: np.ndarray,
    targets: np.ndarray,
    cursors: np.ndarray,
    coldness: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Collect the rows filed under each target's key. Return the total, or -1 if damaged.

    A total above len(rows) - MOST_IN_RECORD means that `rows` was too short.
    """
    total = 0
    for first in range(0, len(targets), len(cursors)):
        batch = targets[first : first + len(cursors)]
        seek(segment, batch, len(batch), cursors, cursors[:0], coldness)
        for i in range(len(batch)):
            cursor, low, before = cursors[i], batch[i, 1], total
            while cursor[STATE] == FOUND:
                if total > len(rows) - MOST_IN_RECORD:
                    return total
                found = read_rows(cursor[ADDRESS], cursor[SIZE], low, low, rows[total:])
                if found < 0:
                    return -1
                total += found
                if cursor[KEY] >= low | ROW_MASK:
                    break
                advance(segment, batch[i, 0], cursor)
            if cursor[STATE] == BROKEN:
                return -1
            counts[first + i] = total - before
    return total
