"""Hamming distance: a hash is one bit, drawn at random."""

import numpy as np

from bigLSH.dataset.dataset import Dataset
from bigLSH.families.base import Hashed, Plan, Sample
from bigLSH.families.random import RandomFamily, random_words
from bigLSH.kernels.probers.bit_sampling import MOST_FLIPS, BitProber, sampled_keys
from bigLSH.kernels.rows import as_rows
from bigLSH.metrics import Arrays
from bigLSH.sets import Points
from bigLSH.settings import Settings


class BitSampling(RandomFamily):
    name = "bitsampling"

    @classmethod
    def collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        return max(0.0, 1 - distance / dim)

    def fit(self, sample: Sample, data: Dataset, rng: np.random.Generator, threads: int) -> Arrays:
        shape = self.tables, self.hashes
        return {"positions": rng.integers(0, self.dim, shape), "words": random_words(rng, *shape)}

    def hash(self, points: Points) -> Hashed:
        keys = np.empty((self.tables, len(points)), np.uint32)
        sampled_keys(as_rows(points), self.arrays["positions"], self.arrays["words"], keys)
        return Hashed(keys)

    def prober(self, slots: int) -> BitProber:
        homes = np.zeros(self.tables, np.uint64)
        functions = self.arrays["positions"], self.arrays["words"]
        return BitProber(*functions, self.dim, homes, np.zeros(MOST_FLIPS, np.int64))
