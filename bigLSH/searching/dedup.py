"""Groups of near-duplicates."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.request import ANY, Selection
from bigLSH.searching import engine
from bigLSH.searching.engine import Plan
from bigLSH.searching.join import LEAST_BATCH, MOST_BATCH, Join, Pairs
from bigLSH.sets import Points

Groups = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # id, group, keep, distance

_RIVALS = 128  # rows that are compared with each other before any of them searches
_LONG_SET = 128
_TOLERATED_WASTE = 100_000  # rows read; about what the calls for one more batch cost
_DROPPED_BY = np.dtype([("row", "u4"), ("distance", "f8")])


class Dedup:
    """Keeps each row that no kept row has dropped, and lets it drop the later rows within r.

    Only kept rows list their neighbours, so a clump is read about once, whatever its size.
    """

    def __init__(self, join: Join) -> None:
        view = join.view
        self._join, self._rows = join, view.manifest.rows
        selection = join.plan.request.selection
        self._gone = RowBitmap.empty(self._rows)  # masked or dropped
        self._gone.bits[: len(selection.masked.bits)] = selection.masked.bits
        self._undecided, self._batch = min(view.live_rows, selection.unmasked), LEAST_BATCH
        self._dropped_by = join.scratch.zeros(_DROPPED_BY, self._rows - join.first)
        self._plan = self._among(Selection(self._gone, unmasked=selection.unmasked))

    def _among(self, selection: Selection) -> Plan:
        request, methods, _ = self._join.plan
        methods = [method._replace(rule=method.rule.replace()) for method in methods]
        return engine.plan(self._join.view, request.replace(selection=selection), methods)

    def groups(self) -> Iterator[Groups]:
        ids = self._join.view.ids
        for rows, keep, group, distances in self.verdicts():
            yield ids.of(rows), ids.of(group), keep, distances

    def verdicts(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Rows, whether each is kept, its group's row and its distance from that."""
        join, stays = self._join, self._gone.lacks
        with join.progress.phase("grouping", join.rows) as advance:
            for rows, points in join.blocks():
                waiting = np.arange(len(rows))
                while len(waiting := waiting[stays(rows[waiting])]):
                    batch, waiting = waiting[: self._batch], waiting[self._batch :]
                    self._narrow(int(rows[batch[0]]))
                    self._decide(rows[batch], points[batch])
                    self._undecided -= int(stays(rows[batch]).sum())
                keep, dropped_by = stays(rows), self._dropped_by[rows - join.first]
                advance(len(rows))
                group = np.where(keep, rows, dropped_by["row"])
                yield rows, keep, group, dropped_by["distance"].copy()

    def _decide(self, rows: np.ndarray, points: Points) -> None:
        join, stays = self._join, self._gone.lacks
        partners, work = self._any_later(rows, points)
        waiting = np.flatnonzero(partners >= 0)
        while len(waiting := waiting[stays(rows[waiting])]):
            rivals, waiting = waiting[:_RIVALS], waiting[_RIVALS:]
            if self._may_be_a_clump(rows[rivals], partners[rivals]):
                own = Selection(self._gone, rows[rivals], True)
                scan = join.after(rows[rivals], Plan(self._plan.request.replace(selection=own), []))
                self._settle(join.partners(rows[rivals], points[rivals], scan))
                rivals = rivals[stays(rows[rivals])]
            self._settle(join.later(rows[rivals], points[rivals], self._plan))
        wasteful = work[~stays(rows)].sum() > work[stays(rows)].sum() + _TOLERATED_WASTE
        size = self._batch // 4 if wasteful else self._batch * 2
        self._batch = max(LEAST_BATCH, min(size, MOST_BATCH, join.budget.pairs))

    def _any_later(self, rows: np.ndarray, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """For each row a later one within r, or -1, and the work that this took.

        Most rows have none, and asking for just one is cheap for the others too. A scan would not
        be, so there each row stands in for its own.
        """
        join, (request, methods, _), no_work = self._join, self._plan, np.zeros(len(rows), np.int64)
        if join.rare_members:
            return join.rare_members.any_later(rows, request.selection), no_work
        if not methods:
            return rows, no_work
        any_one = join.after(rows, Plan(request.replace(wanted=ANY), methods))
        hits = engine.answer(join.view, join.view.metric.as_queries(points), any_one)
        stats = hits.stats
        return np.where(stats["count"], hits.rows, -1), stats["postings"] + stats["fetched"]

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
            counted = kept[places]
            self._drop(earlier[counted], later[counted], distances[counted])

    def _drop(self, kept: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        rows, firsts = np.unique(rows, return_index=True)
        new = self._gone.lacks(rows)
        rows, firsts = rows[new], firsts[new]
        self._dropped_by["row"][rows - self._join.first] = kept[firsts]
        self._dropped_by["distance"][rows - self._join.first] = distances[firsts]
        self._gone.add(rows)
        self._undecided -= len(rows)

    def _narrow(self, first: int) -> None:
        """Once most later rows are gone, list the rest, so that scans skip the dropped clumps."""
        budget, selection = self._join.budget, self._plan.request.selection
        scanned = self._rows - first
        if selection.only_listed:
            scanned = len(selection.listed) - int(np.searchsorted(selection.listed, first))
        if self._undecided > min(scanned // 4, budget.by_row_bytes // 32):
            return
        starts = range(first, self._rows, budget.pairs)
        stretches = (np.arange(start, min(start + budget.pairs, self._rows)) for start in starts)
        listed = np.concatenate([rows[self._gone.lacks(rows)] for rows in stretches])
        self._plan = self._among(Selection(self._gone, listed, True))
