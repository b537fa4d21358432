"""The rows that each query of a wave has met, between their codes and their exact distances."""

import numpy as np

from bigLSH.kernels.heap import entry, priority_of, push, replace_least
from bigLSH.kernels.paging import sparsely_used
from bigLSH.kernels.simd.compiler import inline, step
from bigLSH.kernels.simd.machine import address_of, prefetch
from bigLSH.kernels.simd.structs import Struct

# The least reach at which a row passes the scan of its `coarse` code, and then of its `fine` one.
# `turn` and `key` are those of the probe that first met it, and `once` tells that no other has.
CANDIDATE = np.dtype(
    [("row", "u4"), ("turn", "u2"), ("once", "u2"), ("key", "f4"), ("coarse", "f4"), ("fine", "f4")]
)
_LAST_TURN = 0xFFFF
# The state of one query. It owns the candidates from `first` to `end`, and has used them up to
# `next`; those before `ranked` have had their exact distances.
SLOT = np.dtype(
    [
        *((name, "i8") for name in ("number", "query", "outcome", "admitted", "refused")),
        *((name, "i8") for name in ("first", "ranked", "next", "end", "estimates", "mask")),
        *((name, "i8") for name in ("probes", "postings", "fetched", "far")),
        ("reach", "f8"),
    ]
)
_FIRST_SET_SLOTS = 1024
LEAST_ROOM = _FIRST_SET_SLOTS // 2


@inline
def _cell(row: int, mask: int) -> int:
    return (row * 0x61C88647 >> 16) & mask


@inline
def _first_place(met: np.ndarray, seen: np.ndarray, mask: int, place: int) -> int:
    """Where the row at `place` was first met. If nowhere else, `seen` learns of it."""
    row = int(np.int64(met[place].row))
    cell = _cell(row, mask)
    while True:
        held = np.int64(seen[cell])
        held += (place + 1) * (held == 0)
        if met[held - 1].row == row:
            seen[cell] = held
            return int(held) - 1
        cell = (cell + 1) & mask


class Candidates(Struct):
    met: np.ndarray
    seen: np.ndarray  # for each slot, a growing hash table of its candidates' places + 1
    estimates: np.ndarray  # a heap for each slot, of its least upper estimates, negated

    @classmethod
    def with_room(cls, size: int) -> "Candidates":
        met, seen = sparsely_used(size, CANDIDATE), sparsely_used(2 * size, np.uint32)
        return cls(met, seen, sparsely_used(size, np.int64))

    @step
    def clear(self, slot: np.record, expected: int) -> None:
        slot.next = slot.ranked = slot.first
        slot.mask = _FIRST_SET_SLOTS - 1
        while slot.mask < 8 * expected and slot.mask < slot.end - slot.first:
            slot.mask = 2 * slot.mask + 1
        self.seen[2 * slot.first : 2 * slot.first + slot.mask + 1] = 0

    @step
    def add(
        self,
        slot: np.record,
        probe: np.record,
        rows: np.ndarray,
        entries: np.ndarray,
        repeats: bool,
    ) -> int:
        """Take up the rows that are new, keep only their `entries`, and return how many they are.

        Whether a row is new cannot be predicted, and so no branch asks.
        """
        start = count = slot.next - slot.first
        while repeats and 4 * (count + len(rows)) > slot.mask and slot.mask < slot.end - slot.first:
            self._grow(slot)
        met, seen, mask = self.met[slot.first :], self.seen[2 * slot.first :], slot.mask
        turn, key = min(probe.turn, _LAST_TURN), probe.key
        for i in range(len(rows) if repeats else 0):
            prefetch(address_of(seen) + 4 * _cell(rows[i], mask))
        for i in range(len(rows)):
            own, place = met[count], count
            own.row, own.turn, own.key, own.coarse = rows[i], turn, key, priority_of(entries[i])
            if repeats:
                place = _first_place(met, seen, mask, count)
            met[place].once = place == count
            entries[count - start] = entries[i]
            count += place == count
        slot.next, slot.admitted = slot.first + count, slot.admitted + count - start
        return count - start

    @step
    def _grow(self, slot: np.record) -> None:
        met, seen = self.met[slot.first :], self.seen[2 * slot.first :]
        slot.mask = min(4 * slot.mask + 3, 2 * (slot.end - slot.first) - 1)
        seen[: slot.mask + 1] = 0
        for place in range(slot.next - slot.first):
            _first_place(met, seen, slot.mask, place)

    @step
    def estimate(self, slot: np.record, k: int, reach: float) -> None:
        """Note that a row is about this near at most. The k-th least of these bounds the query."""
        heap = self.estimates[slot.first :]
        if slot.estimates == k:
            replace_least(heap, k, -entry(reach, 0))
        else:
            push(heap, slot.estimates, -entry(reach, 0))
            slot.estimates += 1
        if slot.estimates == k:
            slot.reach = min(slot.reach, priority_of(-heap[0]))
