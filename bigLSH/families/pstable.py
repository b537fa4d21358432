"""h(v) = floor((a.v + b) / w), with Gaussian a (E2LSH) or, for Manhattan, Cauchy a."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from bigLSH.families import reduction
from bigLSH.families.base import Arrays, Hashed, Plan, Sample, Stored
from bigLSH.families.random import RandomFamily, random_words
from bigLSH.families.space import embedded, fit_embedding, load_embedding
from bigLSH.kernels.linear import PANEL, padded, project
from bigLSH.kernels.pstable import PStableProber, new_walk, pstable_keys
from bigLSH.kernels.row_codes import TRAILER_BYTES, encode_rows
from bigLSH.lazy import lazy
from bigLSH.sets import Points
from bigLSH.settings import Settings

_WIDTH_IN_RADII = 4
_SCORE_STEPS = 256


def _length(distance: float, settings: Settings) -> float:
    """Under cosine, points are hashed on the unit sphere, where distance is the chord."""
    return math.sqrt(2 * distance) if settings.metric == "cosine" else distance


class PStable(RandomFamily):
    power: ClassVar[int]

    @staticmethod
    @abstractmethod
    def same_cell(cells: float) -> float:
        """The chance that points w / `cells` apart collide."""

    @staticmethod
    @abstractmethod
    def tail(x: float) -> float: ...

    @staticmethod
    @abstractmethod
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray: ...

    @classmethod
    def shape(cls, radius: float, sample: Sample, settings: Settings) -> Plan:
        plan: Plan = {}
        if settings.reduce:
            reduced = padded(reduction.dimensions_needed(settings.reduce, settings.recall))
            if reduced < (sample.dim or 0):
                plan.update(reduced_dim=reduced, distortion=1 + settings.reduce)
        reach = _length(radius, settings) * plan.get("distortion", 1)
        return plan | {"width": settings.width or _WIDTH_IN_RADII * reach}

    @classmethod
    def collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        length = _length(distance, settings) * plan.get("distortion", 1)
        return cls.same_cell(min(plan["width"] / length, 1e100)) if length else 1.0

    @classmethod
    def far_collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        return cls.collision(distance, plan | {"distortion": 1}, settings, dim)

    @property
    def _hashed_dim(self) -> int:
        return self.plan.get("reduced_dim", padded(self.dim))

    @property
    def _stretch_chance(self) -> float:
        if "reduced_dim" not in self.plan:
            return 0.0
        return reduction.stretch_chance(self._hashed_dim, self.plan["distortion"] - 1)

    @property
    def highest_recall(self) -> float:
        return super().highest_recall - 2 * self._stretch_chance

    def rule(self, recall: float, rank: float) -> np.ndarray:
        eps = chance = 0.0
        if "reduced_dim" in self.plan:
            chance = max(self._stretch_chance, reduction.SHARE_IN_QUERY * (1 - recall))
            eps = reduction.least_eps(self._hashed_dim, chance)
        return np.append(super().rule(recall + chance, rank), 1 + eps)

    def theorem_rule(self, radius: float) -> tuple[np.ndarray, float]:
        rule, promised = super().theorem_rule(radius)
        return np.append(rule, 1.0), promised

    def fit(self, sample: Sample, stored: Stored, rng: np.random.Generator, threads: int) -> Arrays:
        arrays = fit_embedding(sample.points, self.metric.name)
        reduced = self.plan.get("reduced_dim", 0)
        reducer = rng.standard_normal((reduced // PANEL, padded(self.dim), PANEL), np.float32)
        reducer /= math.sqrt(reduced or 1)
        panels = padded(self.tables * self.hashes) // PANEL
        directions = self.draw(rng, (panels, self._hashed_dim, PANEL))
        directions /= min(1e12, max(1e-12, self.plan["width"] * arrays["scale"][0]))
        return arrays | {
            "reducer": reducer,
            "directions": directions,
            "offsets": rng.random((self.tables, self.hashes)),
            "multipliers": random_words(rng, self.tables, self.hashes) | np.uint64(1),
        }

    def hash(self, points: Points) -> Hashed:
        vectors = embedded(load_embedding(self.arrays, self.metric.name), points)
        if len(self.arrays["reducer"]):
            vectors = _projected(vectors, self.arrays["reducer"])
        keys = np.empty((self.tables, len(points)), np.uint32)
        projections = _projected(vectors, self.arrays["directions"])
        pstable_keys(projections, self.arrays["offsets"], self.arrays["multipliers"], keys)
        codes = np.empty((len(points), self.code_bytes), np.uint8)
        encode_rows(vectors, self.power, codes)
        return Hashed.of_keys(keys)._replace(codes=codes)

    @lazy
    def _step_scores(self) -> np.ndarray:
        def score(wall: float) -> float:
            near, far, beyond = (self.tail(_WIDTH_IN_RADII * x) for x in (wall, 1 - wall, 1 + wall))
            return 1e-3 + math.log((1 - near - far) / (near - beyond))

        return np.array([score((i + 0.5) / _SCORE_STEPS) for i in range(_SCORE_STEPS)])

    def prober(self, codes: np.ndarray) -> PStableProber:
        arrays, embedding = self.arrays, load_embedding(self.arrays, self.metric.name)
        sizes = padded(self.dim), self.plan.get("reduced_dim", 0), padded(self.tables * self.hashes)
        return PStableProber(
            embedding,
            arrays["reducer"],
            arrays["directions"],
            arrays["offsets"],
            arrays["multipliers"],
            self._step_scores,
            min(1e12, max(1e-12, self.plan["width"] * embedding.scale)),
            self.power,
            codes,
            new_walk(self.tables, self.hashes, *sizes),
        )

    @property
    def code_bytes(self) -> int:
        return self._hashed_dim // 2 + TRAILER_BYTES

    @property
    def model_bytes(self) -> int:
        reducer = self.plan.get("reduced_dim", 0) * self.dim
        return super().model_bytes + 4 * (reducer + self._hashed_dim * self.tables * self.hashes)

    @property
    def hashing_bytes(self) -> int:
        return 4 * (padded(self.dim) + 2 * self._hashed_dim + self.tables * (self.hashes + 1))

    @property
    def costs(self) -> tuple[float, float]:
        return 500.0, 8 + 0.06 * self._hashed_dim


def _projected(vectors: np.ndarray, panels: np.ndarray) -> np.ndarray:
    out = np.empty((len(vectors), PANEL * len(panels)), np.float32)
    project(vectors, panels, out)
    return out


class Gaussian(PStable):
    name = "e2lsh"
    metrics = ("euclidean", "cosine")
    options = ("width", "reduce")
    power = 2

    @staticmethod
    def same_cell(cells: float) -> float:
        inside = math.erf(cells / math.sqrt(2))
        return inside + 2 * math.expm1(-cells * cells / 2) / (cells * math.sqrt(2 * math.pi))

    @staticmethod
    def tail(x: float) -> float:
        return math.erfc(x / math.sqrt(2)) / 2

    @staticmethod
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)


class Cauchy(PStable):
    name = "cauchy"
    metrics = ("manhattan",)
    options = ("width",)
    power = 1

    @staticmethod
    def same_cell(cells: float) -> float:
        return (2 * math.atan(cells) - math.log1p(cells * cells) / cells) / math.pi

    @staticmethod
    def tail(x: float) -> float:
        return 0.5 - math.atan(x) / math.pi

    @staticmethod
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_cauchy(shape).astype(np.float32)
