"""Data invented to break a stop rule. A case is a shape of data, a history and a metric."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from bench.corpus import InMemory
from bench.history import Step
from bench.planted import displaced

Draw = Callable[[int], np.ndarray]  # that many more rows from one distribution
Shape = Callable[[Generator], Draw]
Story = tuple[np.ndarray, list[Step]]


def _mixture(rng: Generator, centres: np.ndarray, widths: np.ndarray, skew: float = 0) -> Draw:
    """With a skew of 1, the sizes of the clusters follow Zipf's law."""
    weights = np.arange(1.0, len(centres) + 1) ** -skew

    def draw(count: int) -> np.ndarray:
        own = rng.choice(len(centres), count, p=weights / weights.sum())
        return centres[own] + widths[own, None] * rng.normal(size=(count, centres.shape[1]))

    return draw


def uniform(rng: Generator, dim: int) -> Draw:
    return lambda count: rng.uniform(-1, 1, (count, dim))


def clusters(rng: Generator, dim: int = 32) -> Draw:
    return _mixture(rng, rng.normal(size=(200, dim)), np.full(200, 0.3))


def cities(rng: Generator) -> Draw:
    return _mixture(rng, rng.uniform([-60, -180], [70, 180], (300, 2)), np.full(300, 0.05), skew=1)


def densities(rng: Generator) -> Draw:
    return _mixture(rng, rng.normal(size=(60, 16)), 10 ** rng.uniform(-2.5, 0, 60), skew=1)


def scales(rng: Generator) -> Draw:
    """A few rows are shrunken or swollen likenesses of the others."""
    draw, factors, shares = clusters(rng, 24), [1, 1 / 4, 1 / 50, 8], [0.94, 0.02, 0.02, 0.02]
    return lambda count: (draw(count) + 1) * rng.choice(factors, (count, 1), p=shares)


def dominant(rng: Generator) -> Draw:
    return lambda count: np.c_[rng.random(count) * 1e6, rng.normal(size=(count, 3))]


def heavy_tails(rng: Generator) -> Draw:
    return lambda count: rng.standard_t(1.5, (count, 12))


def duplicates(rng: Generator) -> Draw:
    """Half of the rows are copies, some of them hundreds of times over."""
    draw = clusters(rng, 16)
    copy = _mixture(rng, draw(4000), np.zeros(4000), skew=0.6)
    return lambda count: np.where(rng.random((count, 1)) < 0.5, copy(count), draw(count))


def lengths(rng: Generator, shape: Shape = clusters) -> Draw:
    """The longest rows are some thousand times as long as the shortest."""
    draw = shape(rng)
    return lambda count: draw(count) * rng.lognormal(0, 1, (count, 1))


@dataclass
class Author:
    """Each method writes one history."""

    rng: Generator
    draw: Draw
    metric: str
    rows: int
    queries: int

    def _asked(self, draw: Draw) -> np.ndarray:
        return draw(self.queries).astype(np.float32)

    def built(self) -> Story:
        points, usual = self.draw(self.rows), self._asked(self.draw)
        kinds = {"like the data": usual, **displaced(usual, points, self.metric)}
        return points, [Step("build", kinds, np.arange(self.rows))]

    def _grown(self, new: Draw, queries: Draw) -> Story:
        """Two small adds of new rows, and then a large one of rows like the old."""
        parts = {
            "build": self.draw(self.rows),
            "4% new rows": new(self.rows // 25),
            "2% more": new(self.rows // 50),
            "40% old rows": self.draw(self.rows * 2 // 5),
        }
        steps, first = [], 0
        for name, part in parts.items():
            kinds = {"at the new rows": self._asked(queries)} if first else {}
            steps.append(Step(name, kinds, first + np.arange(len(part))))
            first += len(part)
        return np.vstack(list(parts.values())), steps

    def new_cluster(self) -> Story:
        topic = 2 * self.rng.normal(size=self.draw(1).shape)
        new = _mixture(self.rng, topic, np.array([0.3]))
        return self._grown(new, new)

    def longer_rows(self) -> Story:
        return self._grown(lambda count: 20 * self.draw(count), self.draw)

    def deleted_regions(self) -> Story:
        """First the rows around a few spots go, and then all on one side of a plane."""
        points, asked = self.draw(self.rows), self.draw(4 * self.queries).astype(np.float32)
        gaps = np.linalg.norm(points[:, None] - points[:10], axis=2)
        holes = np.unique(np.argsort(gaps, axis=0)[: self.rows // 50])
        in_holes = points[self.rng.choice(holes, self.queries)].astype(np.float32)
        normal = self.rng.normal(size=points.shape[1])
        side = np.setdiff1d(np.flatnonzero(points @ normal > np.median(points @ normal)), holes)
        asked = asked[np.argsort(asked @ normal)]
        kinds = {"on the side left": asked[: self.queries], "on that side": asked[-self.queries :]}
        return points, [
            Step("build", {}, np.arange(self.rows)),
            Step("holes deleted", {"in the holes": in_holes}, delete=holes),
            Step("one side deleted", kinds, delete=side),
        ]


@dataclass
class Case:
    shape: Shape
    history: Callable[[Author], Story] = Author.built
    metric: str = "euclidean"

    def invent(self, seed: int, rows: int, queries: int) -> tuple[InMemory, list[Step]]:
        rng = np.random.default_rng(seed)
        points, steps = self.history(Author(rng, self.shape(rng), self.metric, rows, queries))
        return InMemory(points.astype(np.float32), self.metric), steps


CASES = {
    "map-2d": Case(cities),
    "uniform-3d": Case(partial(uniform, dim=3)),
    "clusters-5d": Case(partial(clusters, dim=5)),
    "uniform-8d": Case(partial(uniform, dim=8)),
    "scales": Case(scales),
    "densities": Case(densities),
    "dominant": Case(dominant),
    "heavy-tails": Case(heavy_tails),
    "duplicates": Case(duplicates),
    "new-cluster": Case(clusters, Author.new_cluster),
    "deleted": Case(clusters, Author.deleted_regions),
    "deleted-4d": Case(partial(uniform, dim=4), Author.deleted_regions),
    **{
        f"{metric}-{name}": Case(shape, history, metric)
        for metric in ("cosine", "dot")
        for name, shape, history in (
            ("4d", partial(lengths, shape=partial(uniform, dim=4)), Author.built),
            ("densities", partial(lengths, shape=densities), Author.built),
            ("heavy-tails", heavy_tails, Author.built),
            ("new-cluster", clusters, Author.new_cluster),
            ("deleted", lengths, Author.deleted_regions),
        )
    },
    "dot-longer-rows": Case(lengths, Author.longer_rows, "dot"),
}
