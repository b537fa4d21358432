"""Exact distances from a query to a stored row. Vectors are compared in float64."""

import math

import numpy as np

from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd import skipping, wide
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.lanes import LANES, equal_pairs, multiply_add, splat_wide, total
from bigLSH.kernels.simd.machine import address_of, load8, load64, pointer, popcount
from bigLSH.kernels.simd.structs import Struct
from bigLSH.kernels.simd.wide import FLOAT64, load_wide
from bigLSH.kernels.spaces import wide_dot

_NEARLY_PARALLEL = 1e-5  # below this, rounding leaves 1 - cos fewer than ten digits
_PARALLEL = 1e-29  # what rounding can leave between a row and a multiple of it
_REORDERED = 1e-9  # more than the order of a sum can change it by


@inline
def _layout(points: Rows, dim: int, rows: np.ndarray) -> tuple[int, int, int, int, int, int]:
    return points.kind, address_of(points.data), points.stride, dim, address_of(rows), len(rows)


class Distance(Struct):
    dim: int
    least: float = 0.0  # no distance is below this

    def between(self, query: int, query_bytes: int, kind: int, row: int, row_bytes: int) -> float:
        """Both are addresses of packed bits, of sorted sets, or of float64 and of a `kind`."""
        raise NotImplementedError

    def far_rows(self, query: int, points: Rows, rows: np.ndarray, bound: float) -> int:
        """How many of the first `rows` a quick look shows to be beyond the bound."""
        return 0

    def of_row(self, queries: Rows, query: int, points: Rows, row: int) -> float:
        address, length = queries.address(query), queries.length(query)
        return self.between(address, length, points.kind, points.address(row), points.length(row))


class Euclidean(Distance):
    def between(self, query: int, query_bytes: int, kind: int, row: int, row_bytes: int) -> float:
        return math.sqrt(wide.squared_gaps(kind, row, query, self.dim)[0])

    def far_rows(self, query: int, points: Rows, rows: np.ndarray, bound: float) -> int:
        terms = query, bound * bound, 1 + _REORDERED
        return skipping.past_squared_gaps(*_layout(points, self.dim, rows) + terms)


class Manhattan(Distance):
    def between(self, query: int, query_bytes: int, kind: int, row: int, row_bytes: int) -> float:
        return wide.absolute_gaps(kind, row, query, self.dim)[0]

    def far_rows(self, query: int, points: Rows, rows: np.ndarray, bound: float) -> int:
        terms = query, bound, 1 + _REORDERED
        return skipping.past_absolute_gaps(*_layout(points, self.dim, rows) + terms)


class Dot(Distance):
    """-(q . x), so that the nearest is still the least."""

    def between(self, query: int, query_bytes: int, kind: int, row: int, row_bytes: int) -> float:
        return 0.0 - wide.products(kind, row, query, self.dim)[0]


@step
def _squared_gap(query: int, query_scale: float, kind: int, values: int, dim: int) -> float:
    sums, scale = splat_wide(0.0), splat_wide(query_scale)
    for i in range(0, dim, LANES):
        gap = load_wide(kind, values, i, dim) - scale * load_wide(FLOAT64, query, i, dim)
        sums = multiply_add(gap, gap, sums)
    return total(sums)


class Cosine(Distance):
    """1 - cos. A zero vector is 0 from another zero vector, and 1 from all else."""

    def between(self, query: int, query_bytes: int, kind: int, row: int, row_bytes: int) -> float:
        product, row_squares, query_squares = wide.products_and_squares(kind, row, query, self.dim)
        row_norm, query_norm = math.sqrt(row_squares), math.sqrt(query_squares)
        if row_norm == 0 or query_norm == 0:
            return 0.0 if row_norm == query_norm else 1.0
        distance = 1.0 - product / (row_norm * query_norm)
        if distance > _NEARLY_PARALLEL:
            return min(2.0, distance)
        # Between unit vectors 1 - cos is half the squared distance, in which nothing cancels.
        distance = _squared_gap(query, row_norm / query_norm, kind, row, self.dim)
        distance /= 2 * row_norm * row_norm
        return 0.0 if distance < _PARALLEL else distance

    def far_rows(self, query: int, points: Rows, rows: np.ndarray, bound: float) -> int:
        squares, cos = wide_dot(FLOAT64, query, FLOAT64, query, self.dim), 1 - bound - _REORDERED
        if squares < 1e-200:  # its products could underflow
            return 0
        terms = query, cos * abs(cos), 1 / math.sqrt(squares)
        return skipping.past_angles(*_layout(points, self.dim, rows) + terms)


@inline
def _past_words(query: int, points: Rows, rows: np.ndarray, bound: int, words: int) -> int:
    start, stride = address_of(points.data), points.stride
    for place in range(len(rows)):
        row, differing = start + rows[place] * stride, 0
        for at in range(0, 8 * words, 8):
            differing += popcount(load64(query + at) ^ load64(row + at))
        if differing <= bound:
            return place
    return len(rows)


class Hamming(Distance):
    def far_rows(self, query: int, points: Rows, rows: np.ndarray, bound: float) -> int:
        """For short rows, a loop of unknown length takes longer than the bits do."""
        words, most = points.stride >> 3, int(min(bound, 1e9))
        if words == 1:
            return _past_words(query, points, rows, most, 1)
        if words == 2:
            return _past_words(query, points, rows, most, 2)
        return _past_words(query, points, rows, most, 4) if words == 4 else 0

    def between(self, query: int, query_bytes: int, kind: int, row: int, row_bytes: int) -> float:
        differing = at = 0
        while at + 8 <= query_bytes:
            differing += popcount(load64(query + at) ^ load64(row + at))
            at += 8
        while at < query_bytes:
            differing += popcount(load8(query + at) ^ load8(row + at))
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

    def between(self, query: int, query_bytes: int, kind: int, row: int, row_bytes: int) -> float:
        left, right = query_bytes >> 3, row_bytes >> 3
        shared = _shared_values(query, left, row, right)
        union = left + right - shared
        # One division, so that 1/5 is exactly the 0.2 that users write.
        return (union - shared) / union if union else 0.0


@kernel
def all_distances(metric: Distance, queries: Rows, points: Rows, out: np.ndarray) -> None:
    """out[i, j] is the distance from query i to point j."""
    for row in range(out.shape[1]):
        for i in range(out.shape[0]):
            out[i, row] = metric.of_row(queries, i, points, row)
