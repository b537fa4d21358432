"""The rows that each query of a wave has met, between their codes and their exact distances."""

import numpy as np

from bigLSH.kernels.heap import entry, priority_of, push, replace_least
from bigLSH.kernels.simd.compiler import step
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


class Candidates(Struct):
    met: np.ndarray
    seen: (
        np.ndarray
    )  # a hash table of its candidates' places + 1 for each slot, which doubles as it fills
    estimates: np.ndarray  # a heap for each slot, of its least upper estimates, negated

    @classmethod
    def with_room(cls, size: int) -> "Candidates":
        return cls(np.zeros(size, CANDIDATE), np.zeros(2 * size, np.uint32), np.zeros(size, "i8"))

    @step
    def clear(self, slot: np.record, expected: int) -> None:
        slot.next = slot.ranked = slot.first
        slot.mask = _FIRST_SET_SLOTS - 1
        while slot.mask < 4 * expected and slot.mask < slot.end - slot.first:
            slot.mask = 2 * slot.mask + 1
        self.seen[2 * slot.first : 2 * slot.first + slot.mask + 1] = 0

    def _cell_for(self, slot: np.record, row: int) -> int:
        """The place in `seen` that has the row, or else an empty one."""
        seen, met = self.seen[2 * slot.first :], self.met[slot.first :]
        place = (row * 0x61C88647 >> 16) & slot.mask
        while seen[place] and met[np.int64(seen[place]) - 1].row != row:
            place = (place + 1) & slot.mask
        return 2 * slot.first + place

    def is_new(self, slot: np.record, row: int) -> bool:
        """If it is, `add` must follow."""
        if 2 * (slot.next - slot.first) > slot.mask:
            self._grow(slot)
        cell = self._cell_for(slot, row)
        if self.seen[cell]:
            self.met[slot.first + np.int64(self.seen[cell]) - 1].once = 0
            return False
        self.seen[cell] = slot.next - slot.first + 1
        return True

    def add(self, slot: np.record, row: int, probe: np.record, coarse: float) -> None:
        candidate = self.met[slot.next]
        candidate.row, candidate.turn, candidate.once = row, min(probe.turn, _LAST_TURN), 1
        candidate.key, candidate.coarse = probe.key, coarse
        slot.next += 1
        slot.admitted += 1

    @step
    def _grow(self, slot: np.record) -> None:
        slot.mask = 2 * slot.mask + 1
        self.seen[2 * slot.first : 2 * slot.first + slot.mask + 1] = 0
        for i in range(slot.first, slot.next):
            self.seen[self._cell_for(slot, int(np.int64(self.met[i].row)))] = i + 1 - slot.first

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
