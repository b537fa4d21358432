"""Jaccard distance: a hash is the least member of a set under a random order."""

import numpy as np

from bigLSH.dataset.dataset import Dataset
from bigLSH.families.base import Hashed, Plan, Sample
from bigLSH.families.random import Bands, RandomFamily, random_words
from bigLSH.kernels.keys import KEY_BITS
from bigLSH.kernels.probers.minhash import MinHashProber, minhash_keys
from bigLSH.kernels.rows import as_rows
from bigLSH.metrics import Arrays
from bigLSH.sets import Points
from bigLSH.settings import Settings

_MOST_DIGITS = 6  # of 5 bits each: shorter ones would often agree by chance


def _digits_for(plan: Plan, settings: Settings) -> int:
    """Format 1 does not state them, and so relies on this."""
    # The theorem counts far collisions, so its keys get no chance agreements to add to them.
    return 1 if settings.plan == "theorem" else min(plan["hashes_per_table"], _MOST_DIGITS)


class MinHash(RandomFamily):
    name = "minhash"

    @classmethod
    def collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        return max(0.0, 1 - distance)

    @classmethod
    def make_plan(cls, sample: Sample, settings: Settings) -> Plan:
        plan = super().make_plan(sample, settings)
        return plan | {"digits": _digits_for(plan, settings)}

    @property
    def _digits(self) -> int:
        return self.plan.get("digits") or _digits_for(self.plan, self.settings)

    def fit(self, sample: Sample, data: Dataset, rng: np.random.Generator, threads: int) -> Arrays:
        return {"seeds": random_words(rng, self.tables * self.hashes)}

    def hash(self, points: Points) -> Hashed:
        seeds, keys = self.arrays["seeds"], np.empty((self.tables, len(points)), np.uint32)
        minhash_keys(as_rows(points), seeds, self._digits, np.empty_like(seeds), keys)
        return Hashed(keys)

    def bands(self, radius: float, recall: float) -> Bands | None:
        """With the most digits that give the recall."""
        digits, agreement = self._digits, max(0.0, 1 - radius)
        for kept in range(digits, 0, -1):
            in_table = agreement ** (kept * self.hashes // digits)
            if bands := self._bands(in_table, recall, (digits - kept) * (KEY_BITS // digits)):
                return bands
        return None

    def prober(self, slots: int) -> MinHashProber:
        seeds, homes = self.arrays["seeds"], np.zeros(self.tables, np.int64)
        return MinHashProber(seeds, self._digits, np.empty_like(seeds), homes)
