"""Running a batch of queries: the search loop where it pays, and the exact scan for the rest."""

import math
import time
from typing import NamedTuple

import numpy as np

from bigLSH.families import Family
from bigLSH.kernels import hits as outcomes
from bigLSH.kernels.compiler import specialised
from bigLSH.kernels.hits import ALL, COUNT, NEAREST, OUTCOME, Allowed, Ask, Hits, sort_hits
from bigLSH.kernels.rows import Rows, as_rows
from bigLSH.kernels.scan import TILE_ROWS, scan
from bigLSH.kernels.search import search
from bigLSH.resources import map_ahead
from bigLSH.searching.view import View
from bigLSH.sets import Points
from bigLSH.store import disk

NEVER = 2**63 - 1
_CALL_NANOSECONDS = 3e8  # the most that a kernel call should hold up an interrupt
_SCAN_BLOCK_BYTES = 8 << 20
_SCAN_SETUP_NANOSECONDS = 30_000
_LEAST_A_THREAD = 8
_FIRST_SLOTS = 1 << 18


class Request(NamedTuple):
    wanted: int
    k: int  # the slots for each query; unused when ALL are wanted
    rule: np.ndarray | None  # None asks for a scan
    allowed: Allowed
    limit: float = math.inf
    c: float = 1.0
    most_far: int = NEVER
    may_scan: bool = True
    deadline: int = NEVER
    threads: int = 1


