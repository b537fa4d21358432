"""One attribute of every row, read through its checksums."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bigLSH.kernels.rows import READ_TOGETHER, Rows, as_rows, read_ahead
from bigLSH.sets import Points, Sets
from bigLSH.store import disk
from bigLSH.store.manifest import Column
from bigLSH.store.snapshot import Snapshot
from bigLSH.store.sums import Guarded


def _opened(stored: list[tuple[Column, Guarded]], absent: Points) -> tuple[Any, Rows]:
    arrays = [own.data.view(of.dtype).reshape(of.rows, *of.row_shape) for of, own in stored]
    points: Any = Sets(*arrays) if arrays[1:] else arrays[0] if arrays else absent
    rows = as_rows(points)
    for place, (_, guarded) in enumerate(stored):
        rows.guards[place] = guarded.guard[0]
    return points, rows


class Attribute:
    def __init__(self, snapshot: Snapshot, roles: tuple[str, str], absent: Points) -> None:
        """`absent` stands for it while it has no column."""
        columns = snapshot.manifest.columns
        stored = [(columns[role], snapshot.column(role)) for role in roles if role in columns]
        self._snapshot, self._guarded = snapshot, [guarded for _, guarded in stored]
        # `rows` are for kernels, which check what they read.
        key = roles, isinstance(absent, Sets), *self._guarded
        self.unchecked, self.rows = snapshot.once(key, partial(_opened, stored, absent))

    def _check(self, firsts: np.ndarray, run: int) -> None:
        if not read_ahead(self.rows, firsts, run, True):
            raise self._snapshot.damage()
        if (
            isinstance(self.unchecked, Sets) and self._guarded
        ):  # a large format 1 column is unguarded
            starts, ends = self.unchecked.offsets[firsts], self.unchecked.offsets[firsts + run]
            if ((starts < 0) | (ends < starts) | (ends > len(self.unchecked.values))).any():
                raise disk.damaged(self._guarded[1].path, "is changed")

    def take(self, rows: np.ndarray) -> Any:
        """Copies of some rows, read ahead together."""
        rows = np.array(rows, np.int64)
        for start in range(0, len(rows), READ_TOGETHER):
            self._check(rows[start : start + READ_TOGETHER], 1)
        return self.unchecked[rows]

    def run(self, rows: range) -> Any:
        """Consecutive rows, which may be the mapped ones themselves: not to be changed or kept."""
        if isinstance(self.unchecked, Sets):
            self.read_ahead(rows)
            return self.take(np.arange(rows.start, rows.stop))
        self._check(np.array([rows.start]), len(rows))
        return self.unchecked[rows.start : rows.stop]

    def span(self, rows: range) -> tuple[np.ndarray, np.ndarray]:
        """Of consecutive ragged rows: all the mapped values, and these rows' offsets in them."""
        self._check(np.array([rows.start]), len(rows))
        return self.unchecked.values, self.unchecked.offsets[rows.start : rows.stop + 1]

    def read_ahead(self, rows: range) -> None:
        if count := len(range(rows.start, min(rows.stop, len(self.unchecked)))):
            read_ahead(self.rows, np.array([rows.start]), count, False)

    def runs(self, rows: range, size: int, more: int = 0) -> Iterator[range]:
        """Split rows into ranges of about `size` bytes, counting `more` bytes for each row."""
        start, stride = rows.start, self.rows.stride
        while start < rows.stop:
            count = min(rows.stop - start, max(1, size // (stride + more)))
            if isinstance(self.unchecked, Sets):  # unchecked offsets can only misjudge the sizes
                offsets = self.unchecked.offsets[start : start + count + 1]
                sizes = stride * (offsets[1:] - offsets[0]) + (8 + more) * np.arange(1, count + 1)
                count = max(1, int(np.searchsorted(sizes, size, "right")))
            yield range(start, start + count)
            start += count
