"""What a filter is asked for, and the signatures that meet it."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bigLSH.errors import InvalidInput

WORD_BITS = 64


@dataclass(frozen=True)
class Goal:
    metric: str
    radius: float
    c: float
    recall: float
    false_positives: float
    seed: int
    packed: bool
    shingle: int | str | None
    normalize: bool = False

    def too_narrow(self, remedy: str) -> InvalidInput:
        return InvalidInput(
            f"the gap between radius={self.radius:g} and c={self.c:g} times it is too narrow for "
            f"a filter with false_positives={self.false_positives:g}; {remedy}"
        )


@dataclass(frozen=True)
class Design:
    words: int  # in a signature
    threshold: int  # the most bits in which a query's signature may differ from a near row's
    far_chance: float  # that one row beyond c * r comes within the threshold
    # The p-stable width, the minima in a bit, or the folds (0 for a sample of the bits).
    scale: float


def shortest(design: Callable[[int], Design], most_words: int, far_chance: float) -> Design | None:
    """The design with the fewest words that rejects far rows well enough."""
    if most_words < 1 or design(most_words).far_chance > far_chance:
        return None
    words = range(1, most_words)
    return design(1 + bisect_left(words, True, key=lambda n: design(n).far_chance <= far_chance))


def log_choices(count: int) -> np.ndarray:
    """ln C(count, k) for each k."""
    steps = np.arange(1, count + 1)
    return np.concatenate([[0], np.cumsum(np.log((count + 1 - steps) / steps))])


def binomial(count: int, chance: float) -> np.ndarray:
    """The probability of each number of successes."""
    successes, chance = np.arange(count + 1), max(chance, 1e-300)
    logs = successes * np.log(chance) + (count - successes) * np.log1p(-chance)
    return np.exp(log_choices(count) + logs)


def rarely_exceeded(count: int, chance: float, rarity: float) -> int:
    """The least number of successes that is exceeded with probability at most `rarity`."""
    at_least = np.cumsum(binomial(count, chance)[::-1])[::-1]
    return int((at_least[1:] > rarity).sum())
