"""Jaccard distance: a hash is the least member of a set under a random order."""

import numpy as np

from bigLSH.families.base import Arrays, Hashed, Plan, Sample, Stored
from bigLSH.families.random import RandomFamily, random_words
from bigLSH.kernels.minhash import MinHashProber, minhash_keys
from bigLSH.kernels.rows import as_rows
from bigLSH.sets import Points
from bigLSH.settings import Settings

_MOST_DIGITS = 6  # of 5 bits each: shorter ones would often agree by chance


class MinHash(RandomFamily):
    name = "minhash"
    metrics = ("jaccard",)

    @classmethod
    def collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        return max(0.0, 1 - distance)

    @property
    def _digits(self) -> int:
        # The theorem counts far collisions, so its keys get no chance agreements to add to them.
        return 1 if self.settings.plan == "theorem" else min(self.hashes, _MOST_DIGITS)

    def fit(self, sample: Sample, stored: Stored, rng: np.random.Generator, threads: int) -> Arrays:
        return {"seeds": random_words(rng, self.tables * self.hashes)}

    def hash(self, points: Points) -> Hashed:
        seeds, keys = self.arrays["seeds"], np.empty((self.tables, len(points)), np.uint32)
        minhash_keys(as_rows(points), seeds, self._digits, np.empty_like(seeds), keys)
        return Hashed.of_keys(keys)

    def prober(self, codes: np.ndarray) -> MinHashProber:
        seeds, homes = self.arrays["seeds"], np.zeros(self.tables, np.int64)
        return MinHashProber(
            seeds, self._digits, np.empty_like(seeds), homes, np.zeros(1, np.int64)
        )
