"""Joining sets on their rarest members: the prefix filter (Bayardo, Ma and Srikant, 2007).

Put all members in one order, rare ones first. Sets that share o members share one among the first
n - o + 1 of each. At similarity t, o is at least tn, which gives a set's *prefix*; and for the
smaller set at least 2tn / (1 + t), which gives its shorter *head*. So one of two near sets has in
its head a member of the other's prefix, and what is common to many sets is seldom in a head.
With e *extra* members in both, they share e + 1 (Wang, Li and Feng, 2012).

A *sketch* has a bit flipped by each member. Two differ in no more bits than their sets do in
members (Sandes, Teodoro and Melo, 2020), which spares most candidates an exact distance.
"""

import math

import numpy as np

from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.distances import Jaccard
from bigLSH.kernels.probers.minhash import mix
from bigLSH.kernels.request import Selection
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.machine import address_of, pointer, popcount, prefetch
from bigLSH.kernels.simd.structs import Struct

LEVELS = 64
MOST_COUNT = 2**16 - 1
_LAST_BASE = 2**31
_SLACK = 1e-6  # so that rounding can only let more through


@inline
def _place(member: int, kind: int, places: int) -> int:
    """One of so many places, drawn afresh for each `kind` of use."""
    mixed = mix(np.uint64(member) + np.uint64(kind) * np.uint64(0x9E3779B97F4A7C15))
    return int(np.int64((mixed >> np.uint64(32)) * np.uint64(places) >> np.uint64(32)))


_HEAD, _TAIL, _COUNTER, _BIT = range(4)


class Prefixes(Struct):
    """Of rows that are known to be intact."""

    points: Rows
    metric: Jaccard
    radius: float
    extra: int
    levels: np.ndarray  # how common the members of each counter are, below LEVELS
    starts: np.ndarray  # of the lists in `filed`
    filed: np.ndarray  # ascending rows that have a member in their head, or in the rest of a prefix
    sketches: np.ndarray  # a row's size, and then its bits
    met: np.ndarray  # how far above `base`: the times that the present row has met each other
    prefix: np.ndarray  # scratch, for one row's
    ranks: np.ndarray  # scratch, for each level
    base: int = 0
    touched: int = 0
    sketched: int = 0
    measured: int = 0

    @step
    def cut(self, row: int) -> tuple[int, int]:
        """Fill `prefix`, and return the head's length and its own."""
        members, size = pointer(self.points.address(row), np.int64), self.points.length(row) >> 3
        levels, ranks, prefix, t = self.levels, self.ranks, self.prefix, 1 - self.radius
        if size == 0:  # near only to its like
            prefix[0] = 0
            return 1, 1
        head = min(size, size - math.ceil(2 * t / (1 + t) * size - _SLACK) + 1 + self.extra)
        length = min(size, size - math.ceil(t * size - _SLACK) + 1 + self.extra)
        ranks[:] = 0
        for i in range(size):
            ranks[levels[_place(members[i], _COUNTER, len(levels))]] += 1
        before = 0
        for level in range(len(ranks)):
            ranks[level], before = before, before + ranks[level]
        for i in range(size):  # in ascending order, which breaks ties alike in every set
            level = levels[_place(members[i], _COUNTER, len(levels))]
            prefix[min(ranks[level], length)] = members[i]
            ranks[level] += 1
        return head, length

    def list_of(self, place: int, kind: int) -> int:
        return _place(self.prefix[place], kind, len(self.starts) - 2)

    @step
    def next_candidate(self, at: int, end: int, needed: int) -> int:
        """Count the rows of `filed[at:end]`, up to the place of one that has been met enough."""
        filed, met, base = self.filed, self.met, self.base
        for place in range(at, end):
            row = np.uint64(filed[place])
            times = max(int(np.int64(met[row])), base) + 1
            met[row] = min(times, base + needed + 1)
            if times == base + needed:
                return place
        return end

    def may_be_near(self, row: int, other: int) -> bool:
        one, two = self.sketches[row], self.sketches[other]
        differing = 0
        for i in range(1, len(one)):
            differing += popcount(one[i] ^ two[i])
        most = self.radius / (2 - self.radius) * (one[0] + two[0]) + _SLACK
        return max(differing, abs(one[0] - two[0])) <= most


