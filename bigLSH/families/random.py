"""What the random families share: the planner, and the rule that proves their recall."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bigLSH import costs
from bigLSH.dataset.dataset import Dataset
from bigLSH.errors import InvalidInput
from bigLSH.families.base import Family, Method, Plan, Sample
from bigLSH.kernels.probers.random import MissBound
from bigLSH.kernels.request import ANY, Request
from bigLSH.metrics import METRICS
from bigLSH.settings import MOST_HASHES, MOST_TABLES, Settings

_SAMPLE_QUERIES = 128
_PLANNED_NEIGHBOURS = 10
_TABLES_FOR_RADIUS, _TABLES_FOR_SEARCH = 64, 32  # past these, probes stand in for tables
_PROBES_A_TABLE = 4  # the most that a plan for a radius counts on
_PROBE_IN_POSTINGS = 25  # their relative cost
_HISTOGRAM_BINS = 2048
_HIGHEST_RECALL = 1 - 1e-9
# Queries on one index share its hash functions, so if `near` or a join aimed at the very line, half
# of all indexes would be just short of it.
_NEAR_MISS_SHARE = 0.6
_FAR_CANDIDATES_A_TABLE = 3


class Bands(NamedTuple):
    """A join compares the rows whose keys agree in one of the first tables, but for low bits."""

    tables: int
    loose_bits: int = 0

    def linked_bytes(self, rows: int) -> int:
        return rows * (4 * self.tables + 8)


class RandomFamily(Family):
    promise = "proved"

    @classmethod
    @abstractmethod
    def collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        """The chance, or a lower bound on it, that one hash agrees on points this far apart."""

    @classmethod
    def far_collision(cls, distance: float, plan: Plan, settings: Settings, dim: int) -> float:
        """The same chance for counting unwanted rows, where a lower bound would flatter."""
        return cls.collision(distance, plan, settings, dim)

    @classmethod
    def shape(cls, radius: float, sample: Sample, settings: Settings) -> Plan:
        """What `collision` needs to know, for hashes that suit `radius`."""
        return {}

    @classmethod
    def make_plan(cls, sample: Sample, settings: Settings) -> Plan:
        queries = sample.points[: min(_SAMPLE_QUERIES, len(sample.points))]
        distances = METRICS[settings.metric].between(queries, sample.points, sample.dim)
        distances.sort(axis=1)
        distances = distances[:, 1:]  # each query is itself in the sample
        typical = _neighbour_distance(distances, sample.rows)
        radius = typical if settings.radius is None else settings.radius
        plan = cls.shape(radius or typical / 16, sample, settings)

        def collision(distance: float) -> float:
            return cls.far_collision(distance, plan, settings, sample.dim or 0)

        p1 = cls.collision(radius, plan, settings, sample.dim or 0)
        p2 = collision(settings.c * radius)
        if p1 <= 0 and settings.radius is not None:
            raise InvalidInput(f"radius={radius:g} takes in every point; give a smaller one")
        miss = max(1 - settings.recall, 1e-3)
        if settings.plan == "theorem":
            hashes, tables = theorem_parameters(sample.rows, p1, p2)
        elif settings.radius is None:
            collisions = _expected_collisions(distances, sample.rows, collision)
            hashes = settings.hashes_per_table or _cheapest_hashes(collisions, p1, miss, settings)
            tables = min(_TABLES_FOR_SEARCH, tables_needed(p1**hashes, miss))
        else:
            beyond = np.where(distances > settings.c * radius, distances, np.inf)
            collisions = _expected_collisions(beyond, sample.rows, collision)
            hashes = settings.hashes_per_table or _selective_hashes(collisions, p1, miss)
            tables = min(_TABLES_FOR_RADIUS, tables_needed(p1**hashes, miss))
        hashes, tables = settings.hashes_per_table or hashes, settings.n_tables or tables
        if hashes > MOST_HASHES or tables > MOST_TABLES:
            raise InvalidInput(
                f"the theorem asks for {tables:,} tables of {hashes:,} hashes, above the limits of "
                f"{MOST_TABLES:,} and {MOST_HASHES:,}; raise c, or use plan='sample'"
            )
        plan.update(n_tables=tables, hashes_per_table=hashes, p1=p1, p2=p2)
        return plan | ({"rho": math.log(p1) / math.log(p2)} if p1 and 0 < p2 < 1 else {})

    @property
    def highest_recall(self) -> float:
        """More than this takes a scan."""
        return _HIGHEST_RECALL

    @property
    def posting_cost(self) -> float:
        size = self.codec.code_bytes
        return costs.ROW_CODE + costs.ROW_CODE_BYTE * size if size else costs.POSTING

    def rule(self, recall: float) -> MissBound:
        return MissBound(costs.PROBE, self.posting_cost, log_miss=math.log(1 - recall))

    def methods(self, request: Request, data: Dataset) -> list[Method]:
        aim = aimed_recall(request, self.highest_recall)
        if aim > self.highest_recall:
            return []
        return [Method("proved", request.recall, self.rule(aim))]

    def theorem(self, radius: float) -> Method:
        """Reading one bucket a table (Indyk and Motwani, 1998)."""
        in_table = self.collision(radius, self.plan, self.settings, self.dim) ** self.hashes
        rule = MissBound(costs.PROBE, self.posting_cost, adaptive=False)
        return Method("proved", 1 - (1 - in_table) ** self.tables, rule)

    def bands(self, radius: float, recall: float) -> Bands | None:
        """None unless the rows' own buckets give the recall."""
        if self.codec.code_bytes and self.settings.radius is None:
            return None  # its buckets are large, and only a probe rules their rows out by codes
        in_table = self.collision(radius, self.plan, self.settings, self.dim) ** self.hashes
        return self._bands(in_table, recall)

    def _bands(self, in_table: float, recall: float, loose_bits: int = 0) -> Bands | None:
        miss = self.highest_recall - recall
        if miss <= 0 or tables_needed(in_table, miss) > self.tables:
            return None
        return Bands(min(self.tables, tables_needed(in_table, _NEAR_MISS_SHARE * miss)), loose_bits)

    def most_far(self, radius: float, c: float) -> int | None:
        """Under a plan made for another radius, 3L far rows would end most queries too soon."""
        settings = self.settings
        planned = settings.radius
        suits = planned is not None and radius <= planned and c * radius >= settings.c * planned
        return (
            _FAR_CANDIDATES_A_TABLE * self.tables if suits or settings.plan == "theorem" else None
        )


