"""Keeping each row that no kept row has dropped, and letting it drop the later rows within r.

Only kept rows list their neighbours, so a clump is read about once, whatever its size.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from bigLSH.kernels.request import ANY, Selection
from bigLSH.searching import engine
from bigLSH.searching.engine import Plan
from bigLSH.searching.join import LEAST_BATCH, MOST_BATCH, Join, Pairs
from bigLSH.sets import Points

_RIVALS = 128  # rows that are compared with each other before any of them searches
_LONG_SET = 128
_TOLERATED_WASTE = 100_000  # rows read; about what the calls for one more batch cost


class Greedy:
    _plan: Plan

    def __init__(self, join: Join) -> None:
        self._join, self._batch, masked = join, LEAST_BATCH, join.request.selection.masked
        self._take: Callable[[np.ndarray], Points] = join.view.take
        self._gone = masked.widened(join.view.manifest.rows)  # masked or dropped

    def _batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Each has only rows that stay once the last has been decided."""
        while len(rows := rows[self._gone.lacks(rows)]):
            batch, rows = rows[: self._batch], rows[self._batch :]
            yield batch

    def _decide(self, rows: np.ndarray) -> None:
        join, stays = self._join, self._gone.lacks
        partners, work = self._any_later(rows)
        waiting = np.flatnonzero(partners >= 0)
        waiting = waiting[np.argsort(rows[waiting])]
        while len(waiting := waiting[stays(rows[waiting])]):
            places, waiting = waiting[:_RIVALS], waiting[_RIVALS:]
            if self._may_be_a_clump(rivals := rows[places], partners[places]):
                own = Selection(self._gone, rivals, True)
                scan = join.after(rivals, Plan(join.request.replace(selection=own), []))
                self._settle(join.partners(rivals, self._take(rivals), scan))
            self._settle(self._later(rivals[stays(rivals)]))
        wasteful = work[~stays(rows)].sum() > work[stays(rows)].sum() + _TOLERATED_WASTE
        size = self._batch // 4 if wasteful else self._batch * 2
        self._batch = max(LEAST_BATCH, min(size, MOST_BATCH, join.budget.pairs))

    def _any_later(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row a later one within r, or -1, and the work that this took.

        Most rows have none, and asking for just one is cheap for the others too. A scan would not
        be, so there each row stands in for its own.
        """
        join, request, no_work = self._join, self._plan.request, np.zeros(len(rows), np.int64)
        if join.rare_members:
            return join.rare_members.any_later(rows, request.selection), no_work
        if not self._plan.methods:
            return rows, no_work
        any_one = join.after(rows, self._plan._replace(request=request.replace(wanted=ANY)))
        hits = engine.answer(join.view, join.view.metric.as_queries(self._take(rows)), any_one)
        stats = hits.stats
        return np.where(stats["count"], hits.rows, -1), stats["postings"] + stats["fetched"]

    def _later(self, rows: np.ndarray) -> Iterator[Pairs]:
        return self._join.later(rows, self._take(rows), self._plan)

    def _may_be_a_clump(self, rows: np.ndarray, partners: np.ndarray) -> bool:
        """Long sets are dear to compare. Those of a clump give it away by meeting each other."""
        view = self._join.view
        if view.schema.kind != "sets" or view.schema.values < _LONG_SET:
            return True
        return len(rows) - len(np.unique(partners[partners > rows[-1]])) > _RIVALS // 8

    def _settle(self, pairs: Iterator[Pairs]) -> None:
        """Let each row that still stays, in turn, drop the later rows of its pairs."""
        for earlier, later, distances in pairs:
            owners, places = np.unique(earlier, return_inverse=True)
            kept = self._gone.lacks(owners)
            beaten = np.minimum(np.searchsorted(owners, later), len(owners) - 1)
            rivalry = np.flatnonzero(owners[beaten] == later)
            edges = np.flatnonzero(np.diff(places[rivalry], prepend=-1, append=len(owners)))
            for start, stop in pairwise(edges.tolist()):
                if kept[places[rivalry[start]]]:
                    kept[beaten[rivalry[start:stop]]] = False
            counted = np.flatnonzero(kept[places] & self._gone.lacks(later))
            rows, firsts = np.unique(later[counted], return_index=True)
            self._drop(earlier[counted[firsts]], rows, distances[counted[firsts]])

    def _drop(self, kept: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        self._gone.add(rows)
