"""Joining an index with itself: each row asks the search loop for the later rows within r."""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bigLSH.kernels.hits import ALL, ANY, COUNT, FETCHED, POSTINGS, Hits
from bigLSH.searching.engine import Request, run
from bigLSH.searching.queries import stop_rule
from bigLSH.searching.view import View
from bigLSH.sets import Points
from bigLSH.store import disk

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # earlier, later, distance
Groups = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # id, group, keep, distance

_BLOCK_BYTES = 8 << 20
_BLOCK_PAIRS = 1 << 21
_PAIR_BYTES = 320  # of `memory`: a pair is copied a few times, and its ids may be text
_LEAST_SLOTS = 16
_LEAST_BATCH, _MOST_BATCH = 16, 1 << 14
_RIVALS = 128  # rows that are compared with each other before any of them searches
_TOLERATED_WASTE = 100_000  # rows read; about what the calls for one more batch cost
_MEASURED_MISS_SHARE = 0.25
_DROPPED_BY = np.dtype([("row", "u4"), ("distance", "f8")])


class Join:
    """The pairs of one commit, in row numbers."""

    def __init__(self, view: View, radius: float, recall: float, threads: int, memory: int) -> None:
        view.pin()
        self.view, self.memory = view, memory
        family = view.family
        if family is not None and family.promise == "measured" and recall < family.highest_recall:
            # Most pairs lie in the densest clumps, which a rule measured on rows counts too little.
            recall = min(1 - _MEASURED_MISS_SHARE * (1 - recall), family.highest_recall)
        rule = stop_rule(view, recall, math.inf, view.everything)
        self.request = Request(ALL, 0, rule, view.everything, radius, threads=threads)
        self.room = max(1024, min(_BLOCK_PAIRS, memory // _PAIR_BYTES))

    def blocks(self) -> Iterator[tuple[np.ndarray, Points]]:
        # Queries are float64, and so up to 8 times the size of their rows.
        return self.view.live_blocks(min(_BLOCK_BYTES, self.memory // 128))

    def ask(self, rows: np.ndarray, points: Points, request: Request, slots: np.ndarray) -> Hits:
        request = request._replace(allowed=request.allowed._replace(first_rows=rows + 1))
        starts = np.concatenate([[0], np.cumsum(slots)])
        return run(self.view, self.view.metric.as_queries(points), request, starts)

    def only(self, rows: np.ndarray) -> Request:
        """An exact scan of these rows alone."""
        allowed = self.request.allowed._replace(listed=rows, only_listed=True)
        return self.request._replace(rule=None, allowed=allowed)

    def later(self, rows: np.ndarray, points: Points, request: Request) -> Iterator[Pairs]:
        """The pairs that begin at `rows`, in their order, and at most `room` at a time."""
        slots = np.full(len(rows), max(_LEAST_SLOTS, self.room // max(len(rows), 4)))
        first = self.ask(rows, points, request, slots)
        counts = first.tally[:, COUNT]
        ends, start = np.cumsum(counts), 0
        while start < len(rows):
            if counts[start] > self.room:
                yield from self._crowd(rows[start : start + 1], points[start : start + 1])
                start += 1
                continue
            stop = int(np.searchsorted(ends, ends[start] - counts[start] + self.room, "right"))
            own = np.arange(start, stop)
            fitted, again = own[counts[own] <= slots[own]], own[counts[own] > slots[own]]
            found = _listed(first, fitted, rows)
            if len(again):
                second = self.ask(rows[again], points[again], request, counts[again])
                found = _merged(found, _listed(second, np.arange(len(again)), rows[again]))
            if len(found[0]):
                yield found
            start = stop

    def _crowd(self, row: np.ndarray, point: Points) -> Iterator[Pairs]:
        """One row's pairs, when they are too many to hold: scan a stretch of rows at a time."""
        for start in range(int(row[0]) + 1, self.view.manifest.rows, self.room):
            stretch = np.arange(start, min(start + self.room, self.view.manifest.rows))
            hits = self.ask(row, point, self.only(stretch), np.array([len(stretch)]))
            if hits.tally[0, COUNT]:
                yield _listed(hits, np.arange(1), row)


def _listed(hits: Hits, queries: np.ndarray, rows: np.ndarray) -> Pairs:
    counts = hits.tally[queries, COUNT]
    slots = np.repeat(hits.starts[queries] - np.cumsum(counts) + counts, counts)
    slots += np.arange(len(slots))
    return np.repeat(rows[queries], counts), hits.rows[slots], hits.distances[slots]


def _merged(left: Pairs, right: Pairs) -> Pairs:
    earlier, later, distances = map(np.concatenate, zip(left, right, strict=True))
    order = np.argsort(earlier, kind="stable")
    return earlier[order], later[order], distances[order]


def pairs(join: Join) -> Iterator[Pairs]:
    ids, size = join.view.ids, _LEAST_BATCH
    for rows, points in join.blocks():
        start = 0
        while start < len(rows):
            part, found = slice(start, start + size), 0
            for earlier, later, distances in join.later(rows[part], points[part], join.request):
                found += len(earlier)
                yield ids.of(earlier), ids.of(later), distances
            start += size
            # Leave a row several times the slots that the last ones used, so that few ask twice.
            slots = max(_LEAST_SLOTS, 4 * found // len(rows[part]))
            size = max(_LEAST_BATCH, min(4 * size, _MOST_BATCH, join.room // slots))


class Dedup:
    """Keeps each row that no kept row has dropped, and lets it drop the later rows within r.

    Only kept rows list their neighbours, so a clump is read about once, whatever its size.
    """

    def __init__(self, join: Join, scratch: Path) -> None:
        view = join.view
        self._join, self._rows = join, view.manifest.rows
        self._gone = np.zeros(-(-self._rows // 8), np.uint8)  # deleted or dropped
        self._gone[: len(view.ids.dead)] = view.ids.dead
        self._undecided = view.live_rows
        self._dropped_by = _by_row(self._rows, join.memory // 4, scratch)
        join.request = join.request._replace(allowed=view.everything._replace(dead=self._gone))
        self._batch = _LEAST_BATCH

    def groups(self) -> Iterator[Groups]:
        ids = self._join.view.ids
        for rows, points in self._join.blocks():
            waiting = np.arange(len(rows))
            while len(waiting := waiting[self._stays(rows[waiting])]):
                batch, waiting = waiting[: self._batch], waiting[self._batch :]
                self._narrow(int(rows[batch[0]]))
                self._decide(rows[batch], points[batch])
                self._undecided -= int(self._stays(rows[batch]).sum())
            keep, dropped_by = self._stays(rows), np.array(self._dropped_by[rows])
            group = np.where(keep, rows, dropped_by["row"])
            yield ids.of(rows), ids.of(group), keep, dropped_by["distance"].copy()

    def _stays(self, rows: np.ndarray) -> np.ndarray:
        return self._gone[rows >> 3] >> (rows & 7) & 1 == 0

    def _decide(self, rows: np.ndarray, points: Points) -> None:
        join, waiting, work = self._join, np.arange(len(rows)), np.zeros(len(rows), np.int64)
        if join.request.rule is not None:
            # Most rows have no neighbour. Asking for just one is cheap for the others too.
            any_one = join.request._replace(wanted=ANY, k=1)
            tally = join.ask(rows, points, any_one, np.ones(len(rows), np.int64)).tally
            waiting, work = np.flatnonzero(tally[:, COUNT]), tally[:, POSTINGS] + tally[:, FETCHED]
        while len(waiting := waiting[self._stays(rows[waiting])]):
            rivals, waiting = waiting[:_RIVALS], waiting[_RIVALS:]
            self._settle(rows[rivals], points[rivals])
            kept = rivals[self._stays(rows[rivals])]
            for found in join.later(rows[kept], points[kept], join.request):
                self._drop(*found)
        stays = self._stays(rows)
        wasteful = work[~stays].sum() > work[stays].sum() + _TOLERATED_WASTE
        size = self._batch // 4 if wasteful else self._batch * 2
        self._batch = max(_LEAST_BATCH, min(size, _MOST_BATCH, join.room))

    def _settle(self, rows: np.ndarray, points: Points) -> None:
        """Drop those of `rows` that lie within r of a kept one of them."""
        hits = self._join.ask(rows, points, self._join.only(rows), np.full(len(rows), len(rows)))
        earlier, later, distances = _listed(hits, np.arange(len(rows)), rows)
        kept, places = np.ones(len(rows), bool), np.searchsorted(rows, later)
        counts = hits.tally[:, COUNT]
        ends = np.cumsum(counts)
        for place in np.flatnonzero(counts).tolist():
            if kept[place]:
                kept[places[ends[place] - counts[place] : ends[place]]] = False
        counted = np.repeat(kept, counts)
        self._drop(earlier[counted], later[counted], distances[counted])

    def _drop(self, kept: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        rows, firsts = np.unique(rows, return_index=True)
        new = self._stays(rows)
        rows, firsts = rows[new], firsts[new]
        self._dropped_by["row"][rows] = kept[firsts]
        self._dropped_by["distance"][rows] = distances[firsts]
        np.bitwise_or.at(self._gone, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        self._undecided -= len(rows)

    def _narrow(self, first: int) -> None:
        """Once most later rows are gone, list the rest, so that scans skip the dropped clumps."""
        join, allowed = self._join, self._join.request.allowed
        scanned = self._rows - first
        if allowed.only_listed:
            scanned = len(allowed.listed) - int(np.searchsorted(allowed.listed, first))
        if self._undecided > min(scanned // 4, join.memory // 128):
            return
        starts = range(first, self._rows, join.room)
        stretches = (np.arange(start, min(start + join.room, self._rows)) for start in starts)
        listed = np.concatenate([rows[self._stays(rows)] for rows in stretches])
        allowed = allowed._replace(listed=listed, only_listed=True)
        join.request = join.request._replace(allowed=allowed)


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
