"""A criterion as the kernels take it: the rows that it hides, or a list of the few that pass."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigLSH.dataset.dataset import Dataset
from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.request import NEVER, NO_ROWS, Selection
from bigLSH.searching.criteria import Criterion

_LISTED_SHARE, _ALWAYS_LISTED = 1 / 16, 1024  # a list takes 64 bits for each row that passes
_BLOCK_ROWS = 1 << 16


@dataclass
class Passing:
    """The rows of one commit that may answer."""

    selection: Selection
    is_whole: bool = True  # else time ran out, and more rows may pass
    plans: dict[Any, Any] = field(default_factory=dict)


class RowFilter:
    """It holds no commit, so it keeps no replaced file on the disk."""

    def __init__(self, criterion: Criterion, block_bytes: int) -> None:
        self.criterion, self._block_bytes = criterion, block_bytes
        self._last: tuple[weakref.ref[Dataset], Passing] | None = None

    def passing(self, data: Dataset, deadline: int = NEVER) -> Passing:
        if (last := self._last) and last[0]() is data:
            return last[1]
        known, bits = self.criterion.marks(data, deadline, self._block_bytes)
        masked = ~bits
        masked[-(-known // 8) :] = 255
        if known % 8:
            masked[known // 8] |= 255 << known % 8 & 255
        if len(data.deleted.bits):
            masked |= data.deleted.bits
        found = Passing(_selection(RowBitmap(masked), known), known == data.manifest.rows)
        if found.is_whole:
            self._last = weakref.ref(data), found
        return found

    def row_blocks(self, data: Dataset) -> Iterator[np.ndarray]:
        return _unmasked_blocks(self.passing(data).selection.masked, data.manifest.rows)


def _unmasked_blocks(masked: RowBitmap, rows: int) -> Iterator[np.ndarray]:
    for start in range(0, rows, _BLOCK_ROWS):
        stop = min(rows, start + _BLOCK_ROWS)
        if not len(masked.bits):
            yield np.arange(start, stop)
            continue
        found = start + RowBitmap(masked.bits[start // 8 :][: _BLOCK_ROWS // 8]).others()
        yield found[found < stop]


def first_admitted(data: Dataset, selection: Selection, count: int) -> np.ndarray:
    """The first `count` rows that it admits."""
    if selection.only_listed:
        return selection.listed[:count]
    found = NO_ROWS
    for rows in _unmasked_blocks(selection.masked, data.manifest.rows):
        found = np.r_[found, np.setdiff1d(rows, selection.listed, assume_unique=True)]
        if len(found) >= count:
            break
    return found[:count]


def _selection(masked: RowBitmap, rows: int) -> Selection:
    count = masked.count_others()
    if count > max(_ALWAYS_LISTED, _LISTED_SHARE * rows):
        return Selection(masked, unmasked=count)
    return Selection(masked, masked.others(count), True, unmasked=count)


def of_rows(data: Dataset, rows: np.ndarray) -> Selection:
    """Of just these live rows, which ascend."""
    if len(rows) <= max(_ALWAYS_LISTED, _LISTED_SHARE * data.manifest.rows):
        return Selection(data.deleted, rows, True)
    passing = RowBitmap.empty(data.manifest.rows)
    passing.add(rows)
    return Selection(RowBitmap(~passing.bits), unmasked=len(rows))
