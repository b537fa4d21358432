"""Inner product as Euclidean distance from far away.

For a unit query u, |L u - v|^2 = L^2 - 2 L u.v + |v|^2. With L many times the longest row, the
last term is small, and the reach allows for all of it. So rows are stored as they are for
Euclidean distance, and a later row may be longer than any before.
"""

import math

import numpy as np

from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import step
from bigLSH.kernels.simd.lanes import LANES, narrow, splat_wide, store, store_wide
from bigLSH.kernels.simd.machine import address_of
from bigLSH.kernels.simd.wide import FLOAT64, load_wide
from bigLSH.kernels.spaces import LARGEST, Space, wide_dot

FAR = 256  # a longer L loses more to float32 than it gains
_ROUNDING = 1 + 1e-6


class InnerProductSpace(Space):
    """Rows are stretched along some directions, and queries shrunk, which keeps their products."""

    directions: np.ndarray  # orthonormal rows
    stretches: np.ndarray
    longest: float
    wide: np.ndarray  # scratch, of whole lanes

    @step
    def _stretched(self, points: Rows, row: int, centring: float, power: float) -> float:
        """Leave the row in `wide`, and return its length."""
        kind, values, dim, wide = points.kind, points.address(row), len(self.mean), self.wide
        for i in range(0, dim, LANES):
            mean = load_wide(FLOAT64, address_of(self.mean), i, dim) * splat_wide(centring)
            store_wide(address_of(wide[i:]), load_wide(kind, values, i, dim) - mean)
        for j in range(len(self.directions)):
            direction = self.directions[j]
            along = wide_dot(FLOAT64, address_of(direction), FLOAT64, address_of(wide), dim)
            along *= self.stretches[j] ** power - 1
            for i in range(dim):
                wide[i] += along * direction[i]
        return math.sqrt(wide_dot(FLOAT64, address_of(wide), FLOAT64, address_of(wide), dim))

    def _narrow(self, factor: float, out: np.ndarray) -> None:
        for i in range(0, len(self.wide), LANES):
            values = load_wide(FLOAT64, address_of(self.wide), i, len(self.wide))
            store(address_of(out[i:]), narrow(values * splat_wide(factor)))

    def place(self, points: Rows, row: int, out: np.ndarray) -> None:
        length = self._stretched(points, row, 1.0, 1.0)
        self._narrow(min(self.scale, LARGEST / max(length, 1e-280)), out)

    def place_query(self, queries: Rows, query: int, out: np.ndarray, placed: np.record) -> None:
        mean, length = address_of(self.mean), self._stretched(queries, query, 0.0, -1.0)
        placed.shift = wide_dot(FLOAT64, queries.address(query), FLOAT64, mean, len(self.mean))
        usable = length > 1e-150 and FAR * self.longest < LARGEST  # or else nothing is out of reach
        placed.norm = length / self.scale if usable else 0.0
        self._narrow(FAR * self.longest / length if usable else 0.0, out)

    def reach(self, distance: float, placed: np.record) -> float:
        if placed.norm == 0:
            return math.inf
        far, rounding = FAR * self.longest, 1e-12 * (abs(distance) + abs(placed.shift))
        along = (-distance - placed.shift - rounding) / placed.norm
        return math.sqrt(max(0.0, far * (far - 2 * along) + self.longest**2)) * _ROUNDING

    def unit(self, reach: float) -> float:
        return 1.0 if reach < math.inf else reach
