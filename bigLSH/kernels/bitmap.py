"""A set of rows as bits, lowest first. Rows past the end of its bytes are not in it."""

import numpy as np

from bigLSH.kernels.simd.structs import Struct

_BATCH = 1 << 16


class RowBitmap(Struct):
    bits: np.ndarray

    @classmethod
    def empty(cls, rows: int) -> "RowBitmap":
        return cls(np.zeros(-(-rows // 8), np.uint8))

    def has(self, row: int) -> bool:
        return row >> 3 < len(self.bits) and self.bits[row >> 3] >> (row & 7) & 1 == 1

    def lacks(self, rows: np.ndarray) -> np.ndarray:
        if not len(self.bits):
            return np.ones(len(rows), bool)
        return self.bits[rows >> 3] >> (rows & 7) & 1 == 0

    def others(self) -> np.ndarray:
        """The rows within its bytes that it lacks. Fast where it lacks few."""
        places = np.flatnonzero(self.bits != 255)
        bits = np.flatnonzero(np.unpackbits(~self.bits[places], bitorder="little").view(bool))
        return places[bits >> 3] << 3 | bits & 7

    def add(self, rows: np.ndarray) -> None:
        """Distinct rows that it lacks: adding their bits sets them, and is NumPy's fast way."""
        for start in range(0, len(rows), _BATCH):
            own = rows[start : start + _BATCH]
            np.add.at(self.bits, own >> 3, (1 << (own & 7)).astype(np.uint8))
