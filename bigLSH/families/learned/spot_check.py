"""A few trials that tell whether the stop rule still holds, at a small share of a calibration."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bigLSH.dataset.dataset import Dataset
from bigLSH.families.base import Answering, Verdict
from bigLSH.families.learned.training import is_held_out
from bigLSH.kernels.probers.stop_rule import UNREACHED
from bigLSH.kernels.request import NEAREST, Request, Selection
from bigLSH.metrics import Arrays

if TYPE_CHECKING:
    from bigLSH.families.learned.family import Learned

_RECALL = 0.95
_QUERIES, _LEAST = 160, 20  # in a set
_RANK, _HIGH_RANK, _AT_HIGH_RANK = 10, 100, 24
_PASSED_ON = 0.1  # the rule is out of date if so many more of a set than of all rows need the proof
_CAUTION, _SHUFFLES = 1.5, 200


class _Bar(NamedTuple):
    errors: float  # a set falls short if it is so many standard errors below the recall
    shuffles: float  # two sets lie apart if their means are further apart than this share of those


# One draw in a hundred errs, and checks are many. So a second must agree, by a lower bar.
_FIRST, _SECOND = _Bar(1.5, 1.0), _Bar(0.0, 0.9)


def spot_check(family: "Learned", data: Dataset, answer: Answering, threads: int) -> Verdict:
    """On held-out rows, among all and among the newest, and on the queries given to `calibrate`."""
    if "trials" not in family.arrays:
        return Verdict(is_current=False, stopgap={})
    rng = np.random.default_rng([family.settings.seed, 4, data.manifest.changes])
    draw = partial(_doubts, family, data, answer, threads, rng)
    if doubts := draw(_FIRST):
        doubts &= draw(_SECOND)
    return Verdict(not doubts, _more_cautious(family.arrays) if "short" in doubts else {})


def _doubts(
    family: "Learned",
    data: Dataset,
    answer: Answering,
    threads: int,
    rng: np.random.Generator,
    bar: _Bar,
) -> set[str]:
    manifest, doubts = data.manifest, set()
    newest = max(0, manifest.rows - (manifest.changes - manifest.calibrated_changes))
    count, masked = min(_QUERIES, data.live_rows // 24), data.deleted.widened(manifest.rows)
    drawn = (data.live_sample(9 * count, rng, first) for first in (0, newest))
    stand_ins = [rng.permutation(rows[is_held_out(rows)])[:count] for rows in drawn]
    masked.add(np.union1d(*stand_ins))  # a trial must not find itself
    sets = [family.metric.normalised(data.take(rows)) for rows in stand_ins]
    sets.append(rng.permutation(data.given_queries(_QUERIES)))
    trials, passed_on = _Trials(family, data, answer, Selection(masked), threads), []
    for queries in (own for own in sets if len(own) >= _LEAST):
        near, few = trials.nearest(queries, _RANK), queries[:_AT_HIGH_RANK]
        cases = (queries, near[:, :1], False), (queries, near, False), (queries, near, True)
        tried = [
            trials.run(*case) for case in (*cases, (few, trials.nearest(few, _HIGH_RANK), False))
        ]
        if any(_falls_short(missed, bar) for missed, _ in tried):
            doubts.add("short")
        passed_on.append(np.mean([share for _, share in tried]))
    if any(own > passed_on[0] + _PASSED_ON for own in passed_on):
        doubts.add("passed on")
    if _lie_apart(sets[0], sets[1], rng, bar):
        doubts.add("apart")
    return doubts


def _lie_apart(first: np.ndarray, second: np.ndarray, rng: np.random.Generator, bar: _Bar) -> bool:
    """A permutation test of the two means. So few trials cannot vouch for rows that drift."""
    if min(len(first), len(second)) < _LEAST:
        return False
    rows = np.vstack([first, second], dtype=np.float64)
    rows /= max(np.abs(rows).max(), 1e-300)
    weights = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    shuffled = rng.permuted(np.tile(weights, (_SHUFFLES, 1)), axis=1)
    gaps = np.linalg.norm(np.vstack([weights, shuffled]) @ rows, axis=1)
    return bool(gaps[0] > np.quantile(gaps[1:], bar.shuffles))


def _falls_short(missed: np.ndarray, bar: _Bar) -> bool:
    return missed.mean() - bar.errors * missed.std() / len(missed) ** 0.5 > 1 - _RECALL


def _more_cautious(arrays: Arrays) -> Arrays:
    return {"thresholds": np.minimum(_CAUTION * arrays["thresholds"], UNREACHED)}


class _Trials:
    def __init__(
        self, family: "Learned", data: Dataset, answer: Answering, among: Selection, threads: int
    ) -> None:
        self._family, self._data, self._answer = family, data, answer
        self._request = Request(NEAREST, among, _RECALL, threads=threads)

    def nearest(self, queries: np.ndarray, k: int) -> np.ndarray:
        """Distances, by the proof."""
        request = self._request.replace(k=k, guarantee=True)
        hits = self._answer(queries, request, self._family.methods(request, self._data))
        return hits.distances.reshape(-1, k)

    def run(
        self, queries: np.ndarray, nearest: np.ndarray, by_radius: bool
    ) -> tuple[np.ndarray, float]:
        """The share that each query missed, and the share of them that the rule passed on."""
        k, kth = nearest.shape[1], nearest[:, -1].copy()
        request = self._request.replace(k=k, **({"limits": kth} if by_radius else {}))
        # Any c but 1 asks for the rule of a radius.
        methods = self._family.methods(request.replace(c=1.0 + by_radius), self._data)
        hits = self._answer(queries, request, methods)
        is_found = np.arange(k) < hits.stats["count"][:, None]
        missed = 1 - (is_found & (hits.distances.reshape(-1, k) <= kth[:, None])).mean(axis=1)
        return missed, float(np.mean(hits.stats["method"] > 0))