def now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def answer(view: View, queries: Points, request: Request) -> Hits:
    """Every query's sorted hits, with all the slots that it needs."""
    count = len(queries)
    if request.wanted != ALL:
        return run(view, queries, request, np.arange(count + 1) * request.k)
    slots = max(16, _FIRST_SLOTS // max(count, 16))
    hits = run(view, queries, request, np.arange(count + 1) * slots)
    counts = hits.tally[:, COUNT]
    overflowed = counts > slots
    if not overflowed.any():
        return hits
    again = np.flatnonzero(overflowed & (hits.tally[:, OUTCOME] != outcomes.GAVE_UP))
    starts = np.concatenate([[0], np.cumsum(counts[again])])
    allowed = request.allowed
    if len(allowed.first_rows):
        allowed = allowed._replace(first_rows=allowed.first_rows[again])
    more = run(view, queries[again], request._replace(allowed=allowed), starts)
    for place in np.flatnonzero(more.tally[:, OUTCOME] == outcomes.GAVE_UP).tolist():
        _merge(more, place, _found(hits, again[place]))
    np.minimum(counts, slots, out=counts)
    hits.tally[again] = more.tally
    hits.starts[again] = len(hits.rows) + starts[:-1]
    rows, distances = (np.concatenate(pair) for pair in zip(hits[:2], more[:2], strict=True))
    return Hits(rows, distances, hits.starts, hits.tally)


def run(view: View, queries: Points, request: Request, starts: np.ndarray) -> Hits:
    """Fill the slots that `starts` lays out. When ALL are wanted, counts may exceed them."""
    count, allowed, family = len(queries), request.allowed, view.family
    tally = np.zeros((count, outcomes.TALLY_FIELDS), np.int64)
    hits = Hits(np.empty(starts[-1], np.int64), np.empty(starts[-1]), starts, tally)
    scanned = len(allowed.listed) if allowed.only_listed else view.manifest.rows
    scan_cost = _SCAN_SETUP_NANOSECONDS + scanned * view.row_cost
    ask = Ask(
        request.wanted,
        float(request.limit),
        float(request.c),
        request.most_far,
        request.deadline,
        scan_cost if request.may_scan else math.inf,
        view.indexed_rows,
        view.manifest.rows,
    )
    rows = as_rows(queries)
    if family is not None and request.rule is not None and count:
        if not _probe(view, family, rows, request, ask, hits):
            return hits
        if (tally[:, OUTCOME] == outcomes.DAMAGED).any():
            raise disk.damaged(view.snapshot.folder, "has a broken page in its tables")
    unanswered = np.flatnonzero(tally[:, OUTCOME] == outcomes.UNANSWERED)
    if len(unanswered):
        # The scan starts afresh, and if it runs out of time, probing may have found better.
        timed = unanswered.tolist() if request.deadline != NEVER else []
        probed = {query: _found(hits, query) for query in timed}
        tally[unanswered, COUNT] = 0
        _scan(view, rows, unanswered, scanned, request, ask, hits)
        for query, found in probed.items():
            if tally[query, OUTCOME] == outcomes.GAVE_UP:
                _merge(hits, query, found)
    return hits


def _found(hits: Hits, query: int) -> set[tuple[float, int]]:
    start = hits.starts[query]
    own = slice(start, min(start + hits.tally[query, COUNT], hits.starts[query + 1]))
    return set(zip(hits.distances[own].tolist(), hits.rows[own].tolist(), strict=True))


def _merge(hits: Hits, query: int, others: set[tuple[float, int]]) -> None:
    """Leave in a query's slots the nearest of its own (distance, row) and of `others`."""
    start = hits.starts[query]
    best = sorted(_found(hits, query) | others)[: hits.starts[query + 1] - start]
    hits.distances[start : start + len(best)] = [distance for distance, _ in best]
    hits.rows[start : start + len(best)] = [row for _, row in best]
    hits.tally[query, COUNT] = len(best)


def _probe(
    view: View, family: Family, queries: Rows, request: Request, ask: Ask, hits: Hits
) -> int:
    """Return how many queries did not stop by their rule."""

    rule = request.rule
    assert rule is not None

    def probe(chosen: np.ndarray) -> int:
        prober, work = scratch = view.borrow_scratch(family)
        stored = view.distance, view.rows, view.segments, request.allowed
        arguments = prober, *stored, queries, chosen, ask, rule, work, hits
        if view.search_kernel is None:
            view.search_kernel = specialised(search, *arguments)
        unfinished = view.search_kernel(*arguments)
        view.idle.append(scratch)
        return unfinished

    count = len(hits.tally)
    if count <= _LEAST_A_THREAD:
        return probe(np.arange(count))
    threads = min(request.threads, count // _LEAST_A_THREAD)
    order = family.batch_order(queries, count)
    size = max(_LEAST_A_THREAD, int(4 * _CALL_NANOSECONDS / min(ask.scan_cost, 1e9)))
    size = min(size, -(-count // (4 * threads)))
    parts = (order[start : start + size] for start in range(0, count, size))
    return sum(map_ahead(probe, parts, threads))


def _scan(
    view: View, queries: Rows, chosen: np.ndarray, rows: int, request: Request, ask: Ask, hits: Hits
) -> None:
    threads = max(1, min(request.threads, len(chosen) // 2))
    if rows * len(chosen) * view.row_cost < 1e6:
        threads = 1
    in_time = int(_CALL_NANOSECONDS / 4 * threads / (len(chosen) * view.row_cost))
    block = max(1, min(_SCAN_BLOCK_BYTES // view.row_bytes, in_time))
    parts = [
        (part, np.empty((TILE_ROWS, 3), np.int64), np.zeros(1, np.int64))
        for part in np.array_split(chosen, threads)
    ]
    outcome, coldness, start = outcomes.SCANNED, np.zeros(1, np.int64), 0

    def scan_block(part: tuple[np.ndarray, np.ndarray, np.ndarray]) -> None:
        own, tile, tile_coldness = part
        stored = view.distance, view.rows, request.allowed
        scan(*stored, queries, own, ask, start, min(rows, start + block), tile, tile_coldness, hits)

    for start in range(0, rows, block):
        late = start and now() > ask.deadline
        if late and (ask.wanted != NEAREST or hits.tally[chosen, COUNT].min() == request.k):
            outcome = outcomes.GAVE_UP
            break
        if not request.allowed.only_listed:
            view.read_ahead(start + block if start else 0, start + 2 * block, coldness)
        list(map_ahead(scan_block, parts, threads))
    hits.tally[chosen, OUTCOME] = outcome
    sort_hits(hits, chosen)
