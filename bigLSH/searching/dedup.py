"""Groups of near-duplicates, in row order."""

from collections.abc import Iterator

import numpy as np

from bigLSH.kernels.request import Selection
from bigLSH.searching import engine, rehearsal
from bigLSH.searching.engine import Plan
from bigLSH.searching.greedy import Greedy
from bigLSH.searching.join import Join, Pairs
from bigLSH.searching.rehearsal import Rehearsal

Groups = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # id, group, keep, distance

_DROPPED_BY = np.dtype([("row", "u4"), ("distance", "f8")])


class Dedup(Greedy):
    def __init__(self, join: Join) -> None:
        super().__init__(join)
        self._rows, self._undecided = join.view.manifest.rows, join.rows
        self._dropped_by = join.scratch.zeros(_DROPPED_BY, self._rows)
        self._known: Rehearsal | None = None

    def _among(self, selection: Selection) -> Plan:
        request, methods, _ = self._join.plan
        methods = [method._replace(rule=method.rule.replace()) for method in methods]
        return engine.plan(self._join.view, request.replace(selection=selection), methods)

    def groups(self) -> Iterator[Groups]:
        join, view, stays = self._join, self._join.view, self._gone.lacks
        selection, self._known = join.request.selection, rehearsal.if_worthwhile(join)
        self._plan = self._among(Selection(self._gone, unmasked=selection.unmasked))
        with join.progress.phase("grouping", join.rows) as advance:
            for run in view.points.runs(range(self._rows), join.budget.query_block_bytes, 64):
                rows = np.arange(run.start, run.stop)
                if not len(rows := rows[selection.masked.lacks(rows)]):
                    continue
                for batch in self._batches(self._asking(rows, run)):
                    self._narrow(int(batch[0]))
                    self._decide(batch)
                keep, dropped_by = stays(rows), self._dropped_by[rows]
                self._undecided -= int(keep.sum())
                advance(len(rows))
                group = view.ids.of(np.where(keep, rows, dropped_by["row"]))
                yield view.ids.of(rows), group, keep, dropped_by["distance"].copy()

    def _asking(self, rows: np.ndarray, run: range) -> np.ndarray:
        """Those that may have a later row within r."""
        if self._known:
            return rows[self._known.may_have_later(rows)]
        if links := self._join.links:
            return rows[links.have_later(rows)]
        self._join.view.points.read_ahead(run)
        return rows

    def _any_later(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._known:
            return rows, np.zeros(len(rows), np.int64)
        return super()._any_later(rows)

    def _may_be_a_clump(self, rows: np.ndarray, partners: np.ndarray) -> bool:
        if self._known:
            return not self._known.knows(rows).all()
        return super()._may_be_a_clump(rows, partners)

    def _later(self, rows: np.ndarray) -> Iterator[Pairs]:
        if not self._known:
            return super()._later(rows)
        is_known = self._known.knows(rows)
        asked = iter(()) if is_known.all() else super()._later(rows[~is_known])
        return _interleaved(self._known.pairs_of(rows[is_known]), asked)

    def _drop(self, kept: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        super()._drop(kept, rows, distances)
        self._dropped_by["row"][rows], self._dropped_by["distance"][rows] = kept, distances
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


def _interleaved(known: Pairs, asked: Iterator[Pairs]) -> Iterator[Pairs]:
    """Both are in the order of their earlier rows, and so is the result."""
    done = 0
    for pairs in asked:
        part = slice(done, done := int(known[0].searchsorted(pairs[0][-1])))
        earlier, later, distances = (np.r_[a[part], b] for a, b in zip(known, pairs, strict=True))
        order = np.argsort(earlier, kind="stable")
        yield earlier[order], later[order], distances[order]
    if done < len(known[0]):
        yield known[0][done:], known[1][done:], known[2][done:]
