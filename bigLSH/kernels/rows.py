"""Rows of any stored type, as bytes, so that one compiled kernel serves all the types."""

import numpy as np

from bigLSH.kernels.checksums import is_intact, unguarded
from bigLSH.kernels.paging import coldness_after, read_soon
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.machine import address_of, load64, prefetch
from bigLSH.kernels.simd.structs import Struct
from bigLSH.kernels.simd.wide import KINDS, UINT8
from bigLSH.sets import Points, Sets

_NO_OFFSETS, _BYTE = np.zeros(0, np.int64), np.dtype(np.uint8)
DATA, OFFSETS = range(2)
READ_TOGETHER = 4096  # rows


class Rows(Struct):
    data: np.ndarray  # uint8, flat
    offsets: np.ndarray  # for ragged rows: where each starts, in strides
    stride: int  # the bytes of a row, or of one value of a ragged row
    kind: int
    guards: np.ndarray  # of DATA and OFFSETS
    coldness: int = 0

    def address(self, row: int) -> int:
        """Kept inside the data, so that a damaged offset cannot lead outside its mapping."""
        if len(self.offsets):
            start = min(max(self.offsets[row] * self.stride, 0), len(self.data))
            return address_of(self.data) + start
        return address_of(self.data) + row * self.stride

    def length(self, row: int) -> int:
        """In bytes."""
        if len(self.offsets):
            return max(0, self.address(row + 1) - self.address(row))
        return self.stride

    def prefetch(self, row: int) -> None:
        start = self.address(row)
        for at in range(start, start + self.length(row), 64):
            prefetch(at)

    @step
    def are_intact(self, start: int, stop: int) -> bool:
        if len(self.offsets):
            offsets = address_of(self.offsets) + 8 * start
            if not is_intact(self.guards[OFFSETS], offsets, 8 * (stop - start + 1)):
                return False
        first = self.address(start)
        return is_intact(self.guards[DATA], first, self.address(stop) - first)

    @step
    def read_ahead(self, rows: np.ndarray, run: int) -> None:
        """If the file is not in memory, start reading `run` rows from each of these."""
        if len(rows):
            first, last = self.address(rows[0]), self.address(rows[len(rows) - 1] + run - 1)
            end = address_of(self.data) + len(self.data) - 1  # an empty row may lie past it
            if len(self.data):
                self.coldness = coldness_after(self.coldness, min(first, end), min(last, end))
        for i in range(len(rows) if self.coldness else 0):
            first = self.address(rows[i])
            read_soon(self.guards[DATA], first, self.address(rows[i] + run) - first)


@kernel
def read_ahead(stored: Rows, rows: np.ndarray, run: int, check: bool) -> bool:
    """Start reading `run` rows from each of `rows`, and tell whether they pass the `check`."""
    stored.read_ahead(rows, run)
    for i in range(len(rows) if check else 0):  # noqa: SIM110
        if not stored.are_intact(rows[i], rows[i] + run):
            return False
    return True


@kernel
def read_ids(stored: Rows, first: int, rows: np.ndarray, out: np.ndarray) -> bool:
    """Rows before `first` are their own ids. Tell whether those of the others are intact."""
    for start in range(0, len(rows), READ_TOGETHER):
        own = rows[start : start + READ_TOGETHER]
        places = out[start : start + READ_TOGETHER]
        for i in range(len(own)):
            places[i] = max(own[i] - first, 0)
            if places[i] >= len(stored.data) >> 3:
                return False
            prefetch(stored.address(places[i]))
        stored.read_ahead(places, 1)
        for i in range(len(own)):
            if not stored.are_intact(places[i], places[i] + 1):
                return False
            places[i] = own[i] if own[i] < first else load64(stored.address(places[i]))
    return True


@kernel
def read_spans(stored: Rows, rows: np.ndarray, spans: np.ndarray) -> bool:
    """Write where each of some ragged rows starts and ends. Tell whether they are intact."""
    offsets = stored.offsets
    for start in range(0, len(rows), READ_TOGETHER):
        own = rows[start : start + READ_TOGETHER]
        for i in range(len(own)):
            if not 0 <= own[i] < len(offsets) - 1:
                return False
            prefetch(stored.address(own[i]))
        stored.read_ahead(own, 1)
        for i in range(len(own)):
            first, end = offsets[own[i]], offsets[own[i] + 1]
            is_within = 0 <= first <= end <= len(stored.data)
            if not (is_within and stored.are_intact(own[i], own[i] + 1)):
                return False
            spans[start + i, 0], spans[start + i, 1] = first, end
    return True


def as_buffers(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """The `data` and `offsets` of Rows."""
    if isinstance(points, Sets):
        return _plain(points.values).view(np.uint8), _plain(points.offsets)
    return _plain(points).ravel().view(_BYTE), _NO_OFFSETS


def _plain(array: np.ndarray) -> np.ndarray:
    """numba would compile a kernel again for a strided or read-only array."""
    return array if array.flags.carray else array.copy()


def as_rows(points: Points, guards: np.ndarray | None = None) -> Rows:
    values = points.values if isinstance(points, Sets) else points
    stride = values.itemsize * (values.shape[1] if values.ndim > 1 else 1)
    kind = KINDS.get(values.dtype, UINT8)
    return Rows(*as_buffers(points), stride, kind, unguarded(2) if guards is None else guards)
