"""Grouping a learned index bucket by bucket, to learn the pairs that grouping in row order needs.

Which rows are kept depends on the order, but most that ask in one order are those that ask in the
other. Their pairs are stored, and so the later pass reads next to nothing of the index.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from bigLSH.families.learned import Learned
from bigLSH.searching.greedy import Greedy
from bigLSH.searching.join import Join, Pairs
from bigLSH.sets import Points, places_of, starts_of

LEAST_ROWS = 10_000
_PARTNER = np.dtype([("row", "u4"), ("distance", "f8")])
_MOST_LISTED = 254  # a row that drops more may as well ask again
_PAIRS_A_ROW = 8  # that may be listed in all
_ROW_BYTES = _PARTNER.itemsize + 5


class _Wasteful(Exception):
    """Many rows list the same clump, which in row order only the first would."""


def if_worthwhile(join: Join) -> "Rehearsal | None":
    is_probed = isinstance(join.view.family, Learned) and join.plan.methods
    needed = _ROW_BYTES * join.view.manifest.rows
    if is_probed and join.rows >= LEAST_ROWS and join.scratch.can_hold(needed):
        with suppress(_Wasteful):
            return Rehearsal(join)
    return None


def _points_of(wanted: np.ndarray, rows: np.ndarray, order: np.ndarray, points: Points) -> Points:
    return points[order[rows.searchsorted(wanted, sorter=order)]]


class Rehearsal(Greedy):
    def __init__(self, join: Join) -> None:
        super().__init__(join)
        zeros, count = join.scratch.zeros, join.view.manifest.rows
        self._plan = join.plan._replace(is_ordered=True)  # dropped rows are listed too
        self._allowed = _PAIRS_A_ROW * join.rows
        self._counts = zeros(np.uint8, count)  # of a row's partners, plus one; 0 if unknown
        self._starts, self._partners, self._used = (
            zeros(np.uint32, count),
            zeros(_PARTNER, count),
            0,
        )
        with (
            join.by_bucket(self._plan) as blocks,
            join.progress.phase("joining", join.rows) as step,
        ):
            for rows, points in blocks:
                self._take = partial(_points_of, rows=rows, order=np.argsort(rows), points=points)
                for batch in self._batches(rows):
                    self._decide(batch)
                step(len(rows))
        del self._take, self._gone

    def knows(self, rows: np.ndarray) -> np.ndarray:
        return self._counts[rows] > 0

    def may_have_later(self, rows: np.ndarray) -> np.ndarray:
        return self._counts[rows] != 1

    def pairs_of(self, rows: np.ndarray) -> Pairs:
        """Of rows that it knows."""
        counts = self._counts[rows].astype(np.int64) - 1
        partners = self._partners[places_of(self._starts[rows].astype(np.int64), counts)]
        return rows.repeat(counts), partners["row"].astype(np.int64), partners["distance"]

    def _any_later(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        partners, work = super()._any_later(rows)
        self._counts[rows[partners < 0]] = 1
        return partners, work

    def _later(self, rows: np.ndarray) -> Iterator[Pairs]:
        counts, held = np.zeros(len(rows), np.int64), []
        for pairs in super()._later(rows):
            self._allowed -= len(pairs[0])
            if self._allowed < 0:
                raise _Wasteful
            yield pairs
            places = rows.searchsorted(pairs[0])
            counts += np.bincount(places, minlength=len(rows))
            held.append([own[counts[places] <= _MOST_LISTED] for own in (places, *pairs[1:])])
        is_short = counts <= _MOST_LISTED
        starts = self._used + starts_of(counts[is_short])
        if held and starts[-1] <= len(self._partners):
            places, later, distances = map(np.concatenate, zip(*held, strict=True))
            stored, listed = self._partners[self._used : starts[-1]], is_short[places]
            stored["row"], stored["distance"] = later[listed], distances[listed]
            self._starts[rows[is_short]], self._used = starts[:-1], starts[-1]
            self._counts[rows[is_short]] = counts[is_short] + 1
