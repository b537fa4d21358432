"""Moving vectors into the float32 space in which they are hashed and coded."""

import math
from typing import Any, NamedTuple

import numpy as np

from bigLSH.kernels.compiler import kernel, summing, with_methods
from bigLSH.kernels.rows import Rows, widen

# Clipping only shortens distances, and keeps sums of squares finite in float32.
_LARGEST = 1e15
_ROUNDING = 2e-6  # many times float32's relative error


@summing
def _squares(values: Any, dim: int) -> float:
    squares = 0.0
    for i in range(dim):
        squares += widen(values[i]) * widen(values[i])
    return squares


@summing
def norm(vector: np.ndarray, power: int) -> float:
    total = np.float32(0)
    for i in range(len(vector)):
        total += abs(vector[i]) if power == 1 else vector[i] * vector[i]
    return float(total) if power == 1 else math.sqrt(total)


@with_methods
class Embedding(NamedTuple):
    """(x - mean) * scale, with x first brought to unit length under cosine.

    Centring in float64 keeps the detail of data that lies far from the origin.
    """

    mean: np.ndarray
    scale: float
    unit: bool

    def on_values(self, values: Any, argument: Any) -> float:
        factor = 1.0
        if self.unit:
            squares = _squares(values, len(self.mean))
            factor = 1 / math.sqrt(squares) if squares else 0.0
        for i in range(len(self.mean)):
            moved = (widen(values[i]) * factor - self.mean[i]) * self.scale
            argument[i] = min(_LARGEST, max(-_LARGEST, moved))
        return 0.0

    def stretch(self, distance: float, query_norm: float) -> float:
        """The longest that `distance` from a query can be once embedded, rounding included."""
        # 1 - cos is itself rounded, by about 1e-16.
        length = math.sqrt(2 * distance + 1e-15) if self.unit else distance
        return length * self.scale * (1 + 10 * _ROUNDING) + _ROUNDING * query_norm


@kernel
def embed(embedding: Embedding, points: Rows, out: np.ndarray) -> None:
    """Columns of `out` past the points' own are left alone."""
    for row in range(len(out)):
        points.visit(row, embedding, out[row])
