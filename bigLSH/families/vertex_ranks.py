"""Where a point's cross-polytope vertex ranks among the query's, by the angle between the two.

On one Gaussian direction they project to standard normals (z, y) with correlation cos(angle).
Say that the point's vertex has y = t > 0 and z = a > 0. It has rank j, from 0, when the other
m - 1 directions all have |y| < t, and exactly j of them have |z| > a. So

    P(j) = 2m C(m - 1, j) E[above^j below^(m - 1 - j); a > 0, t > 0],
    below = P(|y| < t, |z| <= a),  above = P(|y| < t) - below.

This depends on neither the data nor their dimension.
"""

import math
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev, legendre

from bigLSH.kernels.probers.crosspolytope import DIRECTIONS

RANKS = 16
ERROR = 1e-6  # allowed for quadrature and interpolation, which are more than ten times as close
_DEGREE = 40

_erf = np.vectorize(math.erf, otypes=[float])


def within_rank(angles: np.ndarray) -> np.ndarray:
    """[i, j] is the chance of rank j or better at angles[i], give or take ERROR."""
    return chebyshev.chebvander(2 * angles / math.pi - 1, _DEGREE) @ _series()


@cache
def _series() -> np.ndarray:
    nodes = chebyshev.chebpts1(_DEGREE + 1)
    values = [integrate((node + 1) * math.pi / 2) for node in nodes]
    return chebyshev.chebfit(nodes, values, _DEGREE)


def integrate(angle: float, fineness: int = 1) -> np.ndarray:
    """The trapezoid rule over a and the noise in t. The integrand is smooth, and 0 at the edges."""
    a_step, noise_step = 0.1 / fineness, 0.2 / fineness
    a, noise = np.meshgrid(np.arange(a_step, 7, a_step), np.arange(-7, 7, noise_step))
    t = np.maximum(0, a * math.cos(angle) + noise * math.sin(angle))
    weights = np.exp(-(a * a + noise * noise) / 2) * (a_step * noise_step / (2 * math.pi))
    y_inside = _erf(t / math.sqrt(2))
    below = y_inside * _erf(a[0] / math.sqrt(2)) + _dependence(a, t, angle, 24 * fineness)
    above, others = y_inside - below, DIRECTIONS - 1
    chances = [
        math.comb(others, rank) * np.sum(weights * above**rank * below ** (others - rank))
        for rank in range(RANKS)
    ]
    return 2 * DIRECTIONS * np.cumsum(chances)


def _dependence(a: np.ndarray, t: np.ndarray, angle: float, count: int) -> np.ndarray:
    """What correlation adds to P(|z| <= a, |y| <= t).

    A bivariate normal CDF's derivative by the correlation is its density. That is integrated
    from a right angle down, in the angle's logarithm, because it is steep near 0.
    """
    span = math.log(math.pi / 2 / min(angle, math.pi - angle))
    total = np.zeros_like(t)
    for node, weight in zip(*legendre.leggauss(count), strict=True):
        between = math.pi / 2 * math.exp(-span * (node + 1) / 2)
        squares, product = a * a + t * t, 2 * a * t * math.cos(between)
        spread = 2 * math.sin(between) ** 2
        corners = np.exp((product - squares) / spread) - np.exp((-product - squares) / spread)
        total += weight * between * corners
    return total * span / (2 * math.pi)
