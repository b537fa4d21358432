"""Finding records in finished LMDB files, straight from their mapped pages.

The files never change, so no transaction is needed. Walking the pages here keeps a query inside
one compiled call, lets a batch of lookups wait for the disk together, and turns a damaged page
into an error instead of a crash.
"""

import numpy as np

from bigLSH.kernels.checksums import is_intact
from bigLSH.kernels.keys import LAST_KEY, key_in, last_posting, posting
from bigLSH.kernels.paging import coldness_after, read_soon
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.machine import load16, load32, load64, pointer, prefetch, swap_bytes
from bigLSH.kernels.simd.structs import Struct

# A probe asks for the keys `first_key` to `last_key` of a table, and is its own cursor: that
# stands on a page while it descends, and then on the value of the record `filed_under`.
PROBE = np.dtype(
    [
        (name, "i8")
        for name in (
            *("table", "first_key", "last_key", "slot", "turn"),
            *("state", "address", "length", "filed_under", "next_leaf"),
            *("screened", "screened_rows", "any_passed"),  # a scanner's notes on that address
        )
    ]
    + [("to_centre", "f8"), ("to_centre_error", "f8")]  # squared, where a bucket has a centre
    + [("reach", "f8")]  # when it was planned
    + [("key", "f8")]  # what the probe order goes by
)
_DESCENDING, FOUND, PAST_END, BROKEN = range(4)

# The layout of LMDB 0.9.
_HEADER, _FLAGS_AT, _LOWER_AT, _NODE_HEADER = 16, 10, 12, 8
_BRANCH, _LEAF, _OVERFLOWS = 1, 2, 1
_MAX_DEPTH = 32
_PREFETCHED = 10  # records, where they are whole buckets and their scanner looks ahead itself
_SIZE_BITS = 20  # of an entry of a directory, below the record's place in the file
EMPTY = -1  # the entry of a bucket that has no record
_LATER_BYTES = 768  # prefetched of a record in a later segment, which is mostly short


@inline
def _node(page: int, index: int, page_bytes: int) -> int:
    return page + min(load16(page + _HEADER + 2 * index), page_bytes - _NODE_HEADER)


@inline
def _filed_under(node: int) -> int:
    return swap_bytes(load64(node + _NODE_HEADER))


