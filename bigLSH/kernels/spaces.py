"""Maps from a metric's points into the float32 space in which they are hashed and coded.

There, a distance of the metric has a reach: the furthest that a row so near can be from the query.
"""

import math

import numpy as np

from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.lanes import (
    LANES,
    absolute,
    larger,
    load,
    multiply_add,
    narrow,
    smaller,
    splat,
    splat_wide,
    store,
    total,
)
from bigLSH.kernels.simd.machine import address_of
from bigLSH.kernels.simd.structs import Struct
from bigLSH.kernels.simd.wide import FLOAT64, load_wide, products_and_squares

# Clipping only shortens distances, and keeps sums of squares finite in float32.
LARGEST = 1e15
_ROUNDING = 2e-6  # many times float32's relative error
_LEAST_REACH = 1e-17  # the squares of shorter lengths lose their digits in float32
# What `reach` needs to know of a query.
PLACED = np.dtype([("norm", "f8"), ("shift", "f8")])


@step
def wide_dot(kind: int, values: int, other_kind: int, others: int, dim: int) -> float:
    sums = splat_wide(0.0)
    for i in range(0, dim, LANES):
        value = load_wide(kind, values, i, dim)
        sums = multiply_add(value, load_wide(other_kind, others, i, dim), sums)
    return total(sums)


@step
def move(points: Rows, row: int, factor: float, mean: np.ndarray, scale: float, out: int) -> None:
    """Write (x * factor - mean) * scale as float32, with zeros up to a multiple of 16."""
    kind, values, dim = points.kind, points.address(row), len(mean)
    for i in range(0, dim, LANES):
        scaled = load_wide(kind, values, i, dim) * splat_wide(factor)
        moved = (scaled - load_wide(FLOAT64, address_of(mean), i, dim)) * splat_wide(scale)
        clipped = smaller(larger(moved, splat_wide(-LARGEST)), splat_wide(LARGEST))
        store(out + 4 * i, narrow(clipped))


class Space(Struct):
    """(x - mean) * scale. Centring in float64 keeps the detail of data far from the origin."""

    mean: np.ndarray
    scale: float
    power: int  # of the norm that distances are measured in

    def place(self, points: Rows, row: int, out: np.ndarray) -> None:
        move(points, row, 1.0, self.mean, self.scale, address_of(out))

    def place_query(self, queries: Rows, query: int, out: np.ndarray, placed: np.record) -> None:
        self.place(queries, query, out)
        sums = splat(0.0)
        for i in range(0, len(out), LANES):
            sizes = absolute(load(address_of(out) + 4 * i))
            sums = multiply_add(sizes, splat(1.0) if self.power == 1 else sizes, sums)
        placed.norm = total(sums) if self.power == 1 else math.sqrt(total(sums))

    def length(self, distance: float) -> float:
        return distance

    def reach(self, distance: float, placed: np.record) -> float:
        rounding = _ROUNDING * placed.norm + _LEAST_REACH
        return self.length(distance) * self.scale * (1 + 10 * _ROUNDING) + rounding

    def unit(self, reach: float) -> float:
        """The length against which a query judges how much farther one centre is than another."""
        return reach


class Sphere(Space):
    """Points are first brought to unit length, where cosine distance is half the squared chord."""

    def place(self, points: Rows, row: int, out: np.ndarray) -> None:
        kind, values = points.kind, points.address(row)
        squares = products_and_squares(kind, values, address_of(self.mean), len(self.mean))[1]
        factor = 1 / math.sqrt(squares) if squares else 0.0
        move(points, row, factor, self.mean, self.scale, address_of(out))

    def length(self, distance: float) -> float:
        return math.sqrt(2 * distance + 1e-15)  # 1 - cos is itself rounded, by about 1e-16


@kernel
def place_rows(space: Space, points: Rows, out: np.ndarray) -> None:
    """Columns of `out` past the points' own, rounded up to 16, are left alone."""
    for row in range(len(out)):
        space.place(points, row, out[row])
