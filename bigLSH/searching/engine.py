"""Answering a batch: each method in turn takes the queries that are left, and a scan the rest."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bigLSH import costs
from bigLSH.families.base import Method
from bigLSH.kernels.paging import sparsely_used
from bigLSH.kernels.ranking import DAMAGED, GAVE_UP, STATS, UNANSWERED, Hits
from bigLSH.kernels.request import ALL, NEAREST, NEVER, NO_ROWS, Request
from bigLSH.kernels.rows import as_buffers, as_rows
from bigLSH.resources import map_ahead, now
from bigLSH.searching import ragged, scanning
from bigLSH.searching.view import View
from bigLSH.searching.workspace import Queries, Workspace
from bigLSH.sets import Points, starts_of

_LEAST_A_THREAD, _MOST_GROWTH = 8, 64
_LEAST_SLOTS, _FIRST_SLOTS, _MOST_SLOTS = 16, 1 << 18, 1 << 22
_LEAST_SAMPLED, _SAMPLED, _SPARE = 512, 16, 8
_LONE_SLOTS = _FIRST_SLOTS // 16
_FIRST, _ROW = np.zeros(1, np.int64), np.dtype(np.int64)


class Plan(NamedTuple):
    request: Request
    methods: list[Method]
    is_ordered: bool = False  # whether queries that read the same buckets already come together


def plan(view: View, request: Request, methods: list[Method] | None = None) -> Plan:
    """By default the family's methods. Each gives way once it has cost as much as the next will."""
    rows = view.manifest.rows
    passing = request.selection.measured(rows)
    next_cost = costs.SCAN_SETUP + min(rows, costs.SCATTERED_OVER_SCANNED * passing) * view.row_cost
    if methods is None:
        methods = _worth_trying(view, request, passing, next_cost)
    for method in reversed(methods):
        method.rule.fetch_cost, method.rule.next_cost = costs.fetched_row(view.row_cost), next_cost
        next_cost = min(next_cost, method.cost or math.inf)
    return Plan(request, methods)


def _worth_trying(view: View, request: Request, passing: int, scan_cost: float) -> list[Method]:
    """Those that may beat a scan. Under a filter they meet many refused rows, which it does not."""
    family, share = view.family, max(passing / max(1, view.manifest.rows), 1e-12)
    if family is None or view.live_rows < family.least_rows:
        return []
    least = request.k * costs.NEIGHBOUR_OVER_FETCHED * costs.fetched_row(view.row_cost)
    if request.wanted == NEAREST and least > scan_cost:
        return []
    if passing >= view.live_rows:
        return family.methods(request, view)
    if passing < costs.FILTERED_ROWS * math.sqrt(request.k / share):
        return []
    methods = [own for own in family.methods(request, view) if own.cost < scan_cost]
    for method in methods:
        method.rule.posting_cost += method.refused_cost * (1 - share)
    return methods


def answer(view: View, queries: Points, planned: Plan) -> Hits:
    """Every query's sorted hits. When ALL are wanted, no slot is left over."""
    request = planned.request
    if len(queries) == 1:
        return _answer_alone(view, queries, planned)
    if request.wanted == ALL:
        return next(answer_in_parts(view, queries, planned, NEVER))[1]
    return _fill(view, queries, planned, np.arange(len(queries) + 1) * request.k)


def lone_hits(slots: int) -> Hits:
    return Hits(np.empty(slots, _ROW), np.empty(slots), np.array((0, slots)), np.zeros(1, STATS))


def fill_alone(view: View, query: Queries, planned: Plan, hits: Hits) -> None:
    request, methods, _ = planned
    if not methods:
        scanning.scan(view, query, _FIRST, request, hits)
    elif _probe_part(view, query, request, methods[0], hits, _FIRST):
        _pass_on(view, query, _FIRST, planned, hits)


def _answer_alone(view: View, query: Points, planned: Plan) -> Hits:
    request = planned.request
    hits = lone_hits(_LONE_SLOTS if request.wanted == ALL else request.k)
    fill_alone(view, as_buffers(query), planned, hits)
    if request.wanted != ALL:
        return hits
    if (count := hits.stats.item(0)[0]) > _LONE_SLOTS:
        return next(answer_in_parts(view, query, planned, NEVER, hits))[1]
    rows, distances = hits.rows[:count].copy(), hits.distances[:count].copy()
    return Hits(rows, distances, np.array((0, count)), hits.stats)


