"""The k nearest of every row of a learned index, bucket against bucket.

All the rows ask, so a random sample of them speaks for the whole: how far to probe is read off
where the sample's true neighbours lie. Within its buckets, a row's answer is exact.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from bigLSH import costs
from bigLSH.families.learned import Learned
from bigLSH.kernels import bucket_join as kernels
from bigLSH.kernels.keys import as_postings, keys_in, rows_in
from bigLSH.kernels.ranking import STATS, Hits
from bigLSH.kernels.rows import read_ahead
from bigLSH.kernels.sieves import Sieve
from bigLSH.kernels.simd.lanes import LANES, aligned
from bigLSH.kernels.simd.strips import STRIP_ROWS
from bigLSH.lazy import lazy
from bigLSH.resources import map_ahead
from bigLSH.searching import buckets, engine, scanning
from bigLSH.searching.engine import Plan
from bigLSH.searching.join import Join
from bigLSH.searching.view import View
from bigLSH.searching.workspace import new_ranker

LEAST_ROWS, _MOST_K = 10_000, 128  # keeping an entry takes k steps
_MOST_PROBES, _MOST_WINDOW, _RECODED_TOGETHER, _CENTRING_ROWS = 512, 1 << 15, 1 << 13, 63
WINDOWS_A_THREAD = 4  # before all threads end, and the answers are handed out
_MOST_CROWDING = 16  # the buckets that rows probe, over the mean: the search stops early in a clump
_TRIED_EDGES, _LEAST_TRIALS, _MOST_TRIALS = 10_000, 500, 4000
# The whole sample must reach the recall by so many standard errors. Its sparse and dense parts may
# each miss this many times the share that is allowed.
_ERRORS, _PARTS, _PART_OVER_WHOLE = 2.5, 4, 1.4


def serves(view: View) -> bool:
    """Under dot, the nearest centres are not the best buckets."""
    return type(view.family) is Learned and view.metric.least == 0


def suits(join: Join, planned: Plan) -> bool:
    view = join.view
    return (
        serves(view)
        and any(method.promise == "measured" for method in planned.methods)
        and join.rows >= LEAST_ROWS
        and planned.request.k <= _MOST_K
        and view.schema.values <= scanning.MOST_SIFTED_VALUES
        and join.scratch.can_hold(join.rows * (4 * view.schema.values + 200))
    )


class BucketJoin:
    def __init__(self, join: Join) -> None:
        assert isinstance(join.view.family, Learned)
        self._join, self._view, self._family = join, join.view, join.view.family
        self._threshold, self._most = math.inf, _MOST_PROBES
        self._masked, self._rows = join.request.selection.masked, join.view.points.rows
        self._met = float(join.rows)  # the postings that a row meets
        self._rng = np.random.default_rng([join.view.settings.seed, 5])
        self._centring = join.view.take(join.view.live_sample(_CENTRING_ROWS, self._rng))

    def calibrate(self) -> bool:
        """Whether some threshold gives the recall, for less than other ways would cost."""
        join, view, request = self._join, self._view, self._join.request
        count = min(max(_TRIED_EDGES // request.k, _LEAST_TRIALS), _MOST_TRIALS)
        rows = view.live_sample(count * view.live_rows // join.rows, self._rng)
        rows = rows[self._masked.lacks(rows)]
        size = max(1, join.budget.buffers // (40 * view.schema.values + 64 * _MOST_PROBES))
        blocks = [rows[start : start + size] for start in range(0, len(rows), size)]
        if len(rows) < count // 2:
            return False
        tried = []
        with join.progress.phase("sampling", len(rows)) as advance:
            for block in blocks:
                tried.append(self._try(block))
                advance(len(block))
        needed, kth = map(np.concatenate, zip(*tried, strict=True))
        self._threshold = _least_enough(needed, kth, 1 - request.recall)
        if self._threshold == math.inf:
            return False
        sizes, most, met, probed = np.diff(self._filed[0]), 0, 0, 0
        for block in blocks:
            probes = self._probes(block, np.empty(1))
            most = max(most, int(np.bincount(rows_in(probes)).max()))
            met, probed = met + int(sizes[keys_in(probes) % len(sizes)].sum()), probed + len(probes)
        self._most, self._met = most, 1 + met / len(rows)
        return self._met < join.rows and met < _MOST_CROWDING * probed * sizes[sizes > 0].mean()

    def _try(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mark at which each true neighbour is met, and the k-th one's distance."""
        view, family, k = self._view, self._family, self._join.request.k
        queries = view.metric.as_queries(view.take(rows))
        exact = self._join.apart_from(rows, Plan(self._join.request, []))
        truth, marks = engine.answer(view, queries, exact), np.empty(len(rows) * self._most)
        probes = self._probes(rows, marks)
        owners, keys = rows_in(probes), keys_in(probes) % family.numbered_keys
        needed = np.full((k, len(rows)), np.inf)
        for own, nearest in zip(needed, truth.rows.reshape(-1, k).T, strict=True):
            for filed in family.hash(view.take(nearest)).keys:
                met = np.flatnonzero(filed[owners] == keys)
                np.minimum.at(own, owners[met], marks[met])
        return needed.T, truth.distances[k - 1 :: k]

    def _probes(self, rows: np.ndarray, marks: np.ndarray) -> np.ndarray:
        probes, prober = np.empty(len(rows) * self._most, np.int64), self._family.prober(1)
        rule = self._threshold, self._most
        return probes[: kernels.name_buckets(prober, self._rows, rows, *rule, probes, marks)]

    @lazy
    def _filed(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each bucket starts among the sorted postings of all segments, and those."""
        room = self._join.scratch.zeros(np.int64, 2 * self._join.rows)
        (postings := buckets.gathered(self._view, self._masked, room)).sort()
        firsts = as_postings(np.arange(self._family.numbered_keys + 1), 0)
        return postings.searchsorted(firsts), postings

    def _sieve(self, queries: int) -> Sieve:
        return self._view.metric.sieve(self._centring, queries)

    def recode(self) -> None:
        """Lay the postings' rows out side by side, as a sieve takes them. This checks them too."""
        join, postings = self._join, self._filed[1]
        shape = (len(postings) + 2 * STRIP_ROWS) // LANES, *self._sieve(1).panels.shape[1:]
        self._panels = join.scratch.zeros(np.float32, *shape)

        def recode(first: int) -> int:
            rows = rows_in(postings[first : first + _RECODED_TOGETHER])
            if not kernels.recode(self._sieve(1), self._rows, rows, self._panels[first // LANES :]):
                raise self._view.snapshot.damage()
            return len(rows)

        firsts = range(0, len(postings), _RECODED_TOGETHER)
        with join.progress.phase("ordering", len(postings), "postings") as advance:
            for count in map_ahead(recode, firsts, join.budget.threads(join.request.threads)):
                advance(count)

    def windows(self, threads: int) -> Iterator[np.ndarray]:
        """Rows that ask together."""
        view, join = self._view, self._join
        each = 2 * view.schema.values + 16 * self._most + 120 * join.request.k + 512
        each += (WINDOWS_A_THREAD - 1) * (16 * join.request.k + 72)  # answers that wait
        row_cost = self._met * view.row_cost * costs.SIFTED_OVER_SCANNED
        size = min(_MOST_WINDOW, join.budget.buffers // (threads * each), join.rows // threads + 1)
        size = max(1, min(size, int(4 * costs.LONGEST_CALL / row_cost)))
        return buckets.by_home(view, self._masked, size)

    def nearest(self, rows: np.ndarray) -> Hits:
        """A row has no hits if its buckets have too few others, or too many that nearly tie."""
        view, request, k = self._view, self._join.request, self._join.request.k
        read_ahead(self._rows, rows, 1, False)
        probes, sieve = self._probes(rows, np.empty(1)), self._sieve(len(rows))
        probes.sort()
        best, sieve.panels = aligned((len(rows), k + 6 + k // 16), np.int64), self._panels
        kernels.sift_buckets(sieve, self._rows, rows, probes, *self._filed, best)
        read_ahead(self._rows, rows_in(best[:, : k + 1]).ravel(), 1, False)
        starts, stats = k * np.arange(len(rows) + 1), np.zeros(len(rows), STATS)
        hits = Hits(np.empty(starts[-1], np.int64), np.empty(starts[-1]), starts, stats)
        query = aligned((view.schema.values + LANES,), np.float64)
        kernels.measure(new_ranker(view, request), hits, sieve, rows, best, query)
        return hits


def _least_enough(needed: np.ndarray, kth: np.ndarray, miss: float) -> float:
    """The least of the marks `needed` at which few enough of them are still unmet."""
    parts = np.array_split(np.argsort(kth, kind="stable"), _PARTS)

    def is_enough(threshold: float) -> bool:
        missed = (needed > threshold).mean(axis=1)
        error = max(missed.std() / math.sqrt(len(missed)), 1 / missed.size)
        worst = max(missed[part].mean() for part in parts)
        return missed.mean() + _ERRORS * error <= miss and worst <= _PART_OVER_WHOLE * miss

    marks = np.unique(np.r_[needed.ravel(), np.inf])
    return float(marks[min(bisect_left(marks, True, key=is_enough), len(marks) - 1)])
