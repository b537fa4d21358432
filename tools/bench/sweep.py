"""Find a library's fastest settings that reach a measured recall."""

import zlib
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from bench.dataset import Dataset
from bench.stored import Stored
from bench.system import best_time, cold_cost

K = 10
EFFORTS = sorted({round(1.04**power) for power in range(200)})
STRIDE = 12
FINALISTS = 3

Search = Callable[[Any, np.ndarray, Any], Any]  # (index, queries, value) -> ids for each


def efforts(least: int = 1, most: int = EFFORTS[-1]) -> list[int]:
    return [effort for effort in EFFORTS if least <= effort < most] + [most]


@dataclass
class Variant:
    """One index with all settings fixed but a knob, whose later values give more recall."""

    name: str
    knob: str
    values: Sequence[Any]
    stored: Stored
    singly: Search  # one query a call
    batched: Search | None = None
    own_cold_cost: Search | None = None  # for an index that never uses the page cache
    is_peer: bool = True  # whose tuning no change to bigLSH can outdate


@dataclass
class Setting:
    variant: Variant
    value: Any

    def __str__(self) -> str:
        return f"{self.variant.name}, {self.variant.knob}={self.value}"

    def search(self, queries: np.ndarray, batched: bool = False) -> Any:
        search = self.variant.batched if batched else self.variant.singly
        assert search is not None
        return search(self.variant.stored.index, queries, self.value)

    def recall(self, data: Dataset) -> float:
        def compute() -> float:
            return data.recall(self.search(data.queries), K)

        key = f"{self}, {len(data.queries)} queries"
        return data.remembered(key, compute) if self.variant.is_peer else compute()

    def warm_seconds(self, queries: np.ndarray, budget: float) -> float:
        self.search(queries)
        return best_time(lambda: self.search(queries), budget=budget)[0] / len(queries)

    def cold_cost(self, queries: np.ndarray) -> tuple[float, float]:
        """Seconds and bytes read, a query."""
        stored = self.variant.stored
        if self.variant.own_cold_cost:
            return self.variant.own_cold_cost(stored.index, queries, self.value)
        stored.release()  # with its record of the blocks that have passed their checks
        self.search(queries[:1])
        return cold_cost(stored.path, lambda query: self.search(query[None]), queries[1:])


def least(data: Dataset, variant: Variant, target: float) -> Setting | None:
    """The first value of the knob that reaches the target; None if recall levels off below."""

    def recall_at(value: Any) -> float:
        return Setting(variant, value).recall(data)

    values, low, previous, last_gain = variant.values, 0, 0.0, 0.0
    for high in [*range(STRIDE, len(values) - 1, STRIDE), len(values) - 1]:
        recall = recall_at(values[high])
        if recall >= target:
            return Setting(variant, values[bisect_left(values, target, low, high, key=recall_at)])
        gain = recall - previous
        if variant.is_peer and high > 2 * STRIDE and gain <= min(last_gain, (target - recall) / 10):
            break
        low, previous, last_gain = high + 1, recall, gain
    return None


def finalists(
    data: Dataset, variants: list[Variant], target: float, cold: bool = False
) -> list[Setting]:
    """A peer's few settings that look fastest. Once they are known, no other index is loaded."""

    def rank() -> list[tuple[str, Any]]:
        trials = []
        for stored, own in groupby(variants, lambda variant: variant.stored):
            for setting in filter(None, (least(data, variant, target) for variant in own)):
                if cold:
                    seconds = setting.cold_cost(data.queries[:30])[0]
                else:
                    seconds = setting.warm_seconds(data.queries[:500], budget=0.2)
                trials.append((seconds, setting.variant.name, setting.value))
            stored.release()  # together they may not fit in memory
        return [(name, value) for _, name, value in sorted(trials)]

    named = {variant.name: variant for variant in variants}
    which = f"{zlib.crc32(repr(list(named)).encode()):08x}"
    ranked = data.remembered(f"{which} at {target}, {cold=}, {len(data.queries)} queries", rank)
    return [Setting(named[name], value) for name, value in ranked[:FINALISTS]]
