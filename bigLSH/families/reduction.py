"""Johnson-Lindenstrauss: how many random dimensions keep one neighbour close."""

import math

SHARE_OF_MISS = 0.05  # of 1 - recall, spent on the chance that a neighbour is stretched too far
SHARE_IN_QUERY = 0.4  # a query spends this much, for a smaller eps and so fewer rows to fetch


def stretch_chance(dimensions: int, eps: float) -> float:
    """Chernoff's bound on a Gaussian projection lengthening one vector by more than 1 + eps."""
    return math.exp(-dimensions * _exponent(eps))


def dimensions_needed(eps: float, recall: float) -> int:
    """Enough for the asked recall, and for queries that ask up to 0.99."""
    miss = min(0.01, max(1 - recall, 1e-6))
    return math.ceil(-math.log(SHARE_OF_MISS * miss) / _exponent(eps))


def least_eps(dimensions: int, chance: float) -> float:
    """The inverse of `stretch_chance`, rounded up."""
    low, high = 0.0, 2.0
    for _ in range(40):
        middle = (low + high) / 2
        enough = stretch_chance(dimensions, middle) <= chance
        low, high = (low, middle) if enough else (middle, high)
    return high


def _exponent(eps: float) -> float:
    return ((1 + eps) ** 2 - 1) / 2 - math.log1p(eps)