@kernel
def count_members(points: Rows, rows: np.ndarray, counts: np.ndarray) -> None:
    for row in rows:
        members = pointer(points.address(row), np.int64)
        for i in range(points.length(row) >> 3):
            place = _place(members[i], _COUNTER, len(counts))
            counts[place] += counts[place] < MOST_COUNT


@kernel
def file_rows(own: Prefixes, start: int, stop: int, masked: RowBitmap, counting: bool) -> None:
    """Count each list two places on. Once those are summed, filing leaves its start in place."""
    for row in range(start, stop):
        if masked.has(row):
            continue
        head, length = own.cut(row)
        for i in range(length):
            own.prefix[i] = own.list_of(i, _HEAD if i < head else _TAIL) + 1 + counting
            prefetch(address_of(own.starts) + 8 * own.prefix[i])
        for place in own.prefix[:length]:
            if not counting:
                own.filed[own.starts[place]] = row
            own.starts[place] += 1
        if counting:
            members, sketch = (
                pointer(own.points.address(row), np.int64),
                own.sketches[row],
            )
            sketch[0] = own.points.length(row) >> 3
            for i in range(sketch[0]):
                bit = _place(members[i], _BIT, 64 * (len(sketch) - 1))
                sketch[1 + (bit >> 6)] ^= 1 << (bit & 63)


@step
def _first_from(ascending: np.ndarray, low: int, high: int, row: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] < row else (low, middle)
    return low


@step
def _near(
    own: Prefixes,
    row: int,
    start: int,
    stop: int,
    selection: Selection,
    found: np.ndarray,
    distances: np.ndarray,
) -> int:
    """The rows in [start, stop) that are near this one, until `found` is full."""
    head, length = own.cut(row)
    filed, starts, count = own.filed, own.starts, 0
    shared = math.ceil((1 - own.radius) * (own.points.length(row) >> 3) - _SLACK)
    needed = max(1, min(1 + own.extra, shared))
    own.base += own.extra + 2
    if own.base > _LAST_BASE:
        own.met[:], own.base = 0, 0
    for i in range(length + head):
        prefetch(address_of(starts) + 8 * own.list_of(i % length, _HEAD if i < length else _TAIL))
    for i in range(length + head):
        place = own.list_of(i % length, _HEAD if i < length else _TAIL)
        prefetch(address_of(filed) + 4 * starts[place])
    for i in range(length + head):
        place = own.list_of(i % length, _HEAD if i < length else _TAIL)
        at = _first_from(filed, starts[place], starts[place + 1], start)
        end = _first_from(filed, at, starts[place + 1], stop)
        own.touched += end - at
        while at < end:
            at = own.next_candidate(at, end, needed) + 1
            if at > end:
                break
            other = int(np.int64(filed[at - 1]))
            own.sketched += 1
            if not (selection.admits(0, other) and own.may_be_near(row, other)):
                continue
            own.measured += 1
            distance = own.metric.of_row(own.points, row, own.points, other)
            if distance <= own.radius:
                found[count], distances[count] = other, distance
                count += 1
                if count == len(found):
                    return count
    return count


@kernel
def later_rows(
    own: Prefixes,
    rows: np.ndarray,
    start: int,
    stop: int,
    selection: Selection,
    most: int,
    most_work: int,
    counts: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
) -> int:
    """For each row, at `most` so many later ones in [start, stop). Return how many rows are done.

    It stops before a row whose answer may not have fitted, or once `most_work` rows were touched.
    """
    used, last_touch = 0, own.touched + most_work
    for i in range(len(rows)):
        room = min(most, len(found) - used)
        first = max(start, rows[i] + 1)
        counts[i] = _near(
            own, rows[i], first, stop, selection, found[used:][:room], distances[used:]
        )
        used += counts[i]
        if used == len(found):
            return i
        if own.touched > last_touch:
            return i + 1
    return len(rows)
