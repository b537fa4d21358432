"""A uniform sample of a stream."""

import numpy as np

from bigLSH.sets import Points, concatenate


class Reservoir:
    """The points with the least random draws so far, in random order, and a label for each."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._draws = rng, np.zeros(0)
        self.labels = np.zeros(0, np.int64)
        self.points: Points = np.zeros((0, 1))

    def offer(self, labels: np.ndarray, points: Points, count: int) -> None:
        """Keep `count`, which may shrink from call to call."""
        draws = self._rng.random(len(labels))
        enter = np.flatnonzero(draws < (self._draws[-1] if len(self._draws) >= count else 1))
        points = concatenate([self.points, points[enter]]) if len(self._draws) else points[enter]
        draws = np.concatenate([self._draws, draws[enter]])
        order = np.argsort(draws)[:count]
        self.labels = np.concatenate([self.labels, labels[enter]])[order]
        self.points, self._draws = points[order], draws[order]
