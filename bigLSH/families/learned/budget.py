"""How the learned family spends the miss, 1 - recall. No other file holds a margin."""

import math
from statistics import NormalDist

import numpy as np

# Held-out rows are tried end to end, codes and all, and get these shares of these misses. Real
# queries are rarely quite as easy, and the gap widens as the miss shrinks.
_MISSES, _USUAL_SHARES = np.array([0, 0.02, 0.05, 0.1, 0.2, 1]), [0.6, 0.6, 0.62, 0.71, 0.78, 0.9]
# Hard trials may share their neighbours, and so one unlucky code would count many times. Unless
# they have many, they get margins that lose next to nothing, and leave a share for the real ones.
_HARD_SHARE, _WIDE_MARGINS, _MANY = 0.9, 0.002, 100
# The least threshold for queries unlike the rows, of which no trials can hold every kind.
HARD_OVER_USUAL = 1.5
# The 1-bit code drops a neighbour at the very edge with this share. Most of the k nearest lie well
# inside it, and a query that loses one looks further. A radius has neither to help it.
_EDGE_SHARES, _FINE_SHARE = (0.4, 0.1), 0.1
_FINE_PROOF_SHARE = 0.02


def miss_tried(miss: float, is_usual: bool, k: int) -> float:
    return miss if is_usual or k >= _MANY else _WIDE_MARGINS


def reached(missed: np.ndarray, is_usual: bool, parts: list[np.ndarray]) -> float:
    """The least miss that may be promised, where each trial of a set missed this share.

    A hard set must be within it by a standard error. A part of a set must not be beyond it by one.
    """
    usual = np.interp(missed.mean(), _MISSES * _USUAL_SHARES, _MISSES)
    whole = usual if is_usual else (missed.mean() + _error(missed)) / _HARD_SHARE
    return float(max([whole, *(missed[part].mean() - _error(missed[part]) for part in parts)]))


def _error(missed: np.ndarray) -> float:
    return missed.std() / math.sqrt(len(missed))


def least_thresholds(miss: float, dim: int) -> tuple[float, float]:
    """For usual and for hard queries, where trials were too easy to ask for more.

    Both go by the margin that rows would need if they spread evenly in all directions. A region
    in which they do may be too small a part of the trials to show it.
    """
    even = max(0.0, NormalDist().inv_cdf(1 - miss)) / math.sqrt(dim)
    return 0.75 * even, 1.5 * even


def filter_deviations(miss: float, by_radius: bool) -> tuple[float, float]:
    """For the 1-bit code, and for the fine one, whose small errors make margins cheap."""
    edge = _EDGE_SHARES[by_radius] * miss
    return NormalDist().inv_cdf(1 - edge), NormalDist().inv_cdf(1 - _FINE_SHARE * edge)


def proof_deviations(miss: float) -> tuple[float, float]:
    """A proof loses a neighbour only if the error of its sketch or of its 1-bit code passes the
    first of these, or that of its fine code the second.
    """
    return _tail_mean((1 - _FINE_PROOF_SHARE) / 2 * miss), _tail_mean(_FINE_PROOF_SHARE * miss)


def _tail_mean(chance: float) -> float:
    """Of the normal's top `chance`. What is below a normal in convex order passes it as rarely."""
    return NormalDist().pdf(NormalDist().inv_cdf(chance)) / chance
