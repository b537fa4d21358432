"""What a batch of queries asks, and which rows may answer."""

import math

import numpy as np

from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.simd.compiler import step
from bigLSH.kernels.simd.structs import Struct

# What is wanted: the k nearest, all within the limit, or any one within it.
NEAREST, ALL, ANY = range(3)
NEVER = 2**63 - 1
NO_ROWS = np.zeros(0, np.int64)


class Selection(Struct):
    hidden: RowBitmap
    listed: np.ndarray = NO_ROWS  # sorted
    only_listed: bool = False  # otherwise the listed rows are excluded
    first_rows: np.ndarray = NO_ROWS  # empty, or the least row that each query accepts

    def admits(self, query: int, row: int) -> bool:
        if len(self.first_rows) and row < self.first_rows[query]:
            return False
        if self.hidden.has(row):
            return False
        return (len(self.listed) > 0 and self._lists(row)) == self.only_listed

    @step
    def _lists(self, row: int) -> bool:
        listed, low, high = self.listed, 0, len(self.listed)
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if listed[middle] < row else (low, middle)
        return low < len(listed) and listed[low] == row


class Request(Struct):
    wanted: int
    selection: Selection
    recall: float
    guarantee: bool = False
    k: int = 1  # unused when ALL are wanted
    limit: float = math.inf  # nothing further is returned
    c: float = 1.0  # only rows within (the current bound) / c are promised
    most_far: int = NEVER  # give up after this many rows beyond the limit
    deadline: int = NEVER  # on CLOCK_MONOTONIC, in nanoseconds
    threads: int = 1
    limits: np.ndarray = np.zeros(0)  # empty, or one for each query in place of `limit`

    def limit_for(self, query: int) -> float:
        return self.limits[query] if len(self.limits) else self.limit
