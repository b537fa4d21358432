"""Answering a batch: each method in turn takes the queries that are left, and a scan the rest."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bigLSH import costs
from bigLSH.families.base import Method
from bigLSH.kernels.ranking import DAMAGED, GAVE_UP, STATS, UNANSWERED, Hits
from bigLSH.kernels.request import ALL, NEVER, Request
from bigLSH.kernels.rows import as_buffers, as_rows
from bigLSH.resources import map_ahead
from bigLSH.searching import ragged, scanning
from bigLSH.searching.view import View
from bigLSH.searching.workspace import Queries, Workspace
from bigLSH.sets import Points, starts_of

_LEAST_A_THREAD = 8
_LEAST_SLOTS, _FIRST_SLOTS = 16, 1 << 18
_FIRST, _LONE_STARTS = np.zeros(1, np.int64), np.array([0, _FIRST_SLOTS // 16])


class Plan(NamedTuple):
    request: Request
    methods: list[Method]


def plan(view: View, request: Request, methods: list[Method] | None = None) -> Plan:
    """By default the family's methods. Each gives way once it has cost as much as the next will."""
    family, rows = view.family, view.manifest.rows
    passing = request.selection.measured(rows)
    next_cost = costs.SCAN_SETUP + min(rows, costs.SCATTERED_OVER_SCANNED * passing) * view.row_cost
    if methods is None:
        has_tables = family is not None and view.live_rows >= family.least_rows
        is_filtered, share = passing < view.live_rows, max(passing / max(1, rows), 1e-12)
        are_few = is_filtered and passing < costs.FILTERED_ROWS * math.sqrt(request.k / share)
        methods = family.methods(request, view) if family and has_tables and not are_few else []
        if is_filtered:
            methods = _beside_a_filter(methods, share, next_cost)
    for method in reversed(methods):
        method.rule.fetch_cost, method.rule.next_cost = costs.fetched_row(view.row_cost), next_cost
        next_cost = min(next_cost, method.cost or math.inf)
    return Plan(request, methods)


def _beside_a_filter(methods: list[Method], share: float, scan_cost: float) -> list[Method]:
    """Those that may beat a scan of the rows that pass, though they meet many that do not."""
    for method in methods:
        method.rule.posting_cost += method.refused_cost * (1 - share)
    return [method for method in methods if (method.cost or 0) < scan_cost]


def answer(view: View, queries: Points, planned: Plan) -> Hits:
    """Every query's sorted hits. When ALL are wanted, no slot is left over."""
    if planned.request.wanted == ALL:
        if len(queries) == 1:  # which would spend longer on the arrays of a batch than on searching
            rows, distances, _, stats = _fill(view, queries, planned, _LONE_STARTS)
            if (count := stats["count"][0]) <= len(rows):
                return Hits(
                    rows[:count].copy(), distances[:count].copy(), np.array([0, count]), stats
                )
        return next(answer_in_parts(view, queries, planned, NEVER))[1]
    k = planned.request.k
    starts = np.arange(0, k * len(queries) + 1, k) if k else np.zeros(len(queries) + 1, np.int64)
    return _fill(view, queries, planned, starts)


def answer_in_parts(
    view: View, queries: Points, planned: Plan, room: int
) -> Iterator[tuple[np.ndarray, Hits]]:
    """Runs of queries with ALL their hits, at most `room` together.

    A query with more comes alone, several times: a scan gives it a stretch of the rows each time.
    """
    count, request = len(queries), planned.request
    slots = max(_LEAST_SLOTS, (_FIRST_SLOTS if room == NEVER else room) // max(count, 16))
    first = _fill(view, queries, planned, np.arange(count + 1) * slots)
    counts = first.stats["count"]
    np.minimum(counts, slots, out=counts, where=first.stats["outcome"] == GAVE_UP)
    ends, start = np.cumsum(counts), 0
    if not count:
        yield np.arange(0), first
    while start < count:
        stop = int(np.searchsorted(ends - (ends[start] - counts[start]), room, "right"))
        own = np.arange(start, start := max(stop, start + 1))
        if counts[own[0]] > room:
            for hits in _scan_in_stretches(view, queries[own], _for_queries(request, own), room):
                yield own, hits
            continue
        hits, again = ragged.taken(first, own), np.flatnonzero(counts[own] > slots)
        if len(again):
            asked = planned._replace(request=_for_queries(request, own[again]))
            more = _fill(view, queries[own[again]], asked, starts_of(counts[own[again]]))
            for place in np.flatnonzero(more.stats["outcome"] == GAVE_UP).tolist():
                ragged.merge(more, place, ragged.pairs_of(hits, again[place]))
            hits = ragged.replaced(hits, again, more)
        yield own, hits


def _for_queries(request: Request, chosen: np.ndarray) -> Request:
    return request.replace(selection=request.selection.for_queries(chosen))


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
    (request, methods), count, buffers = planned, len(queries), as_buffers(queries)
    size = starts[count]
    hits = Hits(np.empty(size, np.int64), np.empty(size), starts, np.zeros(count, STATS))
    left = _FIRST if count == 1 else np.arange(count)
    if count > _LEAST_A_THREAD and methods and view.family:
        left = view.family.batch_order(as_rows(queries), count)
    earlier: dict[int, set[tuple[float, int]]] = {}
    for place, method in enumerate([*methods, None] if count else []):
        if place:
            # A method starts afresh. If it runs out of time, the last may have found better.
            for query in left.tolist() if request.deadline != NEVER else []:
                earlier[query] = earlier.get(query, set()) | ragged.pairs_of(hits, query)
            hits.stats["method"][left], hits.stats["count"][left] = place, 0
        if method is None:
            scanning.scan(view, buffers, np.sort(left), request, hits)
        elif _probe(view, buffers, left, request, method, hits):
            outcomes = hits.stats["outcome"][left]
            if (outcomes == DAMAGED).any():
                raise view.snapshot.damage()
            if len(left := left[outcomes == UNANSWERED]):
                continue
        break
    for query, found in earlier.items():
        if hits.stats["outcome"][query] == GAVE_UP:
            ragged.merge(hits, query, found)
    return hits


def _borrow(view: View, request: Request) -> Workspace:
    """Append it to `view.idle` after use."""
    try:
        return view.idle.pop()
    except IndexError:
        return Workspace(view, request)


def _probe(
    view: View, queries: Queries, chosen: np.ndarray, request: Request, method: Method, hits: Hits
) -> int:
    """Return how many queries were not answered."""

    def probe(part: np.ndarray) -> int:
        workspace = _borrow(view, request)
        unanswered = workspace.search(queries, request, method.rule, hits, part)
        view.idle.append(workspace)
        return unanswered

    if len(chosen) <= _LEAST_A_THREAD:
        return probe(chosen)
    threads = min(request.threads, len(chosen) // _LEAST_A_THREAD)
    size = max(_LEAST_A_THREAD, int(4 * costs.LONGEST_CALL / min(method.rule.next_cost, 1e9)))
    size = min(size, -(-len(chosen) // (4 * threads if threads > 1 else 1)))
    parts = (chosen[start : start + size] for start in range(0, len(chosen), size))
    return sum(map_ahead(probe, parts, threads))