class Tables(Struct):
    """A list of segments, each with every table."""

    guards: np.ndarray
    file_bytes: np.ndarray
    page_bytes: np.ndarray
    roots: np.ndarray  # (segments, tables)
    # In a single table whose keys count from 0, each segment has a directory at this address. That
    # says where each bucket is that is one record, or has 0 until its leaf has been read.
    directories: np.ndarray
    numbered_keys: int
    coldness: int = 0

    def _enter(self, segment: int, probe: np.record, page: int) -> None:
        size = self.page_bytes[segment]
        inside = page >= 2 and page < self.file_bytes[segment] // size
        probe.state = _DESCENDING if inside else BROKEN
        probe.address = self.guards[segment].address + (page * size if inside else 0)
        probe.length = size

    @step
    def start(self, segment: int, probe: np.record, least: int) -> None:
        probe.filed_under, probe.next_leaf = least, -1
        self._enter(segment, probe, self.roots[segment, probe.table])

    def _value(self, segment: int, node: int) -> int:
        """Its place in the file, or 0 if that is outside."""
        place = node + _NODE_HEADER + 8 - self.guards[segment].address
        if load16(node + 4) & _OVERFLOWS:
            page = load64(node + _NODE_HEADER + 8) & (1 << 40) - 1
            place = page * self.page_bytes[segment] + _HEADER
        return place if place + load32(node) <= self.file_bytes[segment] else 0

    @step
    def _descend(self, segment: int, probe: np.record, remember: bool) -> None:
        """Move one level towards the first record that is filed at or after the probe's place."""
        page, page_bytes = probe.address, self.page_bytes[segment]
        kind = load16(page + _FLAGS_AT) & (_BRANCH | _LEAF)
        count = (load16(page + _LOWER_AT) - _HEADER) >> 1
        sound = kind != 0 and 0 < count < page_bytes >> 3
        if not (is_intact(self.guards[segment], page, page_bytes) and sound):
            probe.state = BROKEN
            return
        # A branch's first key is empty, and its child i holds the keys from key i on.
        branch = int(kind == _BRANCH)
        low, high = branch, count
        while low < high:
            middle = (low + high) >> 1
            before = _filed_under(_node(page, middle, page_bytes)) - branch < probe.filed_under
            low, high = (middle + 1, high) if before else (low, middle)
        if branch:
            if low < count:
                probe.next_leaf = _filed_under(_node(page, low, page_bytes))
            self._enter(segment, probe, load64(_node(page, low - 1, page_bytes)) & (1 << 48) - 1)
        elif low < count:
            node = _node(page, low, page_bytes)
            place, filed_under = self._value(segment, node), _filed_under(node)
            probe.state = FOUND if place and filed_under >= probe.filed_under else BROKEN
            if remember:
                self._remember(segment, page, low, count)
            probe.address = self.guards[segment].address + place
            probe.length, probe.filed_under = load32(node) if place else 0, filed_under
        elif probe.next_leaf > probe.filed_under:
            self.start(segment, probe, probe.next_leaf)
        else:
            probe.state = PAST_END

    def _remember(self, segment: int, leaf: int, first: int, count: int) -> None:
        """Note the leaf's buckets. Its record `first` is the first of its bucket."""
        directory, size = pointer(self.directories[segment], np.int64), self.page_bytes[segment]
        previous = key_in(_filed_under(_node(leaf, 0, size))) if first else -1
        for index in range(count):
            node = _node(leaf, index, size)
            key, place = key_in(_filed_under(node)), self._value(segment, node)
            if not 0 <= key < self.numbered_keys or (index > first and directory[key]):
                return
            for between in range(previous + 1, key if index else 0):
                directory[between] = EMPTY
            whole = _filed_under(node) == last_posting(key) and key != previous
            if whole and place and load32(node) >> _SIZE_BITS == 0:
                directory[key] = place << _SIZE_BITS | load32(node)
            previous = key

    def _entry(self, segment: int, probe: np.record) -> int:
        if probe.first_key != probe.last_key or probe.first_key >= self.numbered_keys:
            return 0
        return pointer(self.directories[segment], np.int64)[probe.first_key]

    @step
    def _prefetch_later(self, probes: np.ndarray) -> None:
        """Their turn comes when those of the first segment have been scanned."""
        for segment in range(1, len(self.guards)):
            for i in range(min(len(probes), _PREFETCHED)):
                entry = max(0, self._entry(segment, probes[i]))
                for line in range(0, min(entry & (1 << _SIZE_BITS) - 1, _LATER_BYTES), 64):
                    prefetch(self.guards[segment].address + (entry >> _SIZE_BITS) + line)

    @step
    def seek(self, segment: int, probes: np.ndarray) -> None:
        """Put each probe on its first record, and have those on their way from the disk.

        One whose keys have no record is left on a later record, or past the end.
        """
        guard = self.guards[segment]
        for i in range(len(probes)):
            probe, entry = probes[i], self._entry(segment, probes[i])
            if entry == EMPTY:
                self.start(segment, probe, 0)
                probe.state = PAST_END
            elif entry:
                probe.state, probe.filed_under = FOUND, last_posting(probe.first_key)
                probe.address = guard.address + (entry >> _SIZE_BITS)
                probe.length = entry & (1 << _SIZE_BITS) - 1
            else:
                self.start(segment, probe, posting(probe.first_key, 0))
        for _ in range(_MAX_DEPTH):
            descending = False
            for i in range(len(probes)):
                if probes[i].state == _DESCENDING:
                    self._descend(segment, probes[i], self.numbered_keys > 0)
                    descending |= probes[i].state == _DESCENDING
            self.read_ahead(segment, probes)
            if not descending:
                if segment == 0 and self.numbered_keys:
                    self._prefetch_later(probes)
                return
        for i in range(len(probes)):
            probes[i].state = BROKEN

    @step
    def read_ahead(self, segment: int, probes: np.ndarray) -> None:
        soon = min(len(probes), _PREFETCHED if self.numbered_keys else len(probes))
        for i in range(soon):
            prefetch(probes[i].address)
            prefetch(probes[i].address + 64)
        first, last = probes[0].address, probes[soon - 1].address
        self.coldness = coldness_after(self.coldness, first, last)
        for i in range(len(probes) if self.coldness else 0):
            if i == 0 or probes[i].address != probes[i - 1].address:
                read_soon(self.guards[segment], probes[i].address, probes[i].length)

    def holds(self, segment: int, probe: np.record) -> bool:
        """Whether the probe stands on a record that can be read."""
        if probe.state == FOUND and not is_intact(
            self.guards[segment], probe.address, probe.length
        ):
            probe.state = BROKEN
        return probe.state == FOUND

    def advance(self, segment: int, probes: np.ndarray) -> None:
        """Move the first of `probes` on to its next record, if its keys may go on."""
        if probes[0].filed_under >= last_posting(probes[0].last_key):
            probes[0].state = PAST_END
        else:
            self._advance(segment, probes)

    @step
    def _advance(self, segment: int, probes: np.ndarray) -> None:
        probe = probes[0]
        self.start(segment, probe, probe.filed_under + 1)
        for _ in range(_MAX_DEPTH):
            if probe.state != _DESCENDING:
                self.read_ahead(segment, probes[:1])
                return
            self._descend(segment, probe, False)
        probe.state = BROKEN


@kernel
def list_records(tables: Tables, segment: int, probes: np.ndarray) -> int:
    """Move the first probe on, and leave a copy on each record. Return how many, or -1 if broken.

    It starts from a place of -1.
    """
    for count in range(len(probes) - 1):
        tables.advance(segment, probes)
        if not tables.holds(segment, probes[0]):
            broken, probes[0].filed_under = probes[0].state == BROKEN, last_posting(LAST_KEY)
            return -1 if broken else count
        probes[count + 1] = probes[0]
    return len(probes) - 1
