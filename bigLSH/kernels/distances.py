"""Exact distances from a query to a stored row. Vectors are compared in float64."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from bigLSH.kernels.compiler import kernel, step, summing, with_methods
from bigLSH.kernels.lanes import equal_pairs
from bigLSH.kernels.machine import load8, load64, pointer, popcount
from bigLSH.kernels.rows import Rows, widen

_NEARLY_PARALLEL = 1e-5  # below this, rounding leaves 1 - cos fewer than ten digits
_PARALLEL = 1e-29  # what rounding can leave between a row and a multiple of it


class Distance(Protocol):
    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        """`query` is the address of float64 values, packed bits or a sorted set."""


@summing
def _euclidean(values: Any, query: Any, dim: int) -> float:
    squares = 0.0
    for i in range(dim):
        difference = widen(values[i]) - query[i]
        squares += difference * difference
    return math.sqrt(squares)


@summing
def _manhattan(values: Any, query: Any, dim: int) -> float:
    total = 0.0
    for i in range(dim):
        total += abs(widen(values[i]) - query[i])
    return total


@summing
def _products(values: Any, query: Any, dim: int) -> tuple[float, float, float]:
    # One loop sums all three in one order, so a row is exactly 0 from itself.
    both = row_only = query_only = 0.0
    for i in range(dim):
        value = widen(values[i])
        both += value * query[i]
        row_only += value * value
        query_only += query[i] * query[i]
    return both, row_only, query_only


@summing
def _squared_gap(values: Any, query: Any, query_scale: float, dim: int) -> float:
    squares = 0.0
    for i in range(dim):
        difference = widen(values[i]) - query_scale * query[i]
        squares += difference * difference
    return squares


@step
def _shared_values(left_at: int, left_count: int, right_at: int, right_count: int) -> int:
    left, right = pointer(left_at, np.int64), pointer(right_at, np.int64)
    i = j = shared = 0
    # Eight against eight at a time is more comparisons than a merge, but none waits for another.
    while i + 8 <= left_count and j + 8 <= right_count:
        shared += equal_pairs(left_at + 8 * i, right_at + 8 * j)
        a, b = left[i + 7], right[j + 7]
        i += 8 * (a <= b)
        j += 8 * (b <= a)
    while i < left_count and j < right_count:
        a, b = left[i], right[j]
        shared += a == b
        i += a <= b
        j += b <= a
    return shared


@with_methods
class Euclidean(NamedTuple):
    dim: int

    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        return points.visit(row, self, pointer(query, np.float64))

    def on_values(self, values: Any, argument: Any) -> float:
        return _euclidean(values, argument, self.dim)


@with_methods
class Manhattan(NamedTuple):
    dim: int

    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        return points.visit(row, self, pointer(query, np.float64))

    def on_values(self, values: Any, argument: Any) -> float:
        return _manhattan(values, argument, self.dim)


@with_methods
class Cosine(NamedTuple):
    """1 - cos. A zero vector is 0 from another zero vector, and 1 from all else."""

    dim: int

    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        return points.visit(row, self, pointer(query, np.float64))

    def on_values(self, values: Any, argument: Any) -> float:
        both, row_only, query_only = _products(values, argument, self.dim)
        if row_only == 0 or query_only == 0:
            return 0.0 if row_only == query_only else 1.0
        norms = math.sqrt(row_only * query_only)
        if norms < 1e-150:  # the product underflowed
            norms = row_only * math.sqrt(query_only / row_only)
        distance = 1.0 - both / norms
        if distance > _NEARLY_PARALLEL:
            return min(2.0, distance)
        # Between unit vectors 1 - cos is half the squared distance, in which nothing cancels.
        query_scale = math.sqrt(row_only) / math.sqrt(query_only)
        distance = _squared_gap(values, argument, query_scale, self.dim) / (2 * row_only)
        return 0.0 if distance < _PARALLEL else distance


@with_methods
class Hamming(NamedTuple):
    dim: int

    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        address = points.address(row)
        differing = at = 0
        while at + 8 <= query_bytes:
            differing += popcount(load64(query + at) ^ load64(address + at))
            at += 8
        while at < query_bytes:
            differing += popcount(load8(query + at) ^ load8(address + at))
            at += 1
        return float(differing)


@with_methods
class Jaccard(NamedTuple):
    """1 - J. The empty set is 0 from itself, and 1 from all else."""

    dim: int

    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        left, right = query_bytes >> 3, points.length(row) >> 3
        shared = _shared_values(query, left, points.address(row), right)
        union = left + right - shared
        # One division, so that 1/5 is exactly the 0.2 that users write.
        return (union - shared) / union if union else 0.0


@kernel
def all_distances(metric: Distance, queries: Rows, points: Rows, out: np.ndarray) -> None:
    """out[i, j] is the distance from query i to point j."""
    for row in range(out.shape[1]):
        for i in range(out.shape[0]):
            out[i, row] = metric.between(queries.address(i), queries.length(i), points, row)
