"""Exact distances from a query to a stored row. Vectors are compared in float64."""

import math

import numpy as np

from bigLSH.kernels.rows import FLOAT64, Rows, load_wide
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.lanes import LANES, absolute, equal_pairs, multiply_add, splat_wide, total
from bigLSH.kernels.simd.machine import load8, load64, pointer, popcount
from bigLSH.kernels.simd.structs import Struct

_NEARLY_PARALLEL = 1e-5  # below this, rounding leaves 1 - cos fewer than ten digits
_PARALLEL = 1e-29  # what rounding can leave between a row and a multiple of it


class Distance(Struct):
    dim: int
    least: float = 0.0  # no distance is below this

    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        """`query` is the address of float64 values, packed bits or a sorted set."""
        raise NotImplementedError


@step
def _squared_gap(query: int, query_scale: float, kind: int, values: int, dim: int) -> float:
    sums, scale = splat_wide(0.0), splat_wide(query_scale)
    for i in range(0, dim, LANES):
        gap = load_wide(kind, values, i, dim) - scale * load_wide(FLOAT64, query, i, dim)
        sums = multiply_add(gap, gap, sums)
    return total(sums)


class Euclidean(Distance):
    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        return math.sqrt(_squared_gap(query, 1.0, points.kind, points.address(row), self.dim))


class Manhattan(Distance):
    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        kind, values, dim, sums = points.kind, points.address(row), self.dim, splat_wide(0.0)
        for i in range(0, dim, LANES):
            gap = load_wide(kind, values, i, dim) - load_wide(FLOAT64, query, i, dim)
            sums = sums + absolute(gap)
        return total(sums)


class Dot(Distance):
    """-(q . x), so that the nearest is still the least."""

    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        kind, values, dim, sums = points.kind, points.address(row), self.dim, splat_wide(0.0)
        for i in range(0, dim, LANES):
            value = load_wide(kind, values, i, dim)
            sums = multiply_add(value, load_wide(FLOAT64, query, i, dim), sums)
        return 0.0 - total(sums)


class Cosine(Distance):
    """1 - cos. A zero vector is 0 from another zero vector, and 1 from all else."""

    def between(self, query: int, query_bytes: int, points: Rows, row: int) -> float:
        kind, values, dim = points.kind, points.address(row), self.dim
        products = row_squares = query_squares = splat_wide(0.0)
        for i in range(0, dim, LANES):
            value, asked = load_wide(kind, values, i, dim), load_wide(FLOAT64, query, i, dim)
            products = multiply_add(value, asked, products)
            row_squares = multiply_add(value, value, row_squares)
            query_squares = multiply_add(asked, asked, query_squares)
        row_norm, query_norm = math.sqrt(total(row_squares)), math.sqrt(total(query_squares))
        if row_norm == 0 or query_norm == 0:
            return 0.0 if row_norm == query_norm else 1.0
        distance = 1.0 - total(products) / (row_norm * query_norm)
        if distance > _NEARLY_PARALLEL:
            return min(2.0, distance)
        # Between unit vectors 1 - cos is half the squared distance, in which nothing cancels.
        distance = _squared_gap(query, row_norm / query_norm, kind, values, dim)
        distance /= 2 * row_norm * row_norm
        return 0.0 if distance < _PARALLEL else distance


class Hamming(Distance):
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


class Jaccard(Distance):
    """1 - J. The empty set is 0 from itself, and 1 from all else."""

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
