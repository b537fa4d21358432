"""The deleted rows as a bitmap, at a cost that follows the new deletions and not all of them."""

import zlib
from pathlib import Path

import numpy as np

from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.store import integrity
from bigLSH.store.manifest import Column

_REMEMBERED = 2  # an index's own, and those of the copy that is to replace it
_SPARE_BYTES = 4096  # so that rows can be added with no new bitmap


class Tombstones:
    """The bitmaps made last, which never change. Threads may share it."""

    def __init__(self) -> None:
        self._made: dict[str, tuple[Column, np.ndarray]] = {}

    def bitmap(self, folder: Path, column: Column, deleted: np.ndarray, rows: int) -> RowBitmap:
        """Of `rows` rows, from the unchecked contents of the column."""
        known, bits = self._made.get(column.name) or (None, np.zeros(0, np.uint8))
        size, done = -(-rows // 8), known.rows if known else 0
        is_older = done > len(deleted)
        # If the checksums agree, the column has only grown, and what is new is intact.
        found = known and zlib.crc32(deleted[done:].data, known.checksum)
        if is_older or found != column.checksum:
            integrity.check(folder, column, deleted.view(np.uint8))
            bits, done = bits[:0], 0
        if done < len(deleted) or size > len(bits):
            bits = np.concatenate(
                [bits[:size], np.zeros(size + _SPARE_BYTES - len(bits[:size]), "u1")]
            )
            RowBitmap(bits).add(deleted[done:])
            if not is_older:
                others = [own for own in self._made.items() if own[0] != column.name]
                self._made = dict([*others, (column.name, (column, bits))][-_REMEMBERED:])
        return RowBitmap(bits[:size])
