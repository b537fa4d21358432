"""Signatures of independent bits, each of which differs more often the further two points are."""

from abc import abstractmethod
from functools import partial

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.kernels.probers.minhash import minhash_keys
from bigLSH.kernels.rows import as_rows
from bigLSH.metrics import METRICS
from bigLSH.near_filter.design import WORD_BITS, Design, Goal, binomial, rarely_exceeded, shortest
from bigLSH.near_filter.signer import Layout, Signer
from bigLSH.sets import Points

_MOST_WORDS = 64
# Of 1 - recall, for the threshold and again for the prefix. The other half allows for one seed
# being less lucky than the average.
_MISS_SHARE = 0.25
_MOST_CELLS = 1e12  # from the origin; float64 then places a point to about 1e-4 of a cell
_WIDEST_GAP = 100  # a wider one is planned as this, which only lowers the false positives
_ODD = np.arange(1, 8000, 2)


class Hashed(Signer):
    @staticmethod
    @abstractmethod
    def scales(goal: Goal) -> list[float]:
        """The values of Design.scale that are worth trying."""

    @staticmethod
    @abstractmethod
    def flip_chance(metric: str, distance: float, scale: float) -> float:
        """That a bit differs between two points. It must never fall as `distance` grows."""

    @classmethod
    def plan(cls, goal: Goal, dim: int, far_chance: float) -> Design:
        if goal.recall == 1:
            raise InvalidInput("only a Hamming filter never misses; give a recall below 1")
        if goal.radius < 1e-100:
            raise goal.too_narrow("give a radius above 0")
        designs = []
        for scale in cls.scales(goal):
            distances = goal.radius, min(goal.c, _WIDEST_GAP) * goal.radius
            near, far = (cls.flip_chance(goal.metric, distance, scale) for distance in distances)
            design = partial(_design, goal.recall, near, far, scale)
            designs.append(shortest(design, _MOST_WORDS, far_chance))
        if not any(designs):
            raise goal.too_narrow("raise c, lower the radius, or build an index instead")
        return min(filter(None, designs), key=lambda design: (design.words, design.far_chance))

    def slack(self, prefix_bits: int) -> int:
        near = self.flip_chance(self.goal.metric, self.goal.radius, self.design.scale)
        return rarely_exceeded(prefix_bits, near, _MISS_SHARE * (1 - self.goal.recall))


def _design(recall: float, near: float, far: float, scale: float, words: int) -> Design:
    threshold = rarely_exceeded(WORD_BITS * words, near, _MISS_SHARE * (1 - recall))
    far_chance = float(binomial(WORD_BITS * words, far)[: threshold + 1].sum())
    return Design(words, threshold, far_chance, scale)


class CellParity(Hashed):
    """A bit is the parity of the p-stable hash floor((a.v + b) / w)."""

    @staticmethod
    def scales(goal: Goal) -> list[float]:
        widths = np.geomspace(1.5, 4 * min(goal.c, _WIDEST_GAP), 24)
        return (widths * METRICS[goal.metric].length(goal.radius)).tolist()

    @staticmethod
    def flip_chance(metric: str, distance: float, scale: float) -> float:
        # The Fourier series of a triangle wave, damped by the projection's characteristic function.
        angles = np.pi * _ODD * (METRICS[metric].length(distance) / scale)
        damping = np.exp(-angles if METRICS[metric].power == 1 else -(angles**2) / 2)
        return float(0.5 - 4 / np.pi**2 * (damping / _ODD**2).sum())

    @property
    def layout(self) -> Layout:
        # The last row holds b. Under cosine the one before it places zero vectors.
        return "<f4", (self.dim + self.metric.on_sphere + 1, self.bits)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        functions = np.empty(self.layout[1], np.float32)
        stable = rng.standard_cauchy if self.metric.power == 1 else rng.standard_normal
        for row in functions[:-1]:
            row[:] = stable(self.bits)
        functions[-1] = rng.random(self.bits)
        return functions

    def adopt(self, functions: np.ndarray) -> None:
        super().adopt(functions)
        self._wide = functions.astype(np.float64)

    def unfit(self, points: Points) -> np.ndarray:
        if self.metric.on_sphere:
            return np.full(len(points), _MOST_CELLS * self.design.scale < 1)
        lengths = np.abs(np.asarray(points), dtype=np.float64).sum(axis=1)
        return lengths > _MOST_CELLS * self.design.scale

    def sign(self, points: Points) -> np.ndarray:
        vectors = self.metric.normalised(np.asarray(points))
        if self.metric.on_sphere:
            # On an axis of its own, a zero vector is at distance 1 from all others.
            vectors = np.column_stack([vectors, np.einsum("ij,ij->i", vectors, vectors) == 0])
        cycles = vectors @ self._wide[:-1]  # a cycle is an even cell and an odd one
        cycles *= 0.5 / self.design.scale
        cycles += self._wide[-1]
        cycles -= np.floor(cycles)
        return np.packbits(cycles >= 0.5, axis=1)


class MinHashBits(Hashed):
    """A bit is a hash of a few minima."""

    @staticmethod
    def scales(goal: Goal) -> list[float]:
        # More minima than about 1 / (c * r) cost time, and separate no better.
        counts = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
        return [count for count in counts if count == 1 or count * goal.c * goal.radius <= 2]

    @staticmethod
    def flip_chance(metric: str, distance: float, scale: float) -> float:
        return (1 - (1 - min(distance, 1)) ** scale) / 2

    @property
    def layout(self) -> Layout:
        return "<u8", (self.bits * int(self.design.scale),)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(2**64, size=self.layout[1], dtype=np.uint64)

    def sign(self, points: Points) -> np.ndarray:
        keys = np.empty((self.bits, len(points)), np.uint32)
        minhash_keys(as_rows(points), self.functions, 1, np.empty_like(self.functions), keys)
        return np.packbits(np.ascontiguousarray((keys & 1).astype(bool).T), axis=1)
