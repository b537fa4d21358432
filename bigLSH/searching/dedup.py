"""Groups of near-duplicates."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.request import ANY, Selection
from bigLSH.searching import engine
from bigLSH.searching.engine import Plan
from bigLSH.searching.join import LEAST_BATCH, MOST_BATCH, Join
from bigLSH.sets import Points
from bigLSH.store import disk

Groups = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # id, group, keep, distance

_RIVALS = 128  # rows that are compared with each other before any of them searches
_TOLERATED_WASTE = 100_000  # rows read; about what the calls for one more batch cost
_DROPPED_BY = np.dtype([("row", "u4"), ("distance", "f8")])


class Dedup:
    """Keeps each row that no kept row has dropped, and lets it drop the later rows within r.

    Only kept rows list their neighbours, so a clump is read about once, whatever its size.
    """

    def __init__(self, join: Join, scratch: Path) -> None:
        view = join.view
        self._join, self._rows = join, view.manifest.rows
        selection = join.plan.request.selection
        self._gone = RowBitmap.empty(self._rows)  # masked or dropped
        self._gone.bits[: len(selection.masked.bits)] = selection.masked.bits
        self._undecided, self._batch = min(view.live_rows, selection.unmasked), LEAST_BATCH
        self._dropped_by = _by_row(self._rows, join.budget.by_row_bytes, scratch)
        self._plan = self._among(Selection(self._gone, unmasked=selection.unmasked))

    def _among(self, selection: Selection) -> Plan:
        request, methods = self._join.plan
        methods = [method._replace(rule=method.rule.replace()) for method in methods]
        return engine.plan(self._join.view, request.replace(selection=selection), methods)

    def groups(self) -> Iterator[Groups]:
        ids, stays = self._join.view.ids, self._gone.lacks
        for rows, points in self._join.blocks():
            waiting = np.arange(len(rows))
            while len(waiting := waiting[stays(rows[waiting])]):
                batch, waiting = waiting[: self._batch], waiting[self._batch :]
                self._narrow(int(rows[batch[0]]))
                self._decide(rows[batch], points[batch])
                self._undecided -= int(stays(rows[batch]).sum())
            keep, dropped_by = stays(rows), np.array(self._dropped_by[rows])
            group = np.where(keep, rows, dropped_by["row"])
            yield ids.of(rows), ids.of(group), keep, dropped_by["distance"].copy()

    def _decide(self, rows: np.ndarray, points: Points) -> None:
        join, stays = self._join, self._gone.lacks
        waiting, work = np.arange(len(rows)), np.zeros(len(rows), np.int64)
        if self._plan.methods:
            # Most rows have no neighbour. Asking for just one is cheap for the others too.
            any_one = self._plan._replace(request=self._plan.request.replace(wanted=ANY))
            queries = join.view.metric.as_queries(points)
            stats = engine.answer(join.view, queries, join.after(rows, any_one)).stats
            waiting, work = np.flatnonzero(stats["count"]), stats["postings"] + stats["fetched"]
        while len(waiting := waiting[stays(rows[waiting])]):
            rivals, waiting = waiting[:_RIVALS], waiting[_RIVALS:]
            self._settle(rows[rivals], points[rivals])
            kept = rivals[stays(rows[rivals])]
            for found in join.later(rows[kept], points[kept], self._plan):
                self._drop(*found)
        wasteful = work[~stays(rows)].sum() > work[stays(rows)].sum() + _TOLERATED_WASTE
        size = self._batch // 4 if wasteful else self._batch * 2
        self._batch = max(LEAST_BATCH, min(size, MOST_BATCH, join.budget.pairs))

    def _settle(self, rows: np.ndarray, points: Points) -> None:
        """Drop those of `rows` that lie within r of a kept one of them."""
        scan = Plan(self._plan.request.replace(selection=Selection(self._gone, rows, True)), [])
        kept = np.ones(len(rows), bool)
        for earlier, later, distances in self._join.later(rows, points, scan):
            owners, places = np.searchsorted(rows, earlier), np.searchsorted(rows, later)
            edges = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(owners)]
            for start, stop in pairwise(edges):
                if kept[owners[start]]:
                    kept[places[start:stop]] = False
            counted = kept[owners]
            self._drop(earlier[counted], later[counted], distances[counted])

    def _drop(self, kept: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        rows, firsts = np.unique(rows, return_index=True)
        new = self._gone.lacks(rows)
        rows, firsts = rows[new], firsts[new]
        self._dropped_by["row"][rows] = kept[firsts]
        self._dropped_by["distance"][rows] = distances[firsts]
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


def _by_row(rows: int, memory: int, scratch: Path) -> np.ndarray:
    """Zeroed records, in a nameless file if they do not fit `memory`."""
    size = rows * _DROPPED_BY.itemsize
    if size <= memory:
        return np.zeros(rows, _DROPPED_BY)
    with disk.explained(scratch):
        disk.require_space({scratch: size}, "give more memory, or another scratch folder")
        disk.make_folder(scratch)
        with tempfile.TemporaryFile(dir=scratch) as file:
            return np.memmap(file, _DROPPED_BY, "w+", shape=rows)
