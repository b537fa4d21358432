"""Fitting the stop rule's one threshold, by running trial queries whose neighbours are known."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from bigLSH.dataset.dataset import Dataset
from bigLSH.families.base import Answering
from bigLSH.families.learned import budget, trials
from bigLSH.families.learned.trials import Trials
from bigLSH.kernels.probers.learned import evidence_of
from bigLSH.kernels.probers.stop_rule import (
    FARTHEST_HOME,
    HARD,
    LEAST_GAP,
    LEAST_NORM,
    MOST_ISOLATED,
    PARAMETERS,
    THRESHOLD,
    UNREACHED,
    USUAL_GAP,
    WIDEST,
    Evidence,
)
from bigLSH.kernels.request import NEAREST, Request, Selection
from bigLSH.kernels.rows import as_rows
from bigLSH.metrics import Arrays

if TYPE_CHECKING:
    from bigLSH.families.learned.family import Learned

_MISSES = np.array([0.7, 0.2, 0.1, 0.05, 0.015, 0.005])
_SETTLED = 0.0025  # a query that misses no more than this is not tried again
_PARTS, _LEAST_IN_PART = 4, 40
_LEAST_TRIED, _HIGHEST_THRESHOLD = 0.02, 32.0
_LEAST_STEP, _MOST_STEP, _AIM = 1.25, 2.5, 0.7
# A gap beyond these comes of a very near row or a very near home, and says nothing of the rest.
_USUAL_GAPS = -0.1, 0.05
# So many held-out rows, at either end, are too few to speak for their like, and count as hard. The
# trials cover as far past their extremes as this share of them spans.
_TAIL = 0.01
_LEAST_ISOLATED = 2.0
_IN_RADIUS = 2  # rows at least, as a radius query that has found one must still find the next
_MANY_TRIALS = 200  # of more than this, a radius gets half
_NO_BOUND, _TIERS = 1e30, np.array([0, HARD])


def rule_rows(arrays: Arrays, miss: float, by_radius: bool) -> np.ndarray:
    """The stop rule's parameters for each rank, or none if so small a miss was not measured."""
    misses, thresholds = arrays["misses"], arrays["thresholds"][:, int(by_radius)]
    place = float(np.interp(-math.log(miss), -np.log(misses), range(len(misses))))
    below, above = thresholds[..., math.floor(place)], thresholds[..., math.ceil(place)]
    rows = arrays["trials"].copy()
    rows[:, THRESHOLD + _TIERS] = np.where(
        above < UNREACHED, below + place % 1 * (above - below), above
    )
    return rows if miss >= misses[-1] * (1 - 1e-9) else rows[:0]


class _Case(NamedTuple):
    """A set of trials, asked for k rows: as the nearest, or as those within the k-th distance."""

    trials: Trials
    k: int
    by_radius: bool
    kth: np.ndarray
    evidence: np.ndarray


