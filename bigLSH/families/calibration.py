"""Measuring how far the learned family must probe, on rows held out from its training.

For trial queries with known neighbours, each neighbour has a gap: how far the query must probe
to reach its bucket. The threshold at a reach R is the quantile of the gaps seen near that R.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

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
_PROBING_SHARE = 0.9  # of the miss; the rest is left for the code filter
_FILTER_TAIL = 0.25  # of the miss, for a neighbour at the very edge; most lie well inside it
_QUERIES, _OTHER_QUERIES, _PILOT_QUERIES = 2400, 600, 96
_QUERY_BYTES = 16 << 20
_QUERIES_A_BIN, _MOST_BINS = 300, 6


class Gaps(NamedTuple):
    """Flat arrays with an entry for each neighbour, seen from `queries` queries."""

    gaps: np.ndarray
    reaches: np.ndarray
    weights: np.ndarray
    queries: int


@dataclass
class Trial:
    stored: Stored
    find: Neighbours
    space: Space
    centres: Centres
    metric: Metric
    rng: np.random.Generator
    probes: int = 32

    def held_out(self, count: int, first: int = 0) -> np.ndarray:
        count = min(count, max(64, _QUERY_BYTES // (8 * self.space.dim)))
        rows = self.stored.live_sample(8 * count, self.rng, first)
        return rows[is_held_out(rows)] if len(rows) > 256 else rows

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        wide = self.stored.take(rows).astype(np.float64)
        if self.space.embedding.unit:
            wide /= np.linalg.norm(wide, axis=1, keepdims=True).clip(1e-300)
        return wide

    def reaches(self, distances: np.ndarray) -> np.ndarray:
        embedding = self.space.embedding
        return (np.sqrt(2 * distances) if embedding.unit else distances) * embedding.scale

    def _search(self, queries: np.ndarray, k: int, probes: int) -> tuple[np.ndarray, np.ndarray]:
        return self.find(queries, k, np.array([3.5, probes, 1.0, 2.0, 0.0, 0.0]))

    def widen(self, rows: np.ndarray) -> None:
        """Probe so widely that twice as wide finds next to nothing more: that stands for truth."""
        queries = self.vectors(self.rng.permutation(rows)[:_PILOT_QUERIES])
        narrow = self._search(queries, _RANKS[-1], self.probes)[1]
        while self.probes < self.centres.sizes.sum():
            self.probes *= 2
            wide = self._search(queries, _RANKS[-1], self.probes)[1]
            if (narrow > wide[:, -1:]).mean() < 0.004:
                return
            narrow = wide

    def gaps(self, queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
        unique, places = np.unique(rows, return_inverse=True)
        blocks = (self.space.place(self.stored.take(part)) for part in self.space.blocks(unique))
        buckets = np.concatenate([buckets_of(self.centres, block) for block in blocks])
        gaps, route = np.empty(rows.shape), new_route(self.centres)
        placed = self.space.place(queries)
        bucket_gaps(self.centres, placed, buckets[places].reshape(rows.shape), route, gaps)
        return gaps

    def nearest(self, queries: np.ndarray, own_rows: np.ndarray | None, k: int) -> list[Gaps]:
        """Gaps for each of _RANKS up to k, and then of each neighbour at its own distance."""
        rows, distances = self._search(queries, k + 1, self.probes)
        others = rows != (-1 if own_rows is None else own_rows[:, None])
        kept = np.argsort(~others, axis=1, kind="stable")[:, : max(1, rows.shape[1] - 1)]
        watched = kept[:, _WATCHED[kept.shape[1] > _WATCHED]]
        gaps = self.gaps(queries, np.take_along_axis(rows, watched, 1))
        reaches = self.reaches(np.take_along_axis(distances, watched, 1))
        weights = np.broadcast_to(np.diff(_WATCHED, prepend=-1)[: gaps.shape[1]], gaps.shape)
        found = []
        for rank in (rank for rank in _RANKS if rank <= k):
            count = min(gaps.shape[1], int((rank > _WATCHED).sum()))
            last = np.repeat(reaches[:, count - 1], count)
            part = gaps[:, :count].ravel(), last, weights[:, :count].ravel()
            found.append(Gaps(*part, len(queries)))
        return [*found, Gaps(gaps.ravel(), reaches.ravel(), weights.ravel(), len(queries))]

    def distant(self, rows: np.ndarray) -> Gaps:
        """Gaps at every scale up to the whole data, from ranks spread evenly in log scale."""
        queries = self.vectors(self.rng.permutation(rows)[:512])
        others = self.stored.live_sample(max(64, min(4096, 2**21 // self.space.dim)), self.rng)
        distances = self.metric.between(queries, self.stored.take(others), queries.shape[1])
        ranks = np.unique(np.geomspace(1, len(others), 32).astype(int)) - 1
        chosen = np.argsort(distances, axis=1)[:, ranks]
        reaches = self.reaches(np.take_along_axis(distances, chosen, 1))
        weights = np.broadcast_to(np.diff(ranks, prepend=-1), chosen.shape)
        gaps = self.gaps(queries, others[chosen])
        return Gaps(gaps.ravel(), reaches.ravel(), weights.ravel(), 8 * len(queries))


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
    trial.widen(rows)
    like_data = trial.nearest(trial.vectors(rows), rows, _RANKS[-1])
    distant = trial.distant(rows)

    typical = np.concatenate([seen.reaches for seen in (like_data[0], distant)] + [[1e-3]])
    typical = typical[typical > 0]
    first = np.quantile(typical, 0.001) / 16
    ratio = (typical.max() / first) ** (1 / (_REACHES - 1))
    grid = first * ratio ** np.arange(_REACHES)
    thresholds = np.array([_thresholds(seen, grid, everywhere=True) for seen in like_data])

    # Rows added since training, and the places of deleted rows, may be unlike the rest.
    changed = trial.held_out(_OTHER_QUERIES, trained_rows)
    for others in (changed, trial.stored.deleted_sample(min(len(rows), _OTHER_QUERIES), trial.rng)):
        if len(others):
            found = trial.nearest(trial.vectors(others), others, _RANKS[-1])
            thresholds = np.maximum(thresholds, [_thresholds(seen, grid) for seen in found])

    near_copies = trial.nearest(_near_copies(trial, rows, like_data[0].reaches), None, 1)[0]
    thresholds[0] = np.maximum(thresholds[0], _thresholds(near_copies, grid))
    thresholds[-1] = np.maximum(thresholds.max(axis=0), _thresholds(distant, grid))
    thresholds[-1, :, -1] = np.maximum(thresholds[-1, :, -1], grid[-1] ** 2)
    for axis in (1, 2):
        thresholds = np.maximum.accumulate(thresholds, axis)
    return {"thresholds": thresholds, "reaches": np.array([first, ratio])}


def _near_copies(trial: Trial, rows: np.ndarray, reaches: np.ndarray) -> np.ndarray:
    """Rows moved at random by a tenth to twice the distance to their nearest neighbour."""
    vectors = trial.vectors(rows)
    lengths = reaches / trial.space.embedding.scale * 0.1 * 20 ** trial.rng.random(len(rows))
    noise = trial.rng.standard_normal(vectors.shape)
    noise *= (lengths / np.linalg.norm(noise, axis=1))[:, None]
    return vectors + noise


def rule(arrays: Arrays, recall: float, rank: float) -> np.ndarray:
    """Thresholds between the calibrated misses and ranks, interpolated on log scales."""
    miss = 1 - recall
    by_miss = np.interp(-math.log(_PROBING_SHARE * miss), -np.log(_MISSES), range(len(_MISSES)))
    by_rank = min(math.log10(rank), len(_RANKS))
    thresholds = _between(_between(arrays["thresholds"], by_rank), float(by_miss))
    deviations = NormalDist().inv_cdf(1 - _FILTER_TAIL * miss)
    return np.concatenate([[deviations, 0], arrays["reaches"], thresholds])


def _between(rows: np.ndarray, place: float) -> np.ndarray:
    below = min(int(place), len(rows) - 2)
    return rows[below] + (rows[below + 1] - rows[below]) * (place - below)
