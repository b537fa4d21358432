"""h(v) = floor((a.v + b) / w), with Gaussian a (E2LSH) or, for Manhattan, Cauchy a."""

import math
from abc import abstractmethod

import numpy as np

from bigLSH.codecs.row_nibbles import RowNibbles
from bigLSH.dataset.dataset import Dataset
from bigLSH.families import reduction
from bigLSH.families.base import Hashed, Plan, Sample
from bigLSH.families.random import RandomFamily, random_words
from bigLSH.kernels.linear import PANEL, padded, project
from bigLSH.kernels.probers.pstable import PStableProber, new_state, pstable_keys
from bigLSH.kernels.probers.random import MissBound
from bigLSH.lazy import lazy
from bigLSH.metrics import METRICS, Arrays
from bigLSH.sets import Points
from bigLSH.settings import Settings

_WIDTH_IN_RADII = 4
_SCORE_STEPS = 256


class PStable(RandomFamily):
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
        reach = METRICS[settings.metric].length(radius) * plan.get("distortion", 1)
        return plan | {"width": settings.width or _WIDTH_IN_RADII * reach}

    @classmethod
    def collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        length = METRICS[settings.metric].length(distance) * plan.get("distortion", 1)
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

    def rule(self, recall: float) -> MissBound:
        eps = chance = 0.0
        if "reduced_dim" in self.plan:
            chance = max(self._stretch_chance, reduction.SHARE_IN_QUERY * (1 - recall))
            eps = reduction.least_eps(self._hashed_dim, chance)
        return super().rule(recall + chance).replace(stretch=1 + eps)

    def describe(self) -> str:
        return f"{super().describe()}, width {self.plan['width']:.4g}"

    def fit(self, sample: Sample, data: Dataset, rng: np.random.Generator, threads: int) -> Arrays:
        arrays = self.metric.fit_space(sample.points)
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
        vectors = self.metric.placed(self.arrays, points)
        if len(self.arrays["reducer"]):
            vectors = _projected(vectors, self.arrays["reducer"])
        keys = np.empty((self.tables, len(points)), np.uint32)
        projections = _projected(vectors, self.arrays["directions"])
        pstable_keys(projections, self.arrays["offsets"], self.arrays["multipliers"], keys)
        return Hashed(keys, codes=self.codec.encode(vectors))

    @lazy
    def _step_scores(self) -> np.ndarray:
        def score(wall: float) -> float:
            near, far, beyond = (self.tail(_WIDTH_IN_RADII * x) for x in (wall, 1 - wall, 1 + wall))
            return 1e-3 + math.log((1 - near - far) / (near - beyond))

        return np.array([score((i + 0.5) / _SCORE_STEPS) for i in range(_SCORE_STEPS)])

    def prober(self, slots: int) -> PStableProber:
        arrays, space = self.arrays, self.metric.space(self.arrays)
        sizes = padded(self.dim), self.plan.get("reduced_dim", 0), padded(self.tables * self.hashes)
        return PStableProber(
            space,
            arrays["reducer"],
            arrays["directions"],
            arrays["offsets"],
            arrays["multipliers"],
            self._step_scores,
            min(1e12, max(1e-12, self.plan["width"] * space.scale)),
            new_state(self.tables, self.hashes, *sizes),
        )

    @property
    def codec(self) -> RowNibbles:
        return RowNibbles(self._hashed_dim, self.metric.power)

    @property
    def model_bytes(self) -> int:
        reducer = self.plan.get("reduced_dim", 0) * self.dim
        return super().model_bytes + 4 * (reducer + self._hashed_dim * self.tables * self.hashes)

    @property
    def hashing_bytes(self) -> int:
        return 4 * (padded(self.dim) + 2 * self._hashed_dim + self.tables * (self.hashes + 1))


def _projected(vectors: np.ndarray, panels: np.ndarray) -> np.ndarray:
    out = np.empty((len(vectors), PANEL * len(panels)), np.float32)
    project(vectors, panels, out)
    return out


class Gaussian(PStable):
    name = "e2lsh"
    options = ("width", "reduce")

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
    options = ("width",)

    @staticmethod
    def same_cell(cells: float) -> float:
        return (2 * math.atan(cells) - math.log1p(cells * cells) / cells) / math.pi

    @staticmethod
    def tail(x: float) -> float:
        return 0.5 - math.atan(x) / math.pi

    @staticmethod
    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_cauchy(shape).astype(np.float32)
