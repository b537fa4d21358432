"""Hamming distance: a hash is one bit, drawn at random."""

import numpy as np

from bigLSH.families.base import Arrays, Hashed, Plan, Sample, Stored
from bigLSH.families.random import RandomFamily, random_words
from bigLSH.kernels.bit_sampling import MOST_FLIPS, BitProber, sampled_keys
from bigLSH.kernels.rows import as_rows
from bigLSH.sets import Points
from bigLSH.settings import Settings


class BitSampling(RandomFamily):
    name = "bitsampling"
    metrics = ("hamming",)

    @classmethod
    def collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        return max(0.0, 1 - distance / dim)

    def fit(self, sample: Sample, stored: Stored, rng: np.random.Generator, threads: int) -> Arrays:
        shape = self.tables, self.hashes
        return {"positions": rng.integers(0, self.dim, shape), "words": random_words(rng, *shape)}

    def hash(self, points: Points) -> Hashed:
        keys = np.empty((self.tables, len(points)), np.uint32)
        sampled_keys(as_rows(points), self.arrays["positions"], self.arrays["words"], keys)
        return Hashed.of_keys(keys)

    def prober(self, codes: np.ndarray) -> BitProber:
        homes = np.zeros(self.tables, np.uint64)
        flips, counters, query = (np.zeros(size, np.int64) for size in (MOST_FLIPS, 4, 1))
        functions = self.arrays["positions"], self.arrays["words"]
        return BitProber(*functions, self.dim, homes, flips, counters, query)
