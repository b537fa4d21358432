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


@step
def _holds(ascending: np.ndarray, low: int, end: int, row: int) -> bool:
    high = end
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] < row else (low, middle)
    return low < end and ascending[low] == row


class Selection(Struct, is_constant=True):
    masked: RowBitmap  # deleted, or refused by a filter
    listed: np.ndarray = NO_ROWS  # sorted
    only_listed: bool = False  # otherwise the listed rows are excluded
    first_rows: np.ndarray = NO_ROWS  # empty, or the least row that each query accepts
    unmasked: int = NEVER  # how many rows are not masked, where a filter has counted them
    barred: np.ndarray = NO_ROWS  # sorted runs of rows, each excluded for one query
    barred_runs: np.ndarray = np.zeros((0, 2), np.int64)  # empty, or each query's start and end

    def admits(self, query: int, row: int) -> bool:
        if len(self.first_rows) and row < self.first_rows[query]:
            return False
        runs, listed = self.barred_runs, self.listed
        if len(runs) and _holds(self.barred, runs[query, 0], runs[query, 1], row):
            return False
        if (len(listed) > 0 and _holds(listed, 0, len(listed), row)) != self.only_listed:
            return False
        return not self.masked.has(row)

    def measured(self, rows: int) -> int:
        """How many of an index's rows a scan measures, at most."""
        return len(self.listed) if self.only_listed else min(rows, self.unmasked)

    def available(self, live_rows: int) -> int:
        """How many rows it admits, before each query's own exclusions."""
        return self.measured(live_rows) - (0 if self.only_listed else len(self.listed))

    def for_queries(self, chosen: np.ndarray) -> "Selection":
        """For a batch of just these queries."""
        each = {name: getattr(self, name) for name in ("first_rows", "barred_runs")}
        return self.replace(**{name: own[chosen] for name, own in each.items() if len(own)})


class Request(Struct, is_constant=True):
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
    places: np.ndarray = NO_ROWS  # in a join: each query's place on its side

    def for_queries(self, chosen: np.ndarray) -> "Request":
        places = self.places[chosen] if len(self.places) else NO_ROWS
        return self.replace(selection=self.selection.for_queries(chosen), places=places)

    def limit_for(self, query: int) -> float:
        return self.limits[query] if len(self.limits) else self.limit