def answer_in_parts(
    view: View, queries: Points, planned: Plan, room: int, first: Hits | None = None
) -> Iterator[tuple[np.ndarray, Hits]]:
    """Runs of queries with ALL their hits, at most `room` together.

    A query with more comes alone, several times: a scan gives it a stretch of the rows each time.
    `first` is a pass that has already counted the hits.
    """
    count, request = len(queries), planned.request
    slots = max(_LEAST_SLOTS, (_FIRST_SLOTS if room == NEVER else room) // max(count, 16))
    if room == NEVER and count >= _LEAST_SAMPLED and planned.methods and request.deadline == NEVER:
        slots = max(_LEAST_SLOTS, min(_slots_needed(view, queries, planned), _MOST_SLOTS // count))
    first = first or _fill(view, queries, planned, np.arange(count + 1) * slots)
    counts = first.stats["count"]
    np.minimum(counts, slots, out=counts, where=first.stats["outcome"] == GAVE_UP)
    ends, start = np.cumsum(counts), 0
    if not count:
        yield np.arange(0), first
    while start < count:
        stop = int(np.searchsorted(ends - (ends[start] - counts[start]), room, "right"))
        own = np.arange(start, start := max(stop, start + 1))
        if counts[own[0]] > room:
            for hits in _scan_in_stretches(view, queries[own], request.for_queries(own), room):
                yield own, hits
            continue
        hits, again = ragged.taken(first, own), np.flatnonzero(counts[own] > slots)
        if len(again):
            asked = planned._replace(request=request.for_queries(own[again]))
            more = _fill(view, queries[own[again]], asked, starts_of(counts[own[again]]))
            for place in np.flatnonzero(more.stats["outcome"] == GAVE_UP).tolist():
                ragged.merge(more, place, ragged.pairs_of(hits, again[place]))
            hits = ragged.replaced(hits, again, more)
        yield own, hits


def _slots_needed(view: View, queries: Points, planned: Plan) -> int:
    """Judged by a few of the queries, since one that outgrows its slots is asked twice."""
    (request, methods, _), count = planned, len(queries)
    hits = Hits(NO_ROWS, np.zeros(0), np.zeros(count + 1, _ROW), np.zeros(count, STATS))
    few = np.arange(0, count, count // _SAMPLED)
    _probe_part(view, as_buffers(queries), request, methods[0], hits, few)
    return _SPARE * int(hits.stats["count"].max())


def _scan_in_stretches(view: View, query: Points, request: Request, room: int) -> Iterator[Hits]:
    selection = request.selection
    for start in range(int(selection.first_rows.sum()), view.manifest.rows, room):
        rows = np.arange(start, min(start + room, view.manifest.rows))
        rows = rows[np.isin(rows, selection.listed) == selection.only_listed]
        stretch = request.replace(selection=selection.replace(listed=rows, only_listed=True))
        hits = _fill(view, query, Plan(stretch, []), np.array([0, len(rows)]))
        yield ragged.taken(hits, _FIRST)


def _fill(view: View, queries: Points, planned: Plan, starts: np.ndarray) -> Hits:
    """Fill the slots that `starts` lays out. When ALL are wanted, counts may exceed them."""
    (request, methods, _), count, buffers = planned, len(queries), as_buffers(queries)
    size, order = starts[count], np.arange(count)
    empty = sparsely_used if request.wanted == ALL and size > _FIRST_SLOTS else np.empty
    hits = Hits(empty(size, _ROW), empty(size, np.float64), starts, np.zeros(count, STATS))
    if count and methods and view.family:
        if count > _LEAST_A_THREAD and not planned.is_ordered:
            order = view.family.batch_order(as_rows(queries), count, request.threads)
        if _probe(view, buffers, order, request, methods[0], hits):
            _pass_on(view, buffers, order, planned, hits)
    elif count:
        scanning.scan(view, buffers, order, request, hits)
    return hits


def _pass_on(view: View, queries: Queries, left: np.ndarray, planned: Plan, hits: Hits) -> None:
    """Give the later methods, and then a scan, the queries that the first did not answer."""
    (request, methods, _), stats = planned, hits.stats
    earlier: dict[int, set[tuple[float, int]]] = {}
    for place in range(1, len(methods) + 1):
        if (stats["outcome"][left] == DAMAGED).any():
            raise view.snapshot.damage()
        if not len(left := left[stats["outcome"][left] == UNANSWERED]):
            break
        # A method starts afresh. If it runs out of time, the last may have found better.
        for query in left.tolist() if request.deadline != NEVER else []:
            earlier[query] = earlier.get(query, set()) | ragged.pairs_of(hits, query)
        stats["method"][left], stats["count"][left] = place, 0
        if methods[place - 1].is_trial:
            break
        if place == len(methods):
            scanning.scan(view, queries, np.sort(left), request, hits)
        elif not _probe(view, queries, left, request, methods[place], hits):
            break
    for query, found in earlier.items():
        if stats["outcome"][query] == GAVE_UP:
            ragged.merge(hits, query, found)


def _probe_part(
    view: View, queries: Queries, request: Request, method: Method, hits: Hits, chosen: np.ndarray
) -> int:
    """On one thread. Return how many queries were not answered."""
    if method.search:
        return method.search(queries, request, method.rule, hits, chosen)
    try:
        workspace = view.idle.pop()
    except IndexError:
        workspace = Workspace(view, request)
    unanswered = workspace.search(queries, request, method.rule, hits, chosen)
    view.idle.append(workspace)
    return unanswered


def _probe(
    view: View, queries: Queries, chosen: np.ndarray, request: Request, method: Method, hits: Hits
) -> int:
    probe = partial(_probe_part, view, queries, request, method, hits)
    if len(chosen) <= _LEAST_A_THREAD:
        return probe(chosen)
    threads = min(request.threads, len(chosen) // _LEAST_A_THREAD)
    size = max(_LEAST_A_THREAD, int(4 * costs.LONGEST_CALL / min(method.rule.next_cost, 1e9)))
    most = min(_MOST_GROWTH * size, -(-len(chosen) // (4 * threads if threads > 1 else 1)))
    return sum(map_ahead(probe, _parts(chosen, min(size, most), most, threads), threads))


def _parts(chosen: np.ndarray, least: int, most: int, threads: int = 1) -> Iterator[np.ndarray]:
    """The `least` end soon even if each costs all that it may. Parts grow while they are quick.

    The last ones shrink, so that the threads end together.
    """
    start, size = 0, least
    while start < len(chosen):
        if threads > 1:
            size = min(size, max(4 * _LEAST_A_THREAD, (len(chosen) - start) // (2 * threads)))
        began = now()
        yield chosen[start : (start := start + size)]
        size = min(2 * size, most) if now() - began < costs.LONGEST_CALL / 8 else least
