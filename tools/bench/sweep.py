"""Find a library's fastest setting that reaches a measured recall."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.dataset import Dataset
from bench.system import best_time

K = 10
EFFORTS = sorted({round(1.07**power) for power in range(100)})
STRIDE = 8


@dataclass
class Variant:
    """One index with all settings fixed but a knob, whose later values give more recall."""

    name: str
    knob: str
    values: Sequence[Any]
    search: Callable[[np.ndarray, Any], Any]  # (queries, value) -> ids for each
    path: Path
    remember: bool = True


@dataclass
class Tuned:
    variant: Variant
    value: Any
    recall: float
    seconds: float  # a query

    @property
    def setting(self) -> str:
        return f"{self.variant.name}, {self.variant.knob}={self.value}"

    def row(self) -> dict[str, Any]:
        return {"setting": self.setting, "recall": self.recall, "ms a query": self.seconds * 1e3}


def measure(data: Dataset, variant: Variant, value: Any, threads: int = 1) -> Tuned:
    variant.search(data.queries[:20], value)
    seconds, ids = best_time(lambda: variant.search(data.queries, value), threads, budget=1.5)
    return Tuned(variant, value, data.recall(ids, K), seconds / len(data.queries))


def least_value(data: Dataset, variant: Variant, target: float) -> Any:
    """The first value of the knob that reaches the target; None if recall levels off below."""

    def recall_at(value: Any) -> float:
        def compute() -> float:
            return data.recall(variant.search(data.queries, value), K)

        key = f"{variant.name}, {variant.knob}={value}, {len(data.queries)} queries"
        return data.remembered(key, compute) if variant.remember else compute()

    values, low, previous = variant.values, 0, -1.0
    for high in [*range(STRIDE, len(values) - 1, STRIDE), len(values) - 1]:
        recall = recall_at(values[high])
        if recall >= target:
            return values[bisect_left(values, target, low, high, key=recall_at)]
        if variant.remember and recall - previous < (target - recall) / 4 and high > 3 * STRIDE:
            break
        low, previous = high + 1, recall
    return None


def reaching(data: Dataset, variants: Iterable[Variant], target: float) -> list[Tuned]:
    """Each variant that can reach the target, at its least value, roughly timed, fastest first."""
    tuned, some = [], data.queries[: max(50, len(data.queries) // 4)]
    for variant in variants:
        if (value := least_value(data, variant, target)) is not None:
            variant.search(some, value)
            seconds, _ = best_time(lambda: variant.search(some, value), budget=0.05)  # noqa: B023
            tuned.append(Tuned(variant, value, target, seconds / len(some)))
    if not tuned:
        raise SystemExit(f"no setting reaches recall {target} on {data.name}")
    return sorted(tuned, key=lambda setting: setting.seconds)


def fastest(data: Dataset, variants: Iterable[Variant], target: float, finalists: int = 2) -> Tuned:
    rough = reaching(data, variants, target)[:finalists]
    measured = [measure(data, setting.variant, setting.value) for setting in rough]
    return min(measured, key=lambda setting: setting.seconds)
