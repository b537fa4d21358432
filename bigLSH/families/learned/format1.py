"""The learned family as format 1 stored it, with the stop rule that was calibrated for it.

A bucket's gap is |q - c|^2 - |q - home|^2. Buckets are probed while the gap is at most
T + h (T / 2 + max(0, R^2 - |q - home|^2)), where T is looked up by the reach R, and h is the share
of the candidates that were deleted or filtered out.
"""

import math
from statistics import NormalDist

import numpy as np

from bigLSH import costs
from bigLSH.codecs.base import Records, SortedBlocks
from bigLSH.codecs.nibble_blocks import NibbleBlocks
from bigLSH.dataset.dataset import Dataset
from bigLSH.families.base import Answering, Hashed, Method, Plan
from bigLSH.families.learned.family import Learned
from bigLSH.families.random import aimed_recall
from bigLSH.kernels.probers.gap_rule import GapRule
from bigLSH.kernels.request import ALL, Request
from bigLSH.kernels.simd.code_dot import as_panels
from bigLSH.kernels.simd.lanes import LANES
from bigLSH.lazy import lazy
from bigLSH.metrics import Arrays
from bigLSH.sets import Points
from bigLSH.settings import Settings

# What its files leave unsaid. Thresholds are by rank (1, 10, 100 and any), miss and reach.
_CONSTANTS = {"beam": 4, "beam_gap": 1e300, "group_weight": 0.7, "spread_weight": 0.0}
_MISSES = np.array([0.5, 0.3, 0.2, 0.14, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002])
_HIGHEST_RECALL, _PROBING_SHARE, _FILTER_SHARE, _JOIN_SHARE = 0.995, 0.95, 0.25, 0.25


def _as_present(old: Arrays) -> Arrays:
    groups, panels, buckets = old["groups"], old["group_panels"], np.arange(len(old["steps"]))
    owners = old["group_of_panel"][buckets // LANES]
    is_real = buckets - old["first_buckets"][owners] < old["sizes"][owners]
    none, padded_groups = np.zeros(0, np.float32), np.arange(LANES * len(panels))
    extents = np.array([np.where(is_real, np.inf, -np.inf), 0 * is_real, is_real], np.float32)
    return old | {
        "rotation": np.zeros((0, 1, 1), np.float32),
        "origins": groups,
        "group_panels": panels.reshape(len(panels), -1),
        "group_steps": none,
        "group_squares": np.where(padded_groups < len(groups), 0, np.inf).astype(np.float32),
        "group_firsts": np.array([0, len(padded_groups)]),
        "bucket_panels": as_panels(old["offsets"].view(np.uint8) ^ 128, 8),
        "bucket_steps": old["steps"],
        "bucket_squares": np.where(is_real, old["squares"], np.inf),
        "bucket_firsts": old["first_buckets"],
        "code_origins": groups,
        "code_offsets": old["offsets"],
        "code_steps": old["steps"],
        "extents": extents,
    }


class Format1Learned(Learned):
    copies = 1

    def __init__(self, settings: Settings, dim: int | None, plan: Plan, arrays: Arrays) -> None:
        super().__init__(settings, dim, plan | _CONSTANTS, _as_present(arrays))

    @lazy
    def codec(self) -> NibbleBlocks:
        return NibbleBlocks(self.model.dim, self.plan["centres"], self.model.centres())

    def hash(self, points: Points) -> Hashed:
        buckets, residuals = self.model.assign(self.model.mixed(points))
        payloads = np.empty((1, len(points), self.codec.payload_words), np.uint32)
        self.codec.encode(residuals[0], payloads[0])
        return Hashed(buckets[:1], payloads)

    def records(self, blocks: SortedBlocks, rows: range, page: int, filed: int = 0) -> Records:
        return self.codec.records(blocks, rows, page)

    def bounds(self) -> Arrays:
        return {}

    def calibrate(self, data: Dataset, answer: Answering, threads: int) -> Arrays:
        return {}

    def methods(self, request: Request, data: Dataset) -> list[Method]:
        selection, miss = request.selection, 1 - aimed_recall(request, _HIGHEST_RECALL)
        if request.guarantee or request.recall > _HIGHEST_RECALL or "thresholds" not in self.arrays:
            return []
        rank = math.inf if request.wanted == ALL else request.k
        if (measured := selection.measured(data.manifest.rows)) < data.manifest.rows:
            rank *= data.manifest.rows / max(1, measured)
        else:  # the rows excluded are often the nearest
            rank = (rank + len(selection.listed)) * data.manifest.rows / data.live_rows
        if len(selection.first_rows):  # a join, whose pairs lie mostly in the densest clumps
            miss = max(_JOIN_SHARE * miss, 1 - _HIGHEST_RECALL)
        by_miss = np.interp(-math.log(_PROBING_SHARE * miss), -np.log(_MISSES), range(len(_MISSES)))
        by_rank = _between(self.arrays["thresholds"], min(math.log10(rank), 3))
        rule = GapRule(
            costs.BUCKET, costs.CODE_BYTE * (16 + self.model.dim / 2), repeats_rows=False
        )
        rule.deviations = NormalDist().inv_cdf(1 - _FILTER_SHARE * miss)
        rule.thresholds = _between(by_rank, float(by_miss))
        rule.first_reach, rule.reach_ratio = self.arrays["reaches"]
        return [Method("measured", request.recall, rule)]


def _between(rows: np.ndarray, place: float) -> np.ndarray:
    below = min(int(place), len(rows) - 2)
    return rows[below] + (rows[below + 1] - rows[below]) * (place - below)
