"""A set of rows as bits, lowest first. Rows past the end of its bytes are not in it."""

import numpy as np

from bigLSH.kernels.simd.compiler import kernel
from bigLSH.kernels.simd.machine import popcount, trailing_zeros
from bigLSH.kernels.simd.structs import Struct

_BATCH = 1 << 16
_USUAL_BITS = 3  # of a word: so many places are written in any case, which spares a branch


@kernel
def _set_bits(words: np.ndarray, places: np.ndarray) -> None:
    count = 0
    for at in range(len(words)):
        word, found = words[at], popcount(words[at])
        for i in range(max(found, _USUAL_BITS)):
            places[count + i], word = 64 * at + trailing_zeros(word), word & word - 1
        count += found


class RowBitmap(Struct):
    bits: np.ndarray

    @classmethod
    def empty(cls, rows: int) -> "RowBitmap":
        return cls(np.zeros(-(-rows // 8), np.uint8))

    def widened(self, rows: int) -> "RowBitmap":
        """A copy with room for so many."""
        wider = RowBitmap.empty(rows)
        wider.bits[: len(self.bits)] = self.bits
        return wider

    def has(self, row: int) -> bool:
        return row >> 3 < len(self.bits) and self.bits[row >> 3] >> (row & 7) & 1 == 1

    def lacks(self, rows: np.ndarray) -> np.ndarray:
        if not len(self.bits):
            return np.ones(len(rows), bool)
        return self.bits[rows >> 3] >> (rows & 7) & 1 == 0

    def count_others(self) -> int:
        words, rest = np.split(self.bits, [len(self.bits) // 8 * 8])
        ones = int(np.bitwise_count(words.view(np.uint64)).sum()) + int.from_bytes(rest).bit_count()
        return 8 * len(self.bits) - ones

    def others(self, count: int | None = None) -> np.ndarray:
        """The rows within its bytes that it lacks, whose `count` may be known."""
        words = ~np.pad(self.bits, (0, -len(self.bits) % 8), constant_values=255).view(np.int64)
        count = self.count_others() if count is None else count
        _set_bits(words, rows := np.empty(count + _USUAL_BITS, np.int64))
        return rows[:count]

    def add(self, rows: np.ndarray) -> None:
        """Distinct rows that it lacks: adding their bits sets them, and is NumPy's fast way."""
        for start in range(0, len(rows), _BATCH):
            own = rows[start : start + _BATCH]
            np.add.at(self.bits, own >> 3, (1 << (own & 7)).astype(np.uint8))
