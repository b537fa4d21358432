"""The search loop: probe, filter by codes, fetch, and stop when the family says so."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from bigLSH.kernels import btree
from bigLSH.kernels.btree import BROKEN, FOUND, KEY, STATE
from bigLSH.kernels.compiler import inline, kernel, step
from bigLSH.kernels.distances import Distance
from bigLSH.kernels.heap import heapify, item_of, pop, priority_of
from bigLSH.kernels.hits import (
    ANY,
    DAMAGED,
    FAR,
    FETCHED,
    GAVE_UP,
    NEAREST,
    OUTCOME,
    POSTINGS,
    PROBES,
    STOPPED,
    UNANSWERED,
    Allowed,
    Ask,
    Hits,
    offer,
    sort_one,
)
from bigLSH.kernels.machine import clock
from bigLSH.kernels.paging import announce
from bigLSH.kernels.postings import MOST_IN_RECORD
from bigLSH.kernels.rows import Rows

# A probe is an int64 row: a table, and the first and last posting of a range of its keys.
TABLE, LOW, HIGH = range(3)
_ROUND_PROBES, _FETCH_BATCH = 64, 16
_GOING_ON = -1
_EPOCH, _SEEN_COUNT, _ADMITTED, _REFUSED = range(4)
# Past this share of a scan's cost, a query goes on only if it is on course to beat the scan.
_TRIAL_SHARE = 0.08


class Prober(Protocol):
    """A hash family at work on one query. `rule` holds the numbers of its stop rule."""

    def begin(self, queries: Rows, query: int) -> None: ...

    def reach(self, distance: float) -> float:
        """How far apart, in the space that is hashed, two points at `distance` can be."""

    def progress(self, reach: float, hidden: float, rule: np.ndarray) -> float:
        """The share of the stop rule that the probes so far meet; 1 or more is all of it.

        `hidden` is the share of the candidates so far that the query may not return.
        """

    def next_probes(self, reach: float, rule: np.ndarray, probes: np.ndarray) -> int:
        """Write the next round of probes, and return how many: 0 when none are left."""

    def sift(
        self, cursor: np.ndarray, probe: np.ndarray, reach: float, rule: np.ndarray, out: np.ndarray
    ) -> tuple[int, int]:
        """Write heap entries (least possible reach, row) for a record's rows that may be in reach.

        Return the postings read, or -1 if the record is damaged, and the entries written.
        """


class Workspace(NamedTuple):
    """One thread's scratch, and what its family's steps cost in nanoseconds."""

    probes: np.ndarray
    cursors: np.ndarray
    memo: np.ndarray  # for the first segment, which is the largest
    candidates: np.ndarray
    fetches: np.ndarray  # rows of (address, size, heap entry)
    seen: np.ndarray  # an open-addressed set of epoch << 32 | row; empty if no row can repeat
    counters: np.ndarray
    coldness: np.ndarray
    probe_cost: float
    posting_cost: float
    fetch_cost: float


def new_workspace(seen_slots: int, memo_slots: int, costs: tuple[float, float, float]) -> Workspace:
    return Workspace(
        np.zeros((_ROUND_PROBES, 3), np.int64),
        np.zeros((_ROUND_PROBES, btree.CURSOR_FIELDS), np.int64),
        np.zeros((memo_slots, 3), np.int64),
        np.zeros(3 * MOST_IN_RECORD, np.int64),
        np.zeros((_FETCH_BATCH, 3), np.int64),
        np.zeros(seen_slots, np.int64),
        np.zeros(4, np.int64),
        np.zeros(1, np.int64),
        *costs,
    )


@inline
def _is_new(work: Workspace, row: int) -> bool:
    if len(work.seen) == 0:
        return True
    epoch, mask = work.counters[_EPOCH], len(work.seen) - 1
    slot = (row * 0x61C88647 >> 16) & mask
    while work.seen[slot] >> 32 == epoch:
        if item_of(work.seen[slot]) == row:
            return False
        slot = (slot + 1) & mask
    work.seen[slot] = epoch << 32 | row
    work.counters[_SEEN_COUNT] += 1
    return True


@step
def _verify(
    family: Prober,
    metric: Distance,
    points: Rows,
    allowed: Allowed,
    queries: Rows,
    query: int,
    ask: Ask,
    count: int,
    work: Workspace,
    hits: Hits,
) -> int:
    """Measure candidates on the stored points, most promising first, while they can matter."""
    heap, tally, size = work.candidates, hits.tally[query], 0
    if len(work.seen) and 4 * (work.counters[_SEEN_COUNT] + count) > 3 * len(work.seen):
        return UNANSWERED
    for i in range(count):
        row = item_of(heap[i])
        if row >= ask.rows:
            return DAMAGED
        if not allowed.admits(query, row):
            work.counters[_REFUSED] += 1
        elif _is_new(work, row):
            heap[size] = heap[i]
            size += 1
    work.counters[_ADMITTED] += size
    heapify(heap, size)
    address, length = queries.address(query), queries.length(query)
    bound = hits.bound(query, ask)
    reach = family.reach(bound)
    while size and priority_of(heap[0]) <= reach:
        batch = 0
        while size and batch < _FETCH_BATCH and priority_of(heap[0]) <= reach:
            packed = pop(heap, size)
            size -= 1
            work.fetches[batch, 0] = points.address(item_of(packed))
            work.fetches[batch, 1] = points.length(item_of(packed))
            work.fetches[batch, 2] = packed
            batch += 1
        announce(work.fetches, batch, 2048, work.coldness)
        for i in range(batch):
            if priority_of(work.fetches[i, 2]) > reach:
                break
            row = item_of(work.fetches[i, 2])
            distance = metric.between(address, length, points, row)
            tally[FETCHED] += 1
            if distance <= bound:
                offer(hits, query, ask.wanted, row, distance)
                if ask.wanted == ANY:
                    return STOPPED
                bound = hits.bound(query, ask)
                if ask.wanted == NEAREST and bound == 0:  # copies come in row order
                    return STOPPED
                reach = family.reach(bound)
            elif distance > ask.limit and row < ask.indexed_rows:
                tally[FAR] += 1
                if tally[FAR] >= ask.most_far:
                    return GAVE_UP
    return _GOING_ON


@inline
def _spent(work: Workspace, tally: np.ndarray, segments: int) -> float:
    probing = tally[PROBES] * segments * work.probe_cost + tally[POSTINGS] * work.posting_cost
    return probing + tally[FETCHED] * work.fetch_cost


@step
def _answer(
    family: Prober,
    metric: Distance,
    points: Rows,
    segments: np.ndarray,
    allowed: Allowed,
    queries: Rows,
    query: int,
    ask: Ask,
    rule: np.ndarray,
    work: Workspace,
    hits: Hits,
) -> int:
    tally = hits.tally[query]
    family.begin(queries, query)
    count = ask.rows - ask.indexed_rows
    for i in range(count):
        work.candidates[i] = ask.indexed_rows + i
    while True:
        bound = hits.bound(query, ask)
        promised, reach = family.reach(bound / ask.c), family.reach(bound)
        if tally[PROBES]:
            refused = work.counters[_REFUSED]
            hidden = refused / max(1, refused + work.counters[_ADMITTED])
            progress = family.progress(promised, hidden, rule)
            if progress >= 1:
                return STOPPED
            if clock() > ask.deadline and (ask.wanted != NEAREST or hits.is_full(query)):
                return GAVE_UP
            spent = _spent(work, tally, len(segments))
            on_course = spent <= ask.scan_cost * math.pow(max(progress, 1e-9), 1.2)
            if spent > _TRIAL_SHARE * ask.scan_cost and not on_course:
                return UNANSWERED
        probes = family.next_probes(promised, rule, work.probes)
        if probes == 0:
            return UNANSWERED
        tally[PROBES] += probes
        for index in range(len(segments)):
            segment = segments[index]
            memo = work.memo[: 0 if index else len(work.memo)]
            btree.seek(segment, work.probes, probes, work.cursors, memo, work.coldness)
            for i in range(probes):
                cursor, probe = work.cursors[i], work.probes[i]
                while cursor[STATE] == FOUND:
                    read, kept = family.sift(cursor, probe, reach, rule, work.candidates[count:])
                    if read < 0:
                        return DAMAGED
                    tally[POSTINGS] += read
                    count += kept
                    if count > len(work.candidates) - MOST_IN_RECORD:
                        outcome = _verify(
                            family, metric, points, allowed, queries, query, ask, count, work, hits
                        )
                        if outcome != _GOING_ON:
                            return outcome
                        count, reach = 0, family.reach(hits.bound(query, ask))
                    if cursor[KEY] >= probe[HIGH]:
                        break
                    if _spent(work, tally, len(segments)) > ask.scan_cost:
                        return UNANSWERED
                    btree.advance(segment, probe[TABLE], cursor)
                    announce(work.cursors[i : i + 1], 1, 128, work.coldness)
                if cursor[STATE] == BROKEN:
                    return DAMAGED
        outcome = _verify(family, metric, points, allowed, queries, query, ask, count, work, hits)
        if outcome != _GOING_ON:
            return outcome
        count = 0


@kernel
def search(
    family: Prober,
    metric: Distance,
    points: Rows,
    segments: np.ndarray,
    allowed: Allowed,
    queries: Rows,
    chosen: np.ndarray,
    ask: Ask,
    rule: np.ndarray,
    work: Workspace,
    hits: Hits,
) -> int:
    """Answer the chosen queries into `hits`. Return how many did not stop by their rule."""
    unfinished = 0
    for query in chosen:
        if work.counters[_EPOCH] == 0x7FFFFFFF:
            work.seen[:] = 0
            work.counters[_EPOCH] = 0
        work.counters[_EPOCH] += 1
        work.counters[_SEEN_COUNT:] = 0
        outcome = _answer(
            family, metric, points, segments, allowed, queries, query, ask, rule, work, hits
        )
        hits.tally[query, OUTCOME] = outcome
        sort_one(hits, query)
        unfinished += outcome != STOPPED
    return unfinished