class Calibration:
    def __init__(self, family: "Learned", data: Dataset, answer: Answering, threads: int) -> None:
        self._family, self._data, self._answer, self._threads = family, data, answer, threads
        rng = np.random.default_rng([family.settings.seed, 3])
        self._sets, stand_ins = trials.draw(data, family.metric, rng)
        masked = data.deleted.widened(data.manifest.rows)
        masked.add(stand_ins)  # a trial must not find itself
        self._selection = Selection(masked)

    def arrays(self) -> Arrays:
        ranks = [rank for rank in trials.RANKS if 8 * rank <= self._data.live_rows]
        once = self._family.steps.once
        found = [list(once(partial(self._nearest, own, ranks))) for own in self._sets]
        fits = (once(partial(self._fit, found, k)) for k in ranks)
        rows, thresholds = map(np.array, zip(*fits, strict=True))
        return {"trials": rows, "thresholds": thresholds, "misses": _MISSES}

    def _request(self, k: int, recall: float, proves: bool = False) -> Request:
        return Request(NEAREST, self._selection, recall, proves, k, threads=self._threads)

    def _nearest(self, own: Trials, ranks: list[int]) -> list[np.ndarray]:
        """Distances, by the proof, which misses next to nothing. One search serves lower ranks."""
        found: list[np.ndarray] = []
        for place, rank in reversed(list(enumerate(ranks))):
            queries = own.queries[sum(map(len, found)) : own.counts[place]]
            proof, k = self._family.proved(0.95, self._data.manifest.rows), max(rank, _IN_RADIUS)
            hits = self._answer(queries, self._request(k, 0.95, True), [proof])
            found.append(hits.distances.reshape(len(queries), k))
        return found

    def _fit(self, found: list[list[np.ndarray]], rank: int) -> tuple[np.ndarray, np.ndarray]:
        """One rank's parameters, and thresholds by (k or radius, usual or hard, miss)."""
        nearest, within = (self._cases(found, rank, by_radius) for by_radius in (False, True))
        thresholds = np.full((2, 2, len(_MISSES)), UNREACHED)
        if np.isnan(nearest[0].evidence).all():
            return np.zeros(PARAMETERS), thresholds
        real = [case.evidence for case in nearest if case.trials.is_real]
        every = [case.evidence for case in nearest]
        row = _coverage(nearest[0].evidence, np.hstack(real), np.hstack(every))
        least = np.transpose([budget.least_thresholds(miss, self._family.dim) for miss in _MISSES])
        for by_radius, is_hard in np.ndindex(2, 2):
            fitted = thresholds[by_radius, is_hard]
            # A radius is never easier than the k nearest.
            fitted[:] = thresholds[0, is_hard] if by_radius else least[is_hard]
            if is_hard:
                fitted[:] = fitted.clip(budget.HARD_OVER_USUAL * thresholds[by_radius, 0])
            for case in within if by_radius else nearest:
                gaps, units, isolation, norms = case.evidence
                is_rare = (units > row[WIDEST]) | (gaps < row[LEAST_GAP])
                is_rare |= norms < row[LEAST_NORM]
                # A query that points only partly along a drift can look usual, and miss as much.
                if is_hard or not case.trials.is_drifted:
                    is_rare |= (gaps + 1) * units > row[FARTHEST_HOME]
                tried = (is_rare == is_hard) & (isolation <= row[MOST_ISOLATED])
                if tried.any():
                    _raise(fitted, self._trial(case, tried, row[HARD * is_hard + USUAL_GAP]))
        return row, thresholds

    def _cases(self, found: list[list[np.ndarray]], rank: int, by_radius: bool) -> list[_Case]:
        cases, k = [], max(rank, _IN_RADIUS) if by_radius else rank
        for own, parts in zip(self._sets, found, strict=True):
            kth = np.concatenate([part[:, k - 1] for part in parts if part.shape[1] >= rank])
            kth = kth[: len(kth) // 2] if by_radius and len(kth) > _MANY_TRIALS else kth
            cases.append(_Case(own, k, by_radius, kth, self._evidence(own, kth)))
        return cases

    def _evidence(self, own: Trials, kth: np.ndarray) -> np.ndarray:
        """NaN for a query that has no reach, as a zero has none under dot."""
        seen, rule = np.empty((4, len(kth))), Evidence(0, 0)
        evidence_of(self._family.prober(1), as_rows(own.queries), kth, rule, seen)
        return np.where(np.isfinite(seen).all(axis=0), seen, np.nan)

    def _trial(
        self, case: _Case, tried: np.ndarray, usual_gap: float
    ) -> Callable[[float, float], float]:
        """A function of rising thresholds: the least miss that may be promised at each."""
        own, k, by_radius, kth, (_, units, *_) = case
        missed, count = tried.astype(float), min(_PARTS, len(kth) // _LEAST_IN_PART)
        # Sparse and dense regions must each get the recall.
        parts = np.array_split(np.argsort(units), count) if count > 1 else []
        if own.is_real and tried.sum() >= _LEAST_IN_PART:  # and so must a minority of hard ones
            parts.append(np.flatnonzero(tried))
        row = np.full((1, PARAMETERS), _NO_BOUND)
        row[0, LEAST_NORM] = 0
        row[0, USUAL_GAP + _TIERS], row[0, LEAST_GAP + _TIERS] = usual_gap, -_NO_BOUND

        def reached(threshold: float, miss: float) -> float:
            short, row[0, THRESHOLD + _TIERS] = np.flatnonzero(missed > _SETTLED), threshold
            request, rows = self._request(k, 1 - miss), row.repeat(len(trials.RANKS), axis=0)
            if by_radius:
                request.limits = kth[short]
            method = self._family.measured(1 - miss, rows, 0 if by_radius else k, self._data)
            rule = cast(Evidence, method.rule)
            margins = budget.filter_deviations(budget.miss_tried(miss, own.is_usual, k), by_radius)
            rule.deviations, rule.fine_deviations = margins

            def shares_missed() -> list[np.ndarray]:
                hits = self._answer(own.queries[short], request, [method._replace(is_trial=True)])
                is_found = np.arange(k) < hits.stats["count"][:, None]
                is_found &= hits.distances.reshape(-1, k) <= kth[short, None]
                # A query that is passed on would be answered by the proof or the scan.
                return [np.where(hits.stats["method"], 0, 1 - is_found.mean(axis=1))]

            [missed[short]] = self._family.steps.once(shares_missed)
            return max(budget.reached(missed, own.is_usual, parts), 1e-4)

        return reached


def _coverage(usual: np.ndarray, real: np.ndarray, every: np.ndarray) -> np.ndarray:
    """The rule's parameters but for its thresholds, from the evidence of these trials."""
    row = np.zeros(PARAMETERS)
    row[USUAL_GAP] = np.clip(np.nanmedian(usual[0]), *_USUAL_GAPS)
    row[LEAST_GAP], row[WIDEST] = (
        np.nanquantile(usual[0], _TAIL),
        np.nanquantile(usual[1], 1 - _TAIL),
    )
    row[LEAST_NORM] = (1 - _TAIL) * np.nanquantile(usual[3], _TAIL)  # under dot all are alike
    row[FARTHEST_HOME] = np.nanquantile((usual[0] + 1) * usual[1], 1 - _TAIL)
    row[HARD + USUAL_GAP] = max(0.0, row[USUAL_GAP])
    row[HARD + LEAST_GAP], row[HARD + WIDEST] = -_extent(-every[0]), _extent(every[1])
    # Which buckets an isolated query needs is a matter of its very place, which no average tells.
    row[MOST_ISOLATED] = max(_LEAST_ISOLATED, _extent(real[2]))
    return row


def _extent(values: np.ndarray) -> float:
    return float(2 * np.nanmax(values) - np.nanquantile(values, 1 - _TAIL))


def _next_try(earlier: tuple[float, float], latest: tuple[float, float], miss: float) -> float:
    """The logarithm of the miss falls about in a straight line."""
    fall = max(math.log(earlier[1] / latest[1]), 1e-9)
    further = (latest[0] - earlier[0]) * math.log(latest[1] / (_AIM * miss)) / fall
    return min(max(latest[0] + further, _LEAST_STEP * latest[0]), _MOST_STEP * latest[0])


def _raise(thresholds: np.ndarray, trial: Callable[[float, float], float]) -> None:
    """Raise the threshold for each miss until the trial reaches it, trying no more than need be."""
    earlier = latest = 0.0, 1.0  # a threshold, and the miss reached
    for level, miss in enumerate(_MISSES):
        while latest[1] > miss:
            threshold = max(thresholds[level], _LEAST_TRIED, _next_try(earlier, latest, miss))
            if threshold > _HIGHEST_THRESHOLD:
                thresholds[level:] = UNREACHED
                return
            earlier, latest = latest, (threshold, trial(threshold, miss))
        if latest[0] > thresholds[level]:
            share = math.log(earlier[1] / miss) / math.log(earlier[1] / latest[1])
            thresholds[level:] = thresholds[level:].clip(
                earlier[0] + share * (latest[0] - earlier[0])
            )
