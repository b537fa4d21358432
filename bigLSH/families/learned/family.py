"""The learned family's plan, hashing and methods."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np

from bigLSH import costs
from bigLSH.codecs.base import Records, SortedBlocks
from bigLSH.codecs.residuals import ResidualCodec
from bigLSH.codecs.sign_blocks import SignBlocks
from bigLSH.codecs.sketches import RADIUS
from bigLSH.dataset.dataset import Dataset
from bigLSH.families.base import (
    Answering,
    Family,
    Hashed,
    Homes,
    Method,
    Plan,
    Rebalanced,
    Sample,
    Verdict,
)
from bigLSH.families.learned import balance, budget, calibration, training
from bigLSH.families.learned.model import (
    COUNT,
    FARTHEST,
    SQUARES,
    Model,
    draw_rotations,
    empty_extents,
)
from bigLSH.families.learned.spot_check import spot_check
from bigLSH.kernels.keys import keys_in, rows_in
from bigLSH.kernels.probers.learned import LearnedProber, home_groups
from bigLSH.kernels.probers.stop_rule import STATE, Evidence
from bigLSH.kernels.request import NEAREST, Request
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.lanes import aligned
from bigLSH.kernels.spaces import PLACED
from bigLSH.lazy import lazy
from bigLSH.metrics import Arrays
from bigLSH.resources import map_ahead
from bigLSH.sets import Points
from bigLSH.settings import Settings

# A plan records these, since they give a stored index its meaning.
_CONSTANTS = {
    "beam": 8,
    "beam_gap": 0.35,
    "group_weight": 0.7,
    "spill": 4.0,
    "spread_weight": 0.4,
}
_RADIUS_ROUNDING, _MOST_RULES = 1 + 1e-5, 16
_ROUTED_BY_A_THREAD = 500  # queries, at least


def _padded(dim: int) -> int:
    return -(-dim // 64) * 64


class Learned(Family):
    name = "learned"
    promise, is_calibrated = "measured", True
    least_rows = 1024
    copies = 2

    def __init__(self, settings: Settings, dim: int | None, plan: Plan, arrays: Arrays) -> None:
        super().__init__(settings, dim, plan, arrays)
        if arrays:
            self.model = Model(arrays, self.metric, plan)
            self.numbered_keys, self._extents = arrays["extents"].shape[1], arrays["extents"]
            self._is_first_filing = False
            self.slot_bytes = 4 * self.numbered_keys + 8 * self.model.dim

    @classmethod
    def make_plan(cls, sample: Sample, settings: Settings) -> Plan:
        shape = {"n_tables": 1, "hashes_per_table": 1, "centres": training.centres_for(sample.rows)}
        return shape | _CONSTANTS

    def describe(self) -> str:
        return f"1 table of {self.plan['centres']:,} buckets"

    @lazy
    def codec(self) -> ResidualCodec:
        centres = self.model.centres() if self.arrays else None
        return SignBlocks(
            _padded(self.dim), self.plan["centres"], centres, self.arrays.get("sketched")
        )

    def fit(self, sample: Sample, data: Dataset, rng: np.random.Generator, threads: int) -> Arrays:
        arrays = self.metric.fit_space(sample.points) | draw_rotations(_padded(self.dim), rng)
        model, count = Model(arrays, self.metric, self.plan), self.plan["centres"]
        rows = data.live_sample(training.rows_for(count), rng)
        rows, groups = rows[~training.is_held_out(rows)], math.ceil(math.sqrt(count))
        training.train(data, model, rows, count, groups, rng, threads, self.steps)
        extents = empty_extents(len(arrays["bucket_squares"]))
        return arrays | model.code_arrays() | {"extents": extents}

    def hash(self, points: Points) -> Hashed:
        model, codec = self.model, self.codec
        assert isinstance(codec, SignBlocks)
        mixed = model.mixed(points)
        buckets, residuals = model.assign(mixed, self.plan["spill"])
        vectors, block = model.rotated(mixed), self.arrays["rotation"].shape[1]
        payloads = np.empty((2, len(mixed), codec.payload_words), np.uint32)
        payloads[0] = codec.encode(model.rotated(residuals[0]), vectors, block)
        payloads[1] = codec.encode(model.rotated(residuals[1]), vectors, 0)
        return Hashed(buckets, payloads)

    def records(self, blocks: SortedBlocks, rows: range, page: int, filed: int = 0) -> Records:
        extents = self._extents = self._extents.copy()
        self._is_first_filing = not filed

        def noted() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for postings, payloads in blocks:
                radii = payloads[:, RADIUS].view(np.float32)
                at_home, radii = postings[radii >= 0], radii[radii >= 0]
                buckets, squares = keys_in(at_home), np.square(radii.clip(max=1e13))
                is_new = (rows_in(at_home) >= filed).astype(np.float32)
                np.maximum.at(extents[FARTHEST], buckets, radii)
                np.add.at(extents[SQUARES], buckets, squares * is_new)
                np.add.at(extents[COUNT], buckets, is_new)
                yield postings, payloads

        return self.codec.records(noted(), rows, page)

    def bounds(self) -> Arrays:
        if self._is_first_filing:
            return balance.first_bounds(self.arrays, self._extents)
        return {"extents": self._extents}

    @lazy
    def _bucket_bounds(
        self,
    ) -> tuple[float, tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """The longest row; then radii and spreads, each for the buckets and for the groups."""
        (radii, squares, counts), firsts = self._extents, self.arrays["bucket_firsts"][:-1]
        offsets = np.sqrt(self.arrays["bucket_squares"].clip(max=3e38)) * _RADIUS_ROUNDING
        group_radii, origins = np.maximum.reduceat(offsets + radii, firsts), self.arrays["origins"]
        longest = (np.sqrt(np.einsum("ij,ij->i", origins, origins)) + group_radii).max()
        spreads = self.plan["spread_weight"] * squares / counts.clip(1)
        tried = self.arrays.get("tried_radii", radii)
        spreads = self.metric.spreads(spreads, radii.clip(0), tried.clip(0), longest, self.dim)
        least = np.minimum.reduceat(np.where(counts > 0, spreads, 1e30), firsts)
        return longest, (radii, group_radii, spreads, least)

    def prober(self, slots: int) -> LearnedProber:
        model, (longest, bounds) = self.model, self._bucket_bounds
        return LearnedProber(
            self.metric.space(self.arrays, longest),
            model.mixing,
            model.rotation,
            model.router(slots),
            self.codec.centres.group_of_panel,
            *bounds,
            aligned((slots, 2, model.dim), np.float32),
            np.zeros(slots, PLACED),
            np.zeros(slots, STATE),
        )

    def groups_of(self, queries: Rows, count: int, threads: int = 1) -> np.ndarray:
        groups, size = np.empty(count, np.int64), max(_ROUTED_BY_A_THREAD, -(-count // threads))

        def route(first: int) -> None:
            home_groups(self.prober(1), queries, first, groups[first : first + size])

        list(map_ahead(route, range(0, count, size), threads if count > size else 1))
        return groups

    def batch_order(self, queries: Rows, count: int, threads: int) -> np.ndarray:
        return np.argsort(self.groups_of(queries, count, threads), kind="stable")

    def methods(self, request: Request, data: Dataset) -> list[Method]:
        recall, methods = request.recall, []
        if recall == 1:
            return []
        if not request.guarantee and "trials" in self.arrays:
            k = request.k if request.wanted == NEAREST and request.c == 1 else 0
            if len(rows := self._rule_rows(1 - recall, not k)):
                methods.append(self.measured(recall, rows, k, data))
        return [*methods, self.proved(recall, data.manifest.rows)]

    @lazy
    def _rule_rows(self) -> Callable[[float, bool], np.ndarray]:
        """A reader keeps its family over most commits, and plans again after each."""
        return lru_cache(_MOST_RULES)(partial(calibration.rule_rows, self.arrays))

    @property
    def _posting_cost(self) -> float:
        return costs.CODE_BYTE * (4 + self.model.dim / 8)

    def measured(self, recall: float, rows: np.ndarray, k: int, data: Dataset) -> Method:
        """For the k nearest, or with 0 for a radius."""
        rule = Evidence(costs.BUCKET, self._posting_cost, estimates=k > 0, trials=rows, k=k)
        rule.planned_rows = planned = data.manifest.planned_rows
        rule.later_share = min(1.0, (data.manifest.rows - planned) / max(1, data.live_rows))
        rule.deviations, rule.fine_deviations = budget.filter_deviations(1 - recall, not k)
        return Method("measured", recall, rule, refused_cost=costs.REFUSED_POSTING)

    def proved(self, recall: float, rows: int) -> Method:
        rule = Evidence(costs.SWEPT_BUCKET, self._posting_cost, repeats_rows=False, proves=True)
        rule.deviations, rule.fine_deviations = budget.proof_deviations(1 - recall)
        cost = rows * rule.posting_cost + self.numbered_keys * costs.BUCKET
        return Method("proved", recall, rule, costs.SCAN_SETUP + costs.PROOF_OVER_SCAN * cost)

    def calibrate(self, data: Dataset, answer: Answering, threads: int) -> Arrays:
        tried = {"tried_radii": self._extents[FARTHEST]}
        self.arrays |= tried
        return tried | calibration.Calibration(self, data, answer, threads).arrays()

    def is_uneven(self, data: Dataset) -> bool:
        sizes = balance.live_sizes(data, self.model)
        return bool(balance.uneven_groups(self.arrays, sizes, data.live_rows).any())

    def rebalanced(
        self, data: Dataset, homes: Homes, rng: np.random.Generator, threads: int
    ) -> Rebalanced | None:
        if "trials" not in self.arrays:  # there is no stop rule to go on with
            return None
        return balance.rebalanced(data, self.model, homes, rng, threads, self.steps)

    def is_near_change(self, points: Points) -> np.ndarray:
        return balance.is_near_change(self.model, self.model.mixed(points))

    def load_rebalancing_kernels(self, points: Points) -> None:
        balance.count_nearer_groups(self.model, "group", 0, self.model.mixed(points))

    def spot_check(self, data: Dataset, answer: Answering, threads: int) -> Verdict:
        return spot_check(self, data, answer, threads)

    def calibration_nanoseconds(self, rows: int) -> float:
        return (
            costs.CALIBRATION * min(1, rows / 100_000) ** 0.5 + rows * self.dim * costs.TRIED_VALUE
        )

    def build_nanoseconds(self, rows: int, row_bytes: float) -> float:
        dim = _padded(self.dim)
        routing = dim * math.sqrt(self.plan["centres"]) * costs.ROUTED_VALUE
        return rows * (routing + costs.CODED_ROW) + costs.TRAINED_VALUE * dim * min(rows, 1e6)

    @property
    def model_bytes(self) -> int:
        centres = self.plan["centres"]
        return int(_padded(self.dim) * (centres + 24 * math.sqrt(centres) + 512)) + 20_000

    @property
    def hashing_bytes(self) -> int:
        return 28 * _padded(self.dim)
