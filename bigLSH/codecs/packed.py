"""Page-sized records of bit-packed postings, for tables that hold row numbers alone.

A record holds neighbouring postings, in order, and is filed under its last one. Its header is
the first key (4 bytes), the segment's first row (4), the count (2), the bits of a posting (1)
and of a row (1). Each posting follows as (key - first key) << row bits | (row - first row).
"""

import struct

import numpy as np

from bigLSH.codecs.base import PAGE_HEADER, Codec, Records, SortedBlocks
from bigLSH.kernels.btree import BROKEN, Tables
from bigLSH.kernels.keys import KEY_BITS, as_postings, key_in, row_in
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.machine import leading_zeros, load8, load16, load32, load64, prefetch
from bigLSH.kernels.stages import MOST_IN_RECORD, Rule, Scanner

_HEADER = 12
_WIDEST = 56  # so that one 8-byte load holds a posting at any bit offset
_RECORDS_A_CALL = 256
_USUAL_IN_RECORD = 780
_GUESSED = 32  # postings on either side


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
        first_key = key_in(postings[start])
        count = width = 0
        while start + count < len(postings) and count < MOST_IN_RECORD:
            wider = row_bits + 64 - leading_zeros(key_in(postings[start + count]) - first_key)
            if wider > _WIDEST or (count + 1) * wider > room:
                break
            count, width = count + 1, wider
        record = records[made]
        _put(record, 0, 4, first_key)
        _put(record, 4, 4, first_row)
        _put(record, 8, 4, count | width << 16 | row_bits << 24)
        at, waiting, waiting_bits = _HEADER, 0, 0
        for i in range(start, start + count):
            key, row = key_in(postings[i]) - first_key, row_in(postings[i]) - first_row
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
def read_rows(probe: np.record, out: np.ndarray) -> int:
    """Copy the rows that a record has under the probe's keys. Return how many, or -1 if damaged."""
    address = probe.address
    first_key, first_row = load32(address), load32(address + 4)
    count, width, row_bits = load16(address + 8), load8(address + 10), load8(address + 11)
    if not (0 < count <= MOST_IN_RECORD and row_bits <= min(width, 32) and width <= _WIDEST):
        return -1
    if probe.length != _HEADER + (count * width + 7 >> 3):
        return -1
    least, most = probe.first_key - first_key, probe.last_key - first_key
    # Hashed keys lie evenly, so a guess spares the cache misses of the first halvings.
    guess = int(count * (max(least, 0) / (abs(key_in(probe.filed_under) - first_key) + 1.0)))
    start, end = min(max(guess - _GUESSED, 0), count - 1), min(guess + _GUESSED, count - 1)
    for line in range(start * width >> 3, (end * width >> 3) + 64, 64):
        prefetch(address + _HEADER + line)
    start = start if _packed(address, start, width) >> row_bits < least else 0
    end = end if _packed(address, end, width) >> row_bits >= least else count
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
    tables: Tables, segment: int, probes: np.ndarray, rows: np.ndarray, counts: np.ndarray
) -> int:
    """Collect each probe's rows, and return their number, or -1 if the segment is damaged.

    Those past len(rows) - MOST_IN_RECORD are only counted.
    """
    total = 0
    for first in range(0, len(probes), 64):
        tables.seek(segment, probes[first : first + 64])
        for i in range(first, min(first + 64, len(probes))):
            before = total
            while tables.holds(segment, probes[i]):
                found = read_rows(probes[i], rows[min(total, len(rows) - MOST_IN_RECORD) :])
                if found < 0:
                    return -1
                total += found
                tables.advance(segment, probes[i:])
            if probes[i].state == BROKEN:
                return -1
            counts[i] = total - before
    return total


class PackedScanner(Scanner[Rule]):
    def scan(
        self,
        query: int,
        probes: np.ndarray,
        place: int,
        reach: float,
        rule: Rule,
        passed: np.ndarray,
    ) -> tuple[int, int]:
        read = read_rows(probes[place], passed)
        return read, read


class Packed(Codec):
    name = "packed"

    def records(self, blocks: SortedBlocks, rows: range, page: int) -> Records:
        records = np.empty((_RECORDS_A_CALL, page - PAGE_HEADER), np.uint8)
        extents = np.empty((_RECORDS_A_CALL, 2), np.int64)
        waiting, last = np.zeros(0, np.int64), b""
        for postings, _ in blocks:
            waiting = np.concatenate([waiting, postings])
            while True:
                made = pack_records(waiting, rows.start, len(rows).bit_length(), records, extents)
                # The last record may have room for more, so it is packed again with what follows.
                for record, (end, size) in zip(records, extents[: made - 1].tolist(), strict=False):
                    yield int(waiting[end - 1]), record[:size].tobytes()
                last = records[made - 1, : extents[made - 1, 1]].tobytes()
                waiting = waiting[extents[made - 2, 0] :] if made > 1 else waiting
                if made < _RECORDS_A_CALL:
                    break
        if last:
            yield int(waiting[-1]), last

    def postings(self, filed_under: int, record: np.ndarray) -> np.ndarray:
        first_key, first_row, count, width, row_bits = struct.unpack_from("<IIHBB", record.data)
        body, bits = record[_HEADER:].tobytes() + bytes(8), np.arange(count) * width
        words = np.ndarray(len(body) - 7, "<i8", body, strides=(1,))[bits >> 3]
        packed = words >> (bits & 7) & (1 << width) - 1
        rows = first_row + (packed & (1 << row_bits) - 1)
        return as_postings(first_key + (packed >> row_bits), rows)

    def scanner(self, codes: Rows, slots: int) -> Scanner:
        return PackedScanner()

    def table_bytes(self, postings: int) -> int:
        """A longer table has longer rows, but closer keys."""
        bits = KEY_BITS + min(postings, _USUAL_IN_RECORD).bit_length() + 0.3
        return int(postings * bits / 8 * 1.02) + 8192
