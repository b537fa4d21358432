"""Cosine distance: a hash is the nearest of 32 Gaussian directions and their opposites.

Independent Gaussian directions are as blind to orientation as a true random rotation, and make
the collision probability an integral that is the same in every dimension.
"""

import math

import numpy as np

from bigLSH import costs
from bigLSH.codecs.row_nibbles import RowNibbles
from bigLSH.dataset.dataset import Dataset
from bigLSH.families.base import Hashed, Plan, Sample
from bigLSH.families.random import RandomFamily, random_words
from bigLSH.families.vertex_ranks import ERROR, RANKS, within_rank
from bigLSH.kernels.linear import padded, project
from bigLSH.kernels.probers.crosspolytope import (
    DIRECTIONS,
    CrossPolytopeProber,
    tabulated_chords,
    vertex_keys,
)
from bigLSH.kernels.spaces import PLACED
from bigLSH.metrics import Arrays
from bigLSH.sets import Points
from bigLSH.settings import Settings

_PROBES_A_TABLE, _CHORDS = 511, 512
_ORDERING_ANGLE = math.pi / 4


class CrossPolytope(RandomFamily):
    name = "crosspolytope"

    @classmethod
    def collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        return max(0.0, _same_vertex(distance) - ERROR)

    @classmethod
    def far_collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        return min(1.0, _same_vertex(distance) + ERROR)

    @property
    def _sphere(self) -> Arrays:
        """Not centred, which would change the angles."""
        return {"mean": np.zeros(self.dim), "scale": np.ones(1)}

    def fit(self, sample: Sample, data: Dataset, rng: np.random.Generator, threads: int) -> Arrays:
        shape = self.tables * self.hashes, padded(self.dim), DIRECTIONS
        order = probe_order(self.hashes)
        return {
            "directions": rng.standard_normal(shape, np.float32),
            "multipliers": random_words(rng, self.tables, self.hashes) | np.uint64(1),
            "order": order,
            "log_misses": _log_misses(order),
        }

    def hash(self, points: Points) -> Hashed:
        vectors, directions = self.metric.placed(self._sphere, points), self.arrays["directions"]
        projections = np.empty((len(points), DIRECTIONS * len(directions)), np.float32)
        project(vectors, directions, projections)
        keys = np.empty((self.tables, len(points)), np.uint32)
        vertex_keys(projections, self.arrays["multipliers"], keys)
        return Hashed(keys, codes=self.codec.encode(vectors))

    def prober(self, slots: int) -> CrossPolytopeProber:
        arrays, functions = self.arrays, self.tables * self.hashes
        return CrossPolytopeProber(
            self.metric.space(self._sphere),
            arrays["directions"],
            arrays["multipliers"],
            arrays["order"],
            arrays["log_misses"],
            np.zeros(padded(self.dim), np.float32),
            np.zeros(1, PLACED),
            np.zeros(functions * DIRECTIONS, np.float32),
            np.zeros((functions, RANKS), np.int64),
            np.zeros(functions, np.int64),
        )

    def build_nanoseconds(self, rows: int, row_bytes: float) -> float:
        return (
            rows
            * self.tables
            * self.hashes
            * DIRECTIONS
            * costs.PROJECTION
            * (16 + padded(self.dim))
        )

    @property
    def codec(self) -> RowNibbles:
        return RowNibbles(padded(self.dim), 2)

    @property
    def model_bytes(self) -> int:
        directions = 4 * DIRECTIONS * padded(self.dim) * self.tables * self.hashes
        return super().model_bytes + directions + _PROBES_A_TABLE * (4 * _CHORDS + self.hashes)

    @property
    def hashing_bytes(self) -> int:
        return 4 * (2 * padded(self.dim) + self.tables * (DIRECTIONS * self.hashes + 1))


def _same_vertex(distance: float) -> float:
    return float(within_rank(np.array([math.acos(max(-1, 1 - distance))]))[0, 0])


def _rank_chances(angles: np.ndarray) -> np.ndarray:
    """(angles, ranks). Each sum over the first ranks is at most the true one."""
    lower = np.maximum(0, within_rank(angles) - ERROR)
    ascending = np.minimum.accumulate(lower[:, ::-1], axis=1)[:, ::-1]
    return np.diff(ascending, axis=1, prepend=0)


def probe_order(hashes: int) -> np.ndarray:
    """The likeliest lists of ranks. Each comes after all those that are nowhere above it."""
    rank_scores = -np.log(_rank_chances(np.array([_ORDERING_ANGLE]))[0])
    order, scores = np.zeros((1, 0), np.uint8), np.zeros(1)
    for _ in range(hashes):
        sums = np.add.outer(scores, rank_scores).ravel()
        best = np.argsort(sums, kind="stable")[:_PROBES_A_TABLE]
        order = np.column_stack([order[best // RANKS], (best % RANKS).astype(np.uint8)])
        scores = sums[best]
    return order


def _log_misses(order: np.ndarray) -> np.ndarray:
    chances = _rank_chances(2 * np.arcsin(tabulated_chords(_CHORDS) / 2))
    found = np.ones((_CHORDS, len(order)))
    for ranks in order.T:
        found *= chances[:, ranks]
    return np.log1p(-np.pad(found.cumsum(axis=1), ((0, 0), (1, 0)))).astype(np.float32)