def aimed_recall(request: Request, highest: float) -> float:
    aim = 1 - _NEAR_MISS_SHARE * (1 - request.recall)
    return aim if request.wanted == ANY and aim <= highest else request.recall


def theorem_parameters(rows: int, p1: float, p2: float) -> tuple[int, int]:
    """k = ceil(ln n / ln(1 / p2)) and L = ceil(n^rho / p1)."""
    if p2 >= 1:
        raise InvalidInput("points at c * radius always collide; give a smaller width")
    if p2 <= 0:
        return 1, math.ceil(1 / p1)
    hashes = max(1, math.ceil(math.log(rows) / math.log(1 / p2)))
    return hashes, math.ceil(rows ** (math.log(p1) / math.log(p2)) / p1)


def tables_needed(in_table: float, miss: float) -> int:
    if in_table >= 1:
        return 1
    return math.ceil(math.log(miss) / math.log1p(-max(in_table, 1e-12)))


def _neighbour_distance(distances: np.ndarray, rows: int) -> float:
    """Where a typical query's last planned neighbour lies among all the rows.

    The sample reaches only coarser ranks, so distance is extended as a power of the rank.
    """
    if not distances.size or not distances.any():
        return 1.0
    by_rank = np.quantile(distances, 0.6, axis=0)
    rank = _PLANNED_NEIGHBOURS * len(by_rank) / rows
    near, far = min(len(by_rank), max(2, round(rank))), min(len(by_rank), 32)
    if not by_rank[near - 1]:
        return float(distances[distances > 0].min())
    if far <= near:
        return float(by_rank[near - 1])
    power = math.log(by_rank[far - 1] / by_rank[near - 1]) / math.log(far / near)
    return float(by_rank[near - 1] * (rank / near) ** power)


def _expected_collisions(
    distances: np.ndarray, rows: int, collision: Callable[[float], float]
) -> Callable[[int], float]:
    """How many rows share a query's bucket, by the hashes in a table. Infinite ones never do."""
    finite = distances[np.isfinite(distances) & (distances > 0)]
    if not finite.size:
        return lambda hashes: 0.0
    counts, edges = np.histogram(np.log(finite), _HISTOGRAM_BINS, _span(np.log(finite)))
    weights = counts[counts > 0] * (rows / distances.size)
    chances = np.array([collision(math.exp(edge)) for edge in edges[:-1][counts > 0]])
    return lambda hashes: float(weights @ chances**hashes)


def _span(values: np.ndarray) -> tuple[float, float]:
    return values.min(), values.max() + 1e-6


def _selective_hashes(far_collisions: Callable[[int], float], p1: float, miss: float) -> int:
    """The fewest that leave one far row a table, unless the probes to make up for them run out."""
    hashes = 1
    while far_collisions(hashes) > 1 and hashes < MOST_HASHES:
        if tables_needed(p1 ** (hashes + 1), miss) > _PROBES_A_TABLE * _TABLES_FOR_RADIUS:
            break
        hashes += 1
    return hashes


def _cheapest_hashes(
    collisions: Callable[[int], float], p1: float, miss: float, settings: Settings
) -> int:
    def cost(hashes: int) -> float:
        needed = tables_needed(p1**hashes, miss)
        # Each further probe of a table finds less than the one before.
        probes = needed * max(1, needed / (settings.n_tables or _TABLES_FOR_SEARCH)) ** 0.3
        return probes * (_PROBE_IN_POSTINGS + collisions(hashes))

    return min(range(1, 129), key=cost)


def random_words(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.integers(0, 2**64, shape, np.uint64)
