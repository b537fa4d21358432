"""Final timings. Contenders take turns, so that a noisy host slows them all alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bench.dataset import Dataset
from bench.report import Row
from bench.sweep import K, Setting
from bench.system import MB, timed

COLD_QUERIES = 20  # a round


def in_turns(works: Sequence[Callable[[int], Any]], rounds: int) -> list[list[Any]]:
    """What each work gave in each round, whose number it is passed. A different one leads each."""
    outcomes: list[list[Any]] = [[] for _ in works]
    for round_ in range(rounds):
        for place in np.roll(np.arange(len(works)), -round_).tolist():
            outcomes[place].append(works[place](round_))
    return outcomes


def best_times(works: Sequence[Callable[[], Any]], rounds: int) -> list[tuple[float, Any]]:
    """Each one's least seconds, and its outcome. BLAS and OpenMP may not borrow a core."""
    with threadpool_limits(1):
        runs = in_turns([lambda _, work=work: timed(work) for work in works], 1 + rounds)
    return [min(own[1:], key=lambda run: run[0]) for own in runs]  # the first round warms up


@dataclass
class Entry:
    library: str
    setting: Setting
    batch: int = 1  # queries a call


@dataclass
class Timing:
    entry: Entry
    recall: float
    seconds: float  # a query
    read: float | None = None

    def row(self) -> Row:
        setting = self.entry.setting
        return {
            "library": self.entry.library,
            "queries a call": self.entry.batch,
            "setting": str(setting),
            "recall": round(self.recall, 3),
            "ms a query": self.seconds * 1e3,
            **({} if self.read is None else {"MB read": self.read / MB}),
            "build s": setting.variant.stored.build_seconds,
        }


Timings = dict[tuple[str, int], Timing]  # by library and batch


def _fastest(timings: list[Timing]) -> Timings:
    best: Timings = {}
    for timing in timings:
        key = timing.entry.library, timing.entry.batch
        best[key] = min(best.get(key, timing), timing, key=lambda own: own.seconds)
    return best


def warm(data: Dataset, entries: list[Entry], rounds: int) -> Timings:
    asked = [data.queries if own.batch == 1 else data.many_queries(own.batch) for own in entries]
    works = [
        partial(own.setting.search, queries, own.batch > 1)
        for own, queries in zip(entries, asked, strict=True)
    ]
    runs = zip(entries, best_times(works, rounds), strict=True)
    return _fastest(
        [
            Timing(own, data.recall(ids[: len(data.queries)], K), seconds / len(ids))
            for own, (seconds, ids) in runs
        ]
    )


def cold(data: Dataset, entries: list[Entry], rounds: int) -> Timings:
    """Each round has queries of its own, so the figure is a mean and not the best."""

    def cost(setting: Setting, round_: int) -> tuple[float, float]:
        places = round_ * COLD_QUERIES + np.arange(COLD_QUERIES)
        return setting.cold_cost(data.queries.take(places, axis=0, mode="wrap"))

    costs = np.mean(in_turns([partial(cost, own.setting) for own in entries], rounds), axis=1)
    return _fastest(
        [
            Timing(own, own.setting.recall(data), *cost)
            for own, cost in zip(entries, costs.tolist(), strict=True)
        ]
    )
