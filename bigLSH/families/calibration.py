"""Measuring how far the learned family must probe, on rows held out from its training.

For trial queries with known neighbours, each neighbour has a gap: how far the query must probe
to reach its bucket. The threshold at a reach R is the quantile of the gaps seen near that R.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from bigLSH.families.base import Arrays, Neighbours, Stored
from bigLSH.families.training import Space, buckets_of, is_held_out
from bigLSH.kernels.routing import Centres, bucket_gaps, new_route
from bigLSH.metrics import Metric

HIGHEST_RECALL = 0.995
_MISSES = np.array([0.5, 0.3, 0.2, 0.14, 0.1, 0.07, 0.05, 0.03, 0.02, 0.01, 0.005, 0.002])
_RANKS = (1, 10, 100)  # a further row of thresholds serves any rank
_WATCHED = np.r_[0:10, 14:100:5]  # the neighbours whose gaps are taken
_REACHES = 64
_PROBING_SHARE = 0.95  # of the miss; the rest is left for the code filter
_FILTER_TAIL = 0.25  # of the miss, for a neighbour at the very edge; most lie well inside it
_QUERIES, _OTHER_QUERIES, _PILOT_QUERIES = 2000, 600, 64
_SCANS, _LEAST_QUERIES = 1500, 1000  # fewer queries where each reads most of the index
_FIRST_WIDTH, _WIDENING = 0.2, 1.4
_TRUTH_MISS = 0.005  # of the last search but one; the last misses a fraction of that
_QUERY_BYTES = 16 << 20
_QUERIES_A_BIN, _MOST_BINS = 300, 6


class Gaps(NamedTuple):
    """Flat arrays with an entry for each neighbour, seen from `queries` queries."""

    gaps: np.ndarray
    reaches: np.ndarray
    weights: np.ndarray
    queries: int

    @classmethod
    def of(cls, gaps: np.ndarray, reaches: Any, weights: Any) -> "Gaps":
        """From a row of gaps for each query."""
        flat = (array.ravel() for array in np.broadcast_arrays(gaps, reaches, weights))
        return cls(next(flat), next(flat), next(flat), len(gaps))


@dataclass
class Trial:
    stored: Stored
    find: Neighbours
    space: Space
    centres: Centres
    metric: Metric
    rng: np.random.Generator
    width: float = 0.0  # the threshold, over R^2, of the search that stands for the truth

    def held_out(self, count: int, first: int = 0) -> np.ndarray:
        count = min(count, max(64, _QUERY_BYTES // (8 * self.space.dim)))
        rows = self.stored.live_sample(8 * count, self.rng, first)
        return self.distinct(rows[is_held_out(rows)] if len(rows) > 256 else rows)

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """A row's copies would repeat its query, which may be a costly one."""
        firsts = {point.tobytes(): i for i, point in enumerate(self.stored.take(rows))}
        return rows[sorted(firsts.values())]

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        wide = self.stored.take(rows).astype(np.float64)
        if self.space.embedding.unit:
            wide /= np.linalg.norm(wide, axis=1, keepdims=True).clip(1e-300)
        return wide

    def reaches(self, distances: np.ndarray) -> np.ndarray:
        embedding = self.space.embedding
        return (np.sqrt(2 * distances) if embedding.unit else distances) * embedding.scale

    def _search(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        first = 1e-6
        thresholds = self.width * first**2 * np.array([1, 4])
        return self.find(queries, _RANKS[-1] + 1, np.array([3.5, first, 2, *thresholds]))

    def widen(self, queries: np.ndarray) -> float:
        """Widen the search until it finds next to nothing more. Return its share of a scan."""
        queries = queries[self.rng.permutation(len(queries))[:_PILOT_QUERIES]]
        self.width = _FIRST_WIDTH
        narrow = self._search(queries)[1]
        while True:
            self.width *= _WIDENING
            _, wide, share = self._search(queries)
            if (narrow > wide[:, -1:]).mean() < _TRUTH_MISS:
                return share
            narrow = wide

    def gaps(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        unique, places = np.unique(rows, return_inverse=True)
        blocks = (self.space.place(self.stored.take(part)) for part in self.space.blocks(unique))
        buckets = np.concatenate([buckets_of(self.centres, block) for block in blocks])
        gaps, route = np.empty(rows.shape), new_route(self.centres)
        placed = self.space.place(queries)
        bucket_gaps(self.centres, placed, buckets[places].reshape(rows.shape), route, gaps)
        return gaps

    def nearest(self, queries: np.ndarray, own_rows: np.ndarray) -> list[Gaps]:
        """Gaps for each of _RANKS, and then of each neighbour at its own distance."""
        rows, distances, _ = self._search(queries)
        others = rows != own_rows[:, None]
        kept = np.argsort(~others, axis=1, kind="stable")
        watched = kept[:, _WATCHED]
        gaps = self.gaps(queries, np.take_along_axis(rows, watched, 1))
        reaches = self.reaches(np.take_along_axis(distances, watched, 1))
        weights = np.diff(_WATCHED, prepend=-1)
        counts = np.searchsorted(_WATCHED, _RANKS)
        ranked = [Gaps.of(gaps[:, :n], reaches[:, [n - 1]], weights[:n]) for n in counts]
        return [*ranked, Gaps.of(gaps, reaches, weights)]

    def near_copies(self, rows: np.ndarray, to_nearest: np.ndarray) -> Gaps:
        """Gaps of rows, seen from a tenth to twice as far off as their nearest neighbours."""
        vectors = self.vectors(rows)
        reaches = to_nearest * 0.1 * 20 ** self.rng.random(len(rows))
        noise = self.rng.standard_normal(vectors.shape)
        noise *= (reaches / self.space.embedding.scale / np.linalg.norm(noise, axis=1))[:, None]
        return Gaps.of(self.gaps(vectors + noise, rows[:, None]), reaches[:, None], 1.0)

    def distant(self, rows: np.ndarray) -> Gaps:
        """Gaps at every scale up to the whole data, from ranks spread evenly in log scale."""
        queries = self.vectors(self.rng.permutation(rows)[:512])
        others = self.stored.live_sample(max(64, min(4096, 2**21 // self.space.dim)), self.rng)
        distances = self.metric.between(queries, self.stored.take(others), queries.shape[1])
        ranks = np.unique(np.geomspace(1, len(others), 32).astype(int)) - 1
        chosen = np.argsort(distances, axis=1)[:, ranks]
        reaches = self.reaches(np.take_along_axis(distances, chosen, 1))
        seen = Gaps.of(self.gaps(queries, others[chosen]), reaches, np.diff(ranks, prepend=-1))
        return seen._replace(queries=8 * len(queries))  # a query's scales are nearly independent


def _quantiles(values: np.ndarray, weights: np.ndarray, misses: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / (weights.sum() + weights.mean())
    places = np.searchsorted(shares, 1 - misses)
    # Past what the trial can resolve, go beyond the worst that it saw.
    return values[order][places.clip(max=len(values) - 1)] * np.where(places < len(values), 1, 1.2)


def _thresholds(seen: Gaps, grid: np.ndarray, everywhere: bool = False) -> np.ndarray:
    """(misses, reaches), and 0 outside the reaches seen unless wanted `everywhere`."""
    kept = np.flatnonzero(seen.reaches > 0)  # a copy of the query shares its bucket
    if not len(kept):
        return np.full((len(_MISSES), len(grid)), float(everywhere)) * grid**2
    kept = kept[np.argsort(seen.reaches[kept], kind="stable")]
    ratios, weights = seen.gaps[kept] / seen.reaches[kept] ** 2, seen.weights[kept]
    logs = np.log(seen.reaches[kept])
    queries = max(1.0, seen.queries * len(kept) / len(seen.gaps))
    # Aim a little under each miss, by the error of measuring it on so few queries.
    misses = _MISSES / (1 + 1 / np.sqrt(_MISSES * queries))
    bins = np.array_split(np.arange(len(kept)), np.clip(queries // _QUERIES_A_BIN, 1, _MOST_BINS))
    middles = [np.median(logs[own]) for own in bins]
    by_bin = np.array([_quantiles(ratios[own], weights[own], misses) for own in bins])
    out = np.array([np.interp(np.log(grid), middles, column) for column in by_bin.T]) * grid**2
    inside = (np.log(grid) >= logs[0] - 0.1) & (np.log(grid) <= logs[-1] + 0.1)
    return out if everywhere else out * inside


def calibrate(trial: Trial, trained_rows: int) -> Arrays:
    rows = trial.held_out(_QUERIES)
    affordable = max(_LEAST_QUERIES, int(_SCANS / trial.widen(trial.vectors(rows))))
    rows = np.sort(trial.rng.permutation(rows)[:affordable])
    like_data = trial.nearest(trial.vectors(rows), rows)
    distant = trial.distant(rows)

    typical = np.concatenate([seen.reaches for seen in (like_data[0], distant)] + [[1e-3]])
    typical = typical[typical > 0]
    first = np.quantile(typical, 0.001) / 16
    ratio = (typical.max() / first) ** (1 / (_REACHES - 1))
    grid = first * ratio ** np.arange(_REACHES)
    thresholds = np.array([_thresholds(seen, grid, everywhere=True) for seen in like_data])

    for queries, own_rows in _unlike_the_rest(trial, rows, trained_rows):
        if len(queries):
            trial.widen(queries)
            found = trial.nearest(queries, own_rows)
            thresholds = np.maximum(thresholds, [_thresholds(seen, grid) for seen in found])

    near_copies = trial.near_copies(rows, like_data[0].reaches)
    thresholds[0] = np.maximum(thresholds[0], _thresholds(near_copies, grid))
    thresholds[-1] = np.maximum(thresholds.max(axis=0), _thresholds(distant, grid))
    # The pairs within a radius come mostly from a few dense places, which a trial samples poorly.
    thresholds[-1, :-2] = thresholds[-1, 2:].copy()
    for axis in (1, 2):
        thresholds = np.maximum.accumulate(thresholds, axis)
    return {"thresholds": thresholds, "reaches": np.array([first, ratio])}


def _unlike_the_rest(
    trial: Trial, rows: np.ndarray, trained_rows: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows added since training, deleted rows, and points midway between rows; and their rows."""
    count = min(len(rows), _OTHER_QUERIES)
    added = trial.held_out(_OTHER_QUERIES, trained_rows)
    for own_rows in (added, trial.stored.deleted_sample(count, trial.rng)):
        yield trial.vectors(own_rows), own_rows
    first, second = (trial.vectors(trial.rng.permutation(rows)[:count]) for _ in range(2))
    yield (first + second) / 2, np.full(count, -1)


def rule(arrays: Arrays, recall: float, rank: float) -> np.ndarray:
    """Thresholds between the calibrated misses and ranks, interpolated on log scales."""
    miss = 1 - recall
    by_miss = np.interp(-math.log(_PROBING_SHARE * miss), -np.log(_MISSES), range(len(_MISSES)))
    by_rank = min(math.log10(rank), len(_RANKS))
    thresholds = _between(_between(arrays["thresholds"], by_rank), float(by_miss))
    deviations = NormalDist().inv_cdf(1 - _FILTER_TAIL * miss)
    return np.concatenate([[deviations], arrays["reaches"], thresholds])


def _between(rows: np.ndarray, place: float) -> np.ndarray:
    below = min(int(place), len(rows) - 2)
    return rows[below] + (rows[below + 1] - rows[below]) * (place - below)
