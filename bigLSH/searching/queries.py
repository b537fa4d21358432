"""`search`, `within` and `near`: what each asks of the engine, and what its answer promises."""

import numpy as np

from bigLSH.families.random import RandomFamily
from bigLSH.kernels.ranking import GAVE_UP, Hits
from bigLSH.kernels.request import NEAREST, NEVER, NO_ROWS, Request, Selection
from bigLSH.results import STAT_NAMES, STRENGTH, Answers, Result, Stats
from bigLSH.searching import engine, ragged
from bigLSH.searching.engine import Plan
from bigLSH.searching.view import View
from bigLSH.sets import Points


def selection(view: View, only: np.ndarray | None, exclude: np.ndarray | None) -> Selection:
    """Of the live rows with these ids."""
    if only is None and exclude is None:
        return view.everything
    excluded = NO_ROWS if exclude is None else np.unique(view.ids.find(exclude)[1])
    if only is None:
        return Selection(view.deleted, excluded)
    return Selection(view.deleted, np.setdiff1d(view.ids.find(only)[1], excluded), True)


def plan_search(view: View, request: Request) -> Plan:
    chosen = request.selection
    available = len(chosen.listed) if chosen.only_listed else view.live_rows - len(chosen.listed)
    if request.k < available:
        return engine.plan(view, request)
    if not available:  # nothing can be offered to a query that has no slots
        chosen = Selection(view.deleted, only_listed=True)
    return engine.plan(view, request.replace(k=available, selection=chosen), [])


def plan_near(view: View, request: Request, r: float, give_up: bool, by_theorem: bool) -> Plan:
    family = view.family
    if not isinstance(family, RandomFamily):
        return engine.plan(view, request)
    request.most_far = (give_up and family.most_far(r, request.c)) or NEVER
    if by_theorem and view.settings.plan == "theorem":
        return Plan(request, [family.theorem(r)])  # at any cost: it never gives way to a scan
    return engine.plan(view, request)


def each_result(view: View, planned: Plan, batch: Points, single: bool) -> Result | list[Result]:
    hits = engine.answer(view, batch, planned)
    return one_result(view, planned, hits) if single else answers(view, planned, hits).as_each()


def one_result(view: View, planned: Plan, hits: Hits) -> Result:
    count, outcome, method, probes, postings, fetched, far = hits.stats.item(0)
    promise, recall = "exact", 1.0
    if outcome == GAVE_UP:
        promise, recall = "gave_up", 0.0
    elif method < len(planned.methods):
        promise, recall = planned.methods[method][:2]
    rows, distances = hits.rows, hits.distances
    if count < len(rows):
        rows, distances = rows[:count], distances[:count]
    stats = Stats(probes=probes, postings=postings, fetched=fetched, far=far)
    return Result(view.ids.of(rows), distances, promise, recall, stats)


def answers(view: View, planned: Plan, hits: Hits) -> Answers:
    request, stats = planned.request, hits.stats
    if len(hits.rows) > stats["count"].sum():
        hits = ragged.taken(hits, np.arange(len(stats)))
    ways = [*(method[:2] for method in planned.methods), ("exact", 1.0), ("gave_up", 0.0)]
    way = np.where(stats["outcome"] == GAVE_UP, -1, stats["method"])
    return Answers(
        np.diff(hits.starts),
        view.ids.of(hits.rows),
        hits.distances,
        np.array([STRENGTH[promise] for promise, _ in ways], np.int8)[way],
        np.array([recall for _, recall in ways])[way],
        np.array([stats[name] for name in STAT_NAMES]),
        request.k if request.wanted == NEAREST else 0,
    )
